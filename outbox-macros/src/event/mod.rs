//! `#[derive(DomainEvent)]`: a struct is an event, and an enum is a set of events.

mod ast;
mod check;
mod expand;

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::{Data, DeriveInput};

use crate::mistakes::Mistakes;

pub(crate) fn derive(input: &DeriveInput) -> TokenStream {
    let mut mistakes = Mistakes::default();
    check::owns_its_data(&input.generics, &mut mistakes);
    match &input.data {
        Data::Struct(data) => {
            let event = ast::Event::parse(input, &data.fields, &mut mistakes);
            match check::event(&event, &mut mistakes) {
                Some(checked) if mistakes.is_empty() => expand::event(&event, &checked),
                _ => expand::event_stub(&event, &mistakes),
            }
        }
        Data::Enum(data) => {
            let set = ast::Set::parse(input, data, &mut mistakes);
            expand::set(&set, &mistakes)
        }
        Data::Union(data) => {
            let message = "an event is a struct, and a set of events is an enum";
            mistakes.add(data.union_token, message);
            mistakes.into_token_stream()
        }
    }
}
