//! An aggregate's `impl` block, as it was written.

use proc_macro2::{Ident, Span, TokenStream};
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, ImplItem, ItemImpl, LitStr, Meta, Signature, Token, Type, Visibility};

use crate::mistakes::Mistakes;
use crate::options::{CRATE, Known, Options};

const NAME: Known = "name = \"Order\"";
const VERSION: Known = "version = revision";
const MODEL: Known = "model = orders::Model";
const CHILDREN: Known = "children = [lines, taxes]";
const EVENTS: Known = "events = LedgerEvent";

pub(super) struct Aggregate {
    /// The block, less its `#[command]` and `#[apply]` attributes.
    pub block: ItemImpl,
    pub root: TokenStream,
    pub name: Option<LitStr>,
    /// The model's field that holds the version.
    pub version: Ident,
    pub model: Option<Type>,
    /// The fields that hold child rows.
    pub children: Vec<Ident>,
    /// Set if it is event-sourced.
    pub events: Option<Type>,
    pub commands: Vec<Command>,
    pub appliers: Vec<Signature>,
    /// The other methods.
    pub plain: Vec<Command>,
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
        let known = [NAME, VERSION, MODEL, CHILDREN, EVENTS, CRATE];
        let options = Options::parse([list], "`#[aggregate]`", &known, mistakes);
        let name = options.text(NAME, mistakes);
        let version = options.code(VERSION, mistakes);
        let model = options.code(MODEL, mistakes);
        let children = options.code(CHILDREN, mistakes);
        let events = options.code(EVENTS, mistakes);
        if options.has(EVENTS) {
            for key in [VERSION, MODEL, CHILDREN]
                .iter()
                .filter_map(|option| options.key(option))
            {
                let reason = "has no meaning with `events`: such an aggregate has no table";
                mistakes.add(key, format!("`{key}` {reason}"));
            }
        }
        let root = options.root(mistakes);
        let garbled = !mistakes.is_empty();
        let commands: Vec<_> = (block.items.iter_mut().enumerate())
            .filter_map(|(index, item)| Command::take(index, item, mistakes))
            .collect();
        let (mut appliers, mut plain) = (Vec::new(), Vec::new());
        for (index, item) in block.items.iter_mut().enumerate() {
            let ImplItem::Fn(function) = item else {
                continue;
            };
            let is_apply = |attr: &mut Attribute| matches!(&attr.meta, Meta::Path(path) if path.is_ident("apply"));
            if function.attrs.extract_if(.., is_apply).count() > 0 {
                appliers.push(function.sig.clone());
            } else if commands.iter().all(|command| command.index != index) {
                plain.push(Command::of(index, function));
            }
        }
        Self {
            block,
            root,
            name,
            version: version.unwrap_or_else(|| Ident::new("version", Span::call_site())),
            model,
            children: children.map(|Fields(fields)| fields).unwrap_or_default(),
            events,
            commands,
            appliers,
            plain,
            garbled,
        }
    }
}

/// One field, or several in square brackets.
struct Fields(Vec<Ident>);

impl Parse for Fields {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        if !input.peek(syn::token::Bracket) {
            return Ok(Self(vec![input.parse()?]));
        }
        let list;
        syn::bracketed!(list in input);
        Ok(Self(
            list.parse_terminated(Ident::parse, Token![,])?
                .into_iter()
                .collect(),
        ))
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
        Some(Self::of(index, function))
    }

    fn of(index: usize, function: &syn::ImplItemFn) -> Self {
        Self {
            index,
            attrs: function.attrs.clone(),
            visibility: function.vis.clone(),
            signature: function.sig.clone(),
        }
    }
}
