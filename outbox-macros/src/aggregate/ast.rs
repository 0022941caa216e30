//! An aggregate's `impl` block, as it was written.

use proc_macro2::{Ident, Span, TokenStream};
use syn::{Attribute, ImplItem, ItemImpl, LitStr, Meta, Signature, Type, Visibility};

use crate::mistakes::Mistakes;
use crate::options::{CRATE, Known, Options};

const NAME: Known = "name = \"Order\"";
const VERSION: Known = "version = revision";
const MODEL: Known = "model = orders::Model";

pub(super) struct Aggregate {
    /// The block, less its `#[command]` attributes.
    pub block: ItemImpl,
    pub root: TokenStream,
    pub name: Option<LitStr>,
    /// The model's field that holds the version.
    pub version: Ident,
    pub model: Option<Type>,
    pub commands: Vec<Command>,
    /// Whether an option could not be read, so that rules about what is missing must keep quiet.
    pub garbled: bool,
}

pub(super) struct Command {
    /// Its place among the block's items.
    pub index: usize,
    pub attrs: Vec<Attribute>,
    pub visibility: Visibility,
    pub signature: Signature,
}

impl Aggregate {
    pub(super) fn parse(list: TokenStream, mut block: ItemImpl, mistakes: &mut Mistakes) -> Self {
        let known = [NAME, VERSION, MODEL, CRATE];
        let options = Options::parse([list], "`#[aggregate]`", &known, mistakes);
        let name = options.text(NAME, mistakes);
        let version = options.code(VERSION, mistakes);
        let model = options.code(MODEL, mistakes);
        let root = options.root(mistakes);
        let garbled = !mistakes.is_empty();
        let commands = (block.items.iter_mut().enumerate())
            .filter_map(|(index, item)| Command::take(index, item, mistakes))
            .collect();
        Self {
            block,
            root,
            name,
            version: version.unwrap_or_else(|| Ident::new("version", Span::call_site())),
            model,
            commands,
            garbled,
        }
    }
}

impl Command {
    /// Removes the item's `#[command]`, which means nothing to the compiler.
    fn take(index: usize, item: &mut ImplItem, mistakes: &mut Mistakes) -> Option<Self> {
        let attrs = match item {
            ImplItem::Fn(item) => &mut item.attrs,
            ImplItem::Const(item) => &mut item.attrs,
            ImplItem::Type(item) => &mut item.attrs,
            ImplItem::Macro(item) => &mut item.attrs,
            _ => return None,
        };
        let marks: Vec<_> = attrs
            .extract_if(.., |attr| attr.path().is_ident("command"))
            .collect();
        let first = marks.first()?;
        for mark in marks
            .iter()
            .filter(|mark| !matches!(mark.meta, Meta::Path(_)))
        {
            mistakes.add(mark, "`#[command]` takes no options");
        }
        let ImplItem::Fn(function) = item else {
            mistakes.add(first, "`#[command]` goes on a method or a constructor");
            return None;
        };
        Some(Self {
            index,
            attrs: function.attrs.clone(),
            visibility: function.vis.clone(),
            signature: function.sig.clone(),
        })
    }
}
