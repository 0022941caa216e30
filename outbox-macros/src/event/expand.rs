//! The impls of an event or a set. A crate can have hundreds, so the logic stays in the library.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{DeriveInput, Type, WherePredicate, parse_quote};

use super::ast::{Event, Set};
use super::check::Checked;
use crate::mistakes::{Mistakes, at};

pub(super) fn event(event: &Event<'_>, checked: &Checked) -> TokenStream {
    let Event {
        input, root, name, ..
    } = event;
    let Checked { aggregate, version } = checked;
    let is_generic = !input.generics.params.is_empty();

    let mut bounds = Vec::new();
    if is_generic {
        bounds.push(parse_quote!(Self: #root::__private::Payload));
        for (_, ty) in &event.keys {
            bounds.push(parse_quote!(#ty: #root::__private::Serialize));
        }
        if let Some(old) = &event.upgrades {
            bounds.push(parse_quote!(#old: #root::DomainEvent));
            bounds.push(parse_quote!(Self: #root::__private::UpgradeFrom<#old>));
        }
    }

    let version = (*version != 1).then(|| quote!(const VERSION: u32 = #version;));
    let topic = event.topic.as_ref().map(|topic| {
        quote!(const TOPIC: ::core::option::Option<&'static str> = ::core::option::Option::Some(#topic);)
    });
    let key = key(event);
    let (upgrade, lineage) = match &event.upgrades {
        Some(old) => {
            let lineage = lineage(event, checked, old);
            // A free constant is judged by `cargo check`, but cannot name type parameters.
            if is_generic {
                (upgrade(root, old, &quote!(const { #lineage };)), None)
            } else {
                let free = quote!(const _: () = { #lineage };);
                (upgrade(root, old, &TokenStream::new()), Some(free))
            }
        }
        None => (TokenStream::new(), None),
    };

    let header = header(input, &quote!(#root::DomainEvent), &bounds);
    let keyed = key.is_some().then(|| keyed(event, &bounds));
    let ident = &input.ident;
    let register = (!is_generic).then(|| quote!(#root::__private::register_event!(#ident);));
    quote! {
        #header {
            const AGGREGATE_TYPE: &'static str = #aggregate;
            const EVENT_TYPE: &'static str = #name;
            #version
            #topic
            #key
            #upgrade
        }
        #keyed
        #lineage
        #register
    }
}

/// Lets the code that uses a mistaken event compile. The errors stand as the aggregate's name, so
/// that the compiler skips the checks that read it.
pub(super) fn event_stub(event: &Event<'_>, mistakes: &Mistakes) -> TokenStream {
    let Event {
        input, root, name, ..
    } = event;
    let bounds = [parse_quote!(for<'__any> Self: #root::__private::Payload)];
    let header = header(input, &quote!(#root::DomainEvent), &bounds);
    let keyed = keyed(event, &bounds);
    quote! {
        #header {
            const AGGREGATE_TYPE: &'static str = { #mistakes };
            const EVENT_TYPE: &'static str = #name;
        }
        #keyed
    }
}

fn keyed(Event { input, root, .. }: &Event<'_>, bounds: &[WherePredicate]) -> TokenStream {
    let header = header(input, &quote!(#root::KeyedEvent), bounds);
    quote!(#header {})
}

fn key(Event { root, keys, .. }: &Event<'_>) -> Option<TokenStream> {
    let parts = keys.iter().map(|(member, _)| quote!(&self.#member));
    let id = match keys.len() {
        0 => return None,
        1 => quote!(#(#parts)*),
        _ => quote!(&(#(#parts),*)),
    };
    Some(quote! {
        fn key(&self) -> #root::__private::Key {
            ::core::option::Option::Some(#root::AggregateId::of(#id))
        }
    })
}

fn upgrade(root: &TokenStream, old: &Type, checks: &TokenStream) -> TokenStream {
    let this = quote_spanned!(at(old)=> Self);
    quote! {
        fn upgrade(__raw: &#root::RawEvent<'_>) -> ::core::result::Result<Self, #root::DecodeError> {
            #checks
            #root::__private::upgrade::<#old, #this>(__raw)
        }
    }
}

/// Asserts that the old type is an earlier version of the same event.
fn lineage(event: &Event<'_>, checked: &Checked, old: &Type) -> TokenStream {
    let Event { root, name, .. } = event;
    let Checked { aggregate, version } = checked;
    let other_event = format!(
        "the type to upgrade from must be the same event: \
         give it `#[event(aggregate = {aggregate:?}, name = {:?})]`",
        name.value()
    );
    let not_older = format!("the type to upgrade from must have a version below {version}");
    quote_spanned! {at(old)=>
        if !(#root::__private::same_text(<#old as #root::DomainEvent>::AGGREGATE_TYPE, #aggregate)
            && #root::__private::same_text(<#old as #root::DomainEvent>::EVENT_TYPE, #name))
        {
            ::core::panic!("{}", #other_event);
        }
        if <#old as #root::DomainEvent>::VERSION >= #version {
            ::core::panic!("{}", #not_older);
        }
    }
}

pub(super) fn set(set: &Set<'_>, mistakes: &Mistakes) -> TokenStream {
    let Set { input, root, .. } = set;
    let mut bounds = Vec::new();
    if !input.generics.params.is_empty() {
        bounds.push(parse_quote!(Self: ::core::marker::Send + 'static));
        for (_, ty) in &set.members {
            bounds.push(parse_quote!(#ty: #root::__private::Member));
        }
    }
    let events = header(input, &quote!(#root::Events), &bounds);
    let incoming = header(input, &quote!(#root::Incoming), &bounds);

    let variants: Vec<_> = set.members.iter().map(|(variant, _)| variant).collect();
    // Every use goes through one trait at one span, so a variant that wraps no event is one error.
    let members: Vec<_> = (set.members.iter())
        .map(|(_, ty)| quote!(<#ty as #root::__private::Member>))
        .collect();
    let (owner, other_variants) = if mistakes.is_empty() {
        (quote!(#root::Owner::NOBODY #(.and(#members::OWNER))*), None)
    } else {
        (quote!({ #mistakes }), Some(quote!(_ => {})))
    };
    quote! {
        #events {
            const OWNER: #root::Owner = #owner;

            fn record(&self, __recorder: &mut #root::Recorder) {
                match self {
                    #(Self::#variants(__event) => #members::record(__event, __recorder),)*
                    #other_variants
                }
            }
        }

        #incoming {
            fn accepts() -> ::std::vec::Vec<#root::EventInfo> {
                <[::std::vec::Vec<#root::EventInfo>]>::concat(&[#(#members::accepts()),*])
            }

            fn decode(__raw: &#root::RawEvent<'_>) -> #root::__private::Decoded<Self> {
                #root::__private::decode_set(__raw, &[
                    #(|__raw| #members::decode(__raw, Self::#variants)),*
                ])
            }
        }
    }
}

/// `impl<..> Trait for Type<..> where ..`
fn header(input: &DeriveInput, name: &TokenStream, bounds: &[WherePredicate]) -> TokenStream {
    let ident = &input.ident;
    let (params, arguments, clause) = input.generics.split_for_impl();
    let written = clause.iter().flat_map(|clause| &clause.predicates);
    quote! {
        #[automatically_derived]
        impl #params #name for #ident #arguments where #(#written,)* #(#bounds,)*
    }
}
