//! The `EventHandler` impl. Each type is named at its own span, so that errors point at it.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::Type;

use super::ast::Handler;
use super::check::batched;
use crate::mistakes::at;
use crate::signature::{arguments, cfgs, output, without_lifetimes};

pub(super) fn handler(handler: &Handler<'_>, event: &Type) -> TokenStream {
    let Handler {
        root,
        name,
        signature,
        batch,
        is_late,
        concurrency,
    } = handler;
    let function = &signature.ident;

    let mut needs = Vec::new();
    let mut values = Vec::new();
    let mut claims = Vec::new();
    for argument in arguments(signature).skip(1) {
        let cfgs = cfgs(&argument.attrs);
        let ty = without_lifetimes(argument.ty.to_token_stream(), signature);
        let judged = quote!(<#ty as #root::__private::Argument<'_>>);
        needs.push(quote!(#cfgs #judged::need(&mut __needs);));
        values.push(quote!(#cfgs #judged::take(&mut __supply)?));
        claims.push(quote_spanned! {at(&ty)=>
            #cfgs
            if #judged::IS_UNIT_OF_WORK && ::core::mem::replace(&mut __taken, true) {
                ::core::panic!("a handler takes the unit of work only once");
            }
        });
        claims.extend(batch.map(|_| quote_spanned! {at(&ty)=>
            #cfgs
            if #judged::IS_METADATA {
                ::core::panic!("each event of a batch has its own metadata, which `iter()` gives");
            }
        }));
    }

    // Without `async`, which is reported already, the return type may be a future.
    let body = if signature.asyncness.is_some() {
        let output = without_lifetimes(output(signature), signature);
        quote! {
            let mut __supply = #root::__private::Supply::new(__uow, __meta, __states);
            let __running = #function(__event, #(#values),*);
            <#output as #root::__private::Outcome>::into_result(__running.await)
        }
    } else {
        quote!(::core::unreachable!())
    };
    // A future that is not `Send` is reported at this signature.
    let handle = quote_spanned! {at(function)=>
        async fn handle(
            &self,
            __event: #event,
            __uow: &mut #root::UnitOfWork,
            __meta: &#root::Metadata,
            __states: &#root::States,
        ) -> ::core::result::Result<(), #root::HandlerError> {
            #body
        }
    };

    let (implemented, taken, add) = match batched(event) {
        None => (quote!(EventHandler), quote!(#event), quote!(with)),
        Some(each) => (
            quote!(__private::BatchHandler),
            quote!(#each),
            quote!(with_batch),
        ),
    };
    let [batch, concurrency] = [batch, concurrency].map(|number| match number {
        Some(number) => quote!(::core::option::Option::Some(#number)),
        None => quote!(::core::option::Option::None),
    });

    quote! {
        const _: () = {
            struct __Handler;

            #[automatically_derived]
            impl #root::#implemented for __Handler {
                type Event = #taken;

                fn name(&self) -> &str {
                    #name
                }

                fn needs(&self) -> ::std::vec::Vec<#root::StateType> {
                    let mut __needs = ::std::vec::Vec::new();
                    #(#needs)*
                    __needs
                }

                fn settings(&self) -> #root::__private::Settings {
                    #root::__private::Settings {
                        batch: #batch,
                        is_late: #is_late,
                        concurrency: #concurrency,
                    }
                }

                #handle
            }

            #root::__private::inventory::submit! {
                #root::__private::RegisteredHandler {
                    module: ::core::module_path!(),
                    add_to: |__handlers| __handlers.#add(__Handler),
                }
            }

            let mut __taken = false;
            #(#claims)*
        };
    }
}
