//! The `Aggregate` impl and the loaded type.

use heck::ToUpperCamelCase;
use proc_macro2::{Ident, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;

use super::ast::Aggregate;
use super::check::Checked;
use super::{command, fields, sourced};
use crate::mistakes::at;

pub(super) fn aggregate(aggregate: &Aggregate, checked: &Checked<'_>) -> TokenStream {
    let mut block = aggregate.block.clone();
    let mut checks = TokenStream::new();
    if let Some(name) = &checked.name {
        for sound in &checked.sound {
            checks.extend(command::check_owner(aggregate, name, sound, &mut block));
        }
    }
    if aggregate.events.is_some() {
        checked
            .sound
            .iter()
            .for_each(|sound| command::count_calls(aggregate, sound, &mut block));
    }
    let implementation = match &aggregate.events {
        Some(events) => sourced::implementation(aggregate, checked, events),
        None => implementation(aggregate, checked),
    };
    let loaded = loaded(aggregate, checked);
    quote!(#block #implementation #loaded #checks)
}

fn implementation(aggregate: &Aggregate, checked: &Checked<'_>) -> TokenStream {
    let Aggregate { root, block, .. } = aggregate;
    let Checked { name, loaded, .. } = checked;
    let name = name.as_deref().unwrap_or_default();
    let this = &*block.self_ty;
    let model = aggregate.model.as_ref().unwrap_or(this);

    // The option that could not be read may be the one that names the model or its column.
    let (version_column, from_model, to_model) = if aggregate.garbled {
        let stub = quote!(::core::unreachable!());
        (stub.clone(), stub.clone(), stub)
    } else {
        let convert = quote_spanned!(at(model)=> to_model);
        (
            version_column(aggregate),
            quote!(<#this as #root::__private::FromModel<#model>>::from_model(__model)),
            quote!(#root::__private::ByReference::<#this, #model>::NEW.#convert(self)),
        )
    };
    let refresh = (!aggregate.garbled).then(|| refresh(aggregate));
    let children = children(aggregate);
    quote! {
        #[automatically_derived]
        impl #root::Aggregate for #this {
            type Entity = <#model as #root::__private::Model>::Entity;
            type Loaded = #loaded;

            const NAME: &'static str = #name;

            fn version_column() -> <#model as #root::__private::Model>::Column {
                #version_column
            }

            fn from_model(
                __model: #model,
            ) -> ::core::result::Result<Self, #root::__private::BoxError> {
                #from_model
            }

            fn to_model(&self) -> #model {
                #to_model
            }

            #refresh
            #children
        }
    }
}

fn children(aggregate: &Aggregate) -> Option<TokenStream> {
    let root = &aggregate.root;
    let all = aggregate.children.iter().rev().fold(quote!(()), |rest, field| {
        quote_spanned! {at(field)=>
            #root::__private::ChildRows::new(|__it: &Self| &__it.#field, |__it: &mut Self| &mut __it.#field, #rest)
        }
    });
    (!aggregate.children.is_empty())
        .then(|| quote!(fn children() -> impl #root::__private::Children<Self> { #all }))
}

fn refresh(aggregate: &Aggregate) -> TokenStream {
    let Aggregate { root, block, .. } = aggregate;
    let model = aggregate.model.as_ref().unwrap_or(&block.self_ty);
    let body = if aggregate.model.is_some() {
        let (version, others): (Vec<_>, Vec<_>) = (fields::shown_in(block).into_iter())
            .partition(|field| aggregate.version.unraw() == fields::name_of(field));
        let swap = |field| quote!(|__a, __b| ::core::mem::swap(&mut __a.#field, &mut __b.#field));
        let version = match version.first().map(swap) {
            Some(swap) => quote!(::core::option::Option::Some(#swap)),
            None => quote!(::core::option::Option::None),
        };
        let others = others.iter().map(swap);
        quote!(#root::__private::refresh_fields(self, __stored, #version, &[#(#others),*]))
    } else {
        quote!(#root::__private::refresh_columns(self, __stored))
    };
    quote! {
        #[allow(deprecated)]
        fn refresh(&mut self, __stored: &#model) -> ::core::result::Result<(), #root::__private::BoxError> {
            #body
        }
    }
}

/// The field is checked first, and the column's type depends on that check. So a missing field is
/// not reported a second time, as a missing variant.
fn version_column(aggregate: &Aggregate) -> TokenStream {
    let Aggregate { root, version, .. } = aggregate;
    let model = aggregate.model.as_ref().unwrap_or(&aggregate.block.self_ty);
    let variant = version.unraw().to_string().to_upper_camel_case();
    // A field such as `_1` has no variant, and `Ident::new` would panic.
    let variant = if variant.starts_with(char::is_alphabetic) {
        Ident::new(&variant, at(version))
    } else {
        version.clone()
    };
    let field = quote_spanned!(at(version)=> &__model.#version);
    quote! {
        const __HAS_FIELD: bool = {
            let _ = |__model: #model| #root::__private::is_version(#field);
            true
        };
        <<#model as #root::__private::Model>::Column as #root::__private::If<__HAS_FIELD>>::Then::#variant
    }
}

/// The macro cannot see whether the aggregate is `pub`. With the aggregate as a type parameter,
/// each impl is exactly as visible as the aggregate, and none leaks a private type.
fn loaded(aggregate: &Aggregate, checked: &Checked<'_>) -> TokenStream {
    let Aggregate { root, block, .. } = aggregate;
    let Checked { name, loaded, .. } = checked;
    let this = &block.self_ty;
    let doc = format!(
        "The aggregate `{}` in a unit of work. It reads like the aggregate, \
         and its commands record their events for the next `save`.",
        name.as_deref().unwrap_or_default()
    );
    let allowed = command::allowed_lints(&block.attrs);
    let methods = (checked.sound.iter()).map(|sound| command::method(aggregate, sound));
    let stubs = (checked.mistaken.iter()).map(|mistaken| command::stub(aggregate, mistaken));
    let refusals = (aggregate.plain.iter()).map(|method| command::refusal(aggregate, method));
    let (kind, inner, wrap, unwrap) = match aggregate.events {
        Some(_) => (
            quote!(AnyLoaded),
            quote!(Inner),
            quote!(wrap_tracked),
            quote!(unwrap_tracked),
        ),
        None => (
            quote!(Loaded),
            quote!(Aggregate),
            quote!(from_tracked),
            quote!(tracked_mut),
        ),
    };
    quote! {
        #[doc = #doc]
        #[allow(private_interfaces)]
        pub struct #loaded<Inner: #root::AnyAggregate = #this>(#root::Tracked<Inner>);

        // The lints that these signatures deserve are raised on the originals.
        #[allow(dead_code, deprecated, private_bounds, private_interfaces)]
        #[allow(clippy::all, clippy::pedantic, clippy::nursery, rustdoc::all)]
        #allowed
        impl #loaded {
            #(#methods)*
            #(#stubs)*
            #(#refusals)*
        }

        #[automatically_derived]
        impl #root::#kind for #loaded {
            type #inner = #this;

            fn #wrap(__tracked: #root::Tracked<#this>) -> Self {
                Self(__tracked)
            }

            fn #unwrap(__this: &mut Self) -> &mut #root::Tracked<#this> {
                &mut __this.0
            }
        }

        #[automatically_derived]
        impl ::core::ops::Deref for #loaded {
            type Target = #this;

            fn deref(&self) -> &#this {
                &self.0
            }
        }

        #[automatically_derived]
        impl<Inner: #root::AnyAggregate + ::core::fmt::Debug> ::core::fmt::Debug for #loaded<Inner> {
            fn fmt(&self, __formatter: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                ::core::fmt::Debug::fmt(&self.0, __formatter)
            }
        }
    }
}
