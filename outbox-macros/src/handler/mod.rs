//! `#[event_handler]`: a registered `EventHandler` that calls the function, which stays as it is.

mod ast;
mod check;
mod expand;

use proc_macro2::TokenStream;
use quote::quote;
use syn::ItemFn;

use crate::mistakes::Mistakes;

pub(crate) fn attribute(options: TokenStream, function: &ItemFn) -> TokenStream {
    let mut mistakes = Mistakes::default();
    let handler = ast::Handler::parse(options, &function.sig, &mut mistakes);
    let event = check::handler(&handler, &mut mistakes);
    let expansion = event.map(|event| expand::handler(&handler, event));
    quote! {
        // It has to be `async` even if it awaits nothing.
        #[allow(clippy::unused_async)]
        #function
        #expansion
        #mistakes
    }
}
