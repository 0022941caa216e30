//! The macros of `outbox-core`, which re-exports and documents them. Depend on that crate.
//!
//! Each macro has three steps: `ast` parses, `check` applies the rules, and `expand` generates.
//! Mistakes are collected rather than returned, so that one build reports all of them.

mod event;
mod mistakes;
mod options;

use proc_macro::TokenStream;

/// Defined in `outbox-macros`.
#[proc_macro_derive(DomainEvent, attributes(event))]
pub fn derive_domain_event(item: TokenStream) -> TokenStream {
    event::derive(&syn::parse_macro_input!(item)).into()
}
