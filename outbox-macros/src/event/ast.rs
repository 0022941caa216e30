//! An event or a set, as it was written.

use proc_macro2::{Ident, TokenStream};
use syn::{Attribute, DataEnum, DeriveInput, Fields, LitInt, LitStr, Member, Meta, Type};

use crate::mistakes::Mistakes;
use crate::options::{CRATE, Known, Options, name_of};

const AGGREGATE_TYPE: Known = "aggregate = \"Order\"";
const NAME: Known = "name = \"OrderCreated\"";
const TOPIC: Known = "topic = \"order.created\"";
const VERSION: Known = "version = 2";
const UPGRADES: Known = "upgrades = OrderCreatedV1";
const KEY: Known = "key";

pub(super) struct Event<'a> {
    pub input: &'a DeriveInput,
    pub root: TokenStream,
    pub name: LitStr,
    pub aggregate: Option<LitStr>,
    pub topic: Option<LitStr>,
    pub version: Option<LitInt>,
    pub upgrades: Option<Type>,
    pub keys: Vec<(Member, &'a Type)>,
    /// Whether an option could not be read, so that rules about what is missing must keep quiet.
    pub garbled: bool,
}

impl<'a> Event<'a> {
    pub(super) fn parse(
        input: &'a DeriveInput,
        fields: &'a Fields,
        mistakes: &mut Mistakes,
    ) -> Self {
        let known = [AGGREGATE_TYPE, NAME, TOPIC, VERSION, UPGRADES, CRATE];
        let options = options_in(&input.attrs, "`#[event]` on a struct", &known, mistakes);
        let name = options.text(NAME, mistakes);
        let aggregate = options.text(AGGREGATE_TYPE, mistakes);
        let version = options.integer(VERSION, mistakes);
        let garbled = options.garbled
            || options.has(NAME) != name.is_some()
            || options.has(AGGREGATE_TYPE) != aggregate.is_some()
            || options.has(VERSION) != version.is_some();
        Self {
            input,
            root: options.root(mistakes),
            name: name.unwrap_or_else(|| name_of(&input.ident)),
            aggregate,
            topic: options.text(TOPIC, mistakes),
            version,
            upgrades: options.code(UPGRADES, mistakes),
            keys: (fields.members().zip(fields))
                .filter(|(_, field)| {
                    options_in(&field.attrs, "`#[event]` on a field", &[KEY], mistakes).has(KEY)
                })
                .map(|(member, field)| (member, &field.ty))
                .collect(),
            garbled,
        }
    }
}

pub(super) struct Set<'a> {
    pub input: &'a DeriveInput,
    pub root: TokenStream,
    /// Each variant, with the event or set that it wraps.
    pub members: Vec<(&'a Ident, &'a Type)>,
}

impl<'a> Set<'a> {
    pub(super) fn parse(
        input: &'a DeriveInput,
        data: &'a DataEnum,
        mistakes: &mut Mistakes,
    ) -> Self {
        let place = "an enum is a set of events, and `#[event]` on a set";
        let root = options_in(&input.attrs, place, &[CRATE], mistakes).root(mistakes);
        if data.variants.is_empty() {
            mistakes.add(&input.ident, "a set needs at least one variant");
        }
        let mut members = Vec::new();
        for variant in &data.variants {
            let on_fields = variant.fields.iter().flat_map(|field| &field.attrs);
            for attr in variant.attrs.iter().chain(on_fields).filter(is_ours) {
                mistakes.add(attr, "put `#[event]` on the struct that this variant wraps");
            }
            let name = &variant.ident;
            match &variant.fields {
                Fields::Unnamed(fields) if fields.unnamed.len() == 1 => {
                    members.extend(fields.unnamed.iter().map(|field| (name, &field.ty)));
                }
                _ => mistakes.add(
                    name,
                    format!(
                        "an enum is a set, and each variant wraps one event: \
                         write `{name}(TheEvent)`, and derive `DomainEvent` for that struct"
                    ),
                ),
            }
        }
        Self {
            input,
            root,
            members,
        }
    }
}

fn is_ours(attr: &&Attribute) -> bool {
    attr.path().is_ident("event")
}

fn options_in(
    attrs: &[Attribute],
    place: &str,
    known: &[Known],
    mistakes: &mut Mistakes,
) -> Options {
    let mut lists = Vec::new();
    let mut garbled = false;
    for attr in attrs.iter().filter(is_ours) {
        if let Meta::List(list) = &attr.meta {
            lists.push(list.tokens.clone());
        } else {
            let example = known.first().copied().unwrap_or_default();
            mistakes.add(attr, format!("write it as `#[event({example})]`"));
            garbled = true;
        }
    }
    let mut options = Options::parse(lists, place, known, mistakes);
    options.garbled |= garbled;
    options
}
