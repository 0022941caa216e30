//! The macros of `outbox-core`, which re-exports and documents them. Depend on that crate.
//!
//! Each macro has three steps: `ast` parses, `check` applies the rules, and `expand` generates.
//! Mistakes are collected rather than returned, so that one build reports all of them.

mod aggregate;
mod event;
mod handler;
mod mistakes;
mod options;
mod signature;
mod sql;

use proc_macro::TokenStream;

/// Defined in `outbox-macros`.
#[proc_macro_derive(DomainEvent, attributes(event))]
pub fn derive_domain_event(item: TokenStream) -> TokenStream {
    event::derive(&syn::parse_macro_input!(item)).into()
}

/// Defined in `outbox-macros`.
#[proc_macro_attribute]
pub fn aggregate(options: TokenStream, item: TokenStream) -> TokenStream {
    let place = "`#[aggregate]` goes on the `impl` block that holds the commands";
    match syn::parse(item.clone()) {
        Ok(syn::Item::Impl(block)) => aggregate::attribute(options.into(), block).into(),
        other => misplaced(item, other.is_ok(), place),
    }
}

/// Defined in `outbox-macros`.
#[proc_macro_attribute]
pub fn event_handler(options: TokenStream, item: TokenStream) -> TokenStream {
    let place = "`#[event_handler]` goes on an `async fn`";
    match syn::parse(item.clone()) {
        Ok(syn::Item::Fn(function)) => handler::attribute(options.into(), &function).into(),
        other => misplaced(item, other.is_ok(), place),
    }
}

#[doc(hidden)]
#[proc_macro]
pub fn sql(template: TokenStream) -> TokenStream {
    let expanded = sql::expand(&syn::parse_macro_input!(template));
    expanded
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Keeps the item, so that its users compile. If it does not parse, the compiler says why.
fn misplaced(mut item: TokenStream, parses: bool, message: &str) -> TokenStream {
    if parses {
        let error = syn::Error::new(proc_macro2::Span::call_site(), message);
        item.extend(TokenStream::from(error.into_compile_error()));
    }
    item
}
