//! A handler, as it was written.

use proc_macro2::TokenStream;
use syn::{LitStr, Signature};

use crate::mistakes::Mistakes;
use crate::options::{CRATE, Known, Options, name_of};

const NAME: Known = "name = \"reserve_stock\"";

pub(super) struct Handler<'a> {
    pub root: TokenStream,
    pub name: LitStr,
    pub signature: &'a Signature,
}

impl<'a> Handler<'a> {
    pub(super) fn parse(
        list: TokenStream,
        signature: &'a Signature,
        mistakes: &mut Mistakes,
    ) -> Self {
        let options = Options::parse([list], "`#[event_handler]`", &[NAME, CRATE], mistakes);
        let name = options.text(NAME, mistakes);
        Self {
            root: options.root(mistakes),
            name: name.unwrap_or_else(|| name_of(&signature.ident)),
            signature,
        }
    }
}
