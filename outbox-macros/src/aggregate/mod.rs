//! `#[aggregate]`: the `Aggregate` impl, and the loaded type that records what commands return.

mod ast;
mod check;
mod command;
mod expand;
mod fields;
mod sourced;

use proc_macro2::TokenStream;
use quote::quote;
use syn::ItemImpl;

use crate::mistakes::Mistakes;

pub(crate) fn attribute(options: TokenStream, block: ItemImpl) -> TokenStream {
    let mut mistakes = Mistakes::default();
    let aggregate = ast::Aggregate::parse(options, block, &mut mistakes);
    let expansion = if let Some(checked) = check::aggregate(&aggregate, &mut mistakes) {
        expand::aggregate(&aggregate, &checked)
    } else {
        let block = &aggregate.block;
        quote!(#block)
    };
    quote!(#expansion #mistakes)
}
