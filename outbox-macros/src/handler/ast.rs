//! A handler, as it was written.

use proc_macro2::TokenStream;
use syn::{LitStr, Signature};

use crate::mistakes::Mistakes;
use crate::options::{CRATE, Known, Options, name_of};

const NAME: Known = "name = \"reserve_stock\"";
const BATCH: Known = "batch = 500";
const TRANSACTION: Known = "transaction = \"late\"";
const CONCURRENCY: Known = "concurrency = 200";

/// The most events in a batch, and the most calls at once.
const MOST: usize = 1000;

pub(super) struct Handler<'a> {
    pub root: TokenStream,
    pub name: LitStr,
    pub signature: &'a Signature,
    pub batch: Option<usize>,
    pub is_late: bool,
    pub concurrency: Option<usize>,
}

impl<'a> Handler<'a> {
    pub(super) fn parse(
        list: TokenStream,
        signature: &'a Signature,
        mistakes: &mut Mistakes,
    ) -> Self {
        let known = [NAME, BATCH, TRANSACTION, CONCURRENCY, CRATE];
        let options = Options::parse([list], "`#[event_handler]`", &known, mistakes);
        let name = options.text(NAME, mistakes);
        let transaction = options.text(TRANSACTION, mistakes);
        if let Some(other) = transaction.as_ref().filter(|when| when.value() != "late") {
            let message = "the only choice is \"late\": without it, the transaction begins before the handler";
            mistakes.add(other, message);
        }
        Self {
            root: options.root(mistakes),
            name: name.unwrap_or_else(|| name_of(&signature.ident)),
            signature,
            batch: count(&options, BATCH, mistakes),
            is_late: transaction.is_some(),
            concurrency: count(&options, CONCURRENCY, mistakes),
        }
    }
}

/// A wrong number counts as 1, so that it causes no further mistake.
fn count(options: &Options, option: Known, mistakes: &mut Mistakes) -> Option<usize> {
    let key = options.key(option)?;
    let Some(number) = options.integer(option, mistakes) else {
        return Some(1);
    };
    let value = number.base10_parse().ok();
    value
        .filter(|value| (1..=MOST).contains(value))
        .or_else(|| {
            mistakes.add(&number, format!("`{key}` must be from 1 to {MOST}"));
            Some(1)
        })
}
