//! The impls of an event-sourced aggregate.

use std::hash::{BuildHasher, RandomState};

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::Type;

use super::ast::Aggregate;
use super::check::Checked;
use crate::mistakes::at;
use crate::signature::{arguments, bare};

pub(super) fn implementation(
    aggregate: &Aggregate,
    checked: &Checked<'_>,
    events: &Type,
) -> TokenStream {
    let Aggregate { root, block, .. } = aggregate;
    let (name, loaded) = (checked.name.as_deref().unwrap_or_default(), &checked.loaded);
    let this = &*block.self_ty;

    // No macro sees all the code that `apply` calls, but a change to any of it compiles this crate again.
    let build = RandomState::new().hash_one(name).cast_signed();

    let apply = checked.applier.map(|applier| {
        let (method, takes) = (
            &applier.ident,
            arguments(applier).next().map(|it| bare(&it.ty)),
        );
        let borrow = matches!(takes, Some(Type::Reference(_))).then(|| quote!(&));
        let event = quote_spanned!(at(&takes.to_token_stream())=> #borrow __event);
        quote!(<#this>::#method(__state, #event);)
    });
    let message = format!(
        "the events of `{name}` must all belong to it: add `#[event(aggregate = {name:?})]` to each"
    );
    let owner = checked.name.is_some().then(|| {
        quote_spanned! {at(events)=>
            const _: () = if !<#events as #root::Events>::OWNER.is_only(#name) {
                ::core::panic!("{}", #message);
            };
        }
    });
    quote! {
        #[automatically_derived]
        impl #root::__private::EventSourced for #this {
            const NAME: &'static str = #name;
            const BUILD: i64 = #build;

            fn apply_event(__state: &mut Self, __raw: &#root::RawEvent<'_>) -> #root::__private::Decoded<()> {
                <#events as #root::Incoming>::decode(__raw).map(|__read| __read.map(|__event| { #apply }))
            }
        }

        #[automatically_derived]
        impl #root::AnyAggregate for #this {
            type Id = #root::__private::StreamId;
            type Loaded = #loaded;
            type Storage = #root::__private::Stream<Self>;
        }

        #root::__private::inventory::submit!(#root::__private::Folding::of::<#this>());
        #owner
    }
}
