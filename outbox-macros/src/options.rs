//! The `key = value` lists that all of the attributes take.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Lit, LitInt, LitStr, Token, Type};

use crate::mistakes::Mistakes;

/// The most bytes in a name: AMQP's short string.
const NAME_LIMIT: usize = 255;

/// An option that an attribute takes, as it is written in an example: `name = "OrderCreated"`.
pub(crate) type Known = &'static str;

pub(crate) const CRATE: Known = "crate = path::to::outbox_core";

/// The options of one item. Each is known, and is there once.
pub(crate) struct Options {
    given: Vec<Given>,
    /// Whether one was not understood. It may be the one that seems to be missing.
    pub garbled: bool,
}

struct Given {
    key: Ident,
    example: Known,
    value: Option<TokenStream>,
}

impl Options {
    /// Reads comma-separated lists, going on after each mistake.
    pub(crate) fn parse(
        lists: impl IntoIterator<Item = TokenStream>,
        place: &str,
        known: &[Known],
        mistakes: &mut Mistakes,
    ) -> Self {
        let mut options = Self {
            given: Vec::new(),
            garbled: false,
        };
        for list in lists {
            let read_all = |input: ParseStream<'_>| {
                while !input.is_empty() {
                    if let Err(error) = options.read_one(input, place, known) {
                        options.garbled = true;
                        mistakes.push(error);
                        until_comma(input)?;
                    }
                    input.parse::<Option<Token![,]>>()?;
                }
                Ok(())
            };
            if let Err(error) = read_all.parse2(list) {
                mistakes.push(error);
            }
        }
        options
    }

    fn read_one(
        &mut self,
        input: ParseStream<'_>,
        place: &str,
        known: &[Known],
    ) -> syn::Result<()> {
        let start = input.span();
        let key = Ident::parse_any(input).ok();
        let example = key
            .as_ref()
            .and_then(|key| known.iter().find(|example| key == key_of(example)));
        let (Some(key), Some(&example)) = (key, example) else {
            let keys: Vec<_> = known.iter().map(|example| key_of(example)).collect();
            let message = format!("unknown option: {place} takes `{}`", keys.join("`, `"));
            return Err(syn::Error::new(start, message));
        };
        if self.has(example) {
            return Err(syn::Error::new(start, format!("`{key}` is given twice")));
        }
        let value = match input.parse::<Option<Token![=]>>()? {
            Some(_) => Some(read_value(input)?),
            None => None,
        };
        let complete = value.as_ref().is_some_and(|value| !value.is_empty());
        if complete != example.contains('=') || !(input.is_empty() || input.peek(Token![,])) {
            return Err(syn::Error::new(start, format!("write it as `{example}`")));
        }
        self.given.push(Given {
            key,
            example,
            value,
        });
        Ok(())
    }

    pub(crate) fn has(&self, option: Known) -> bool {
        self.key(option).is_some()
    }

    pub(crate) fn key(&self, option: Known) -> Option<&Ident> {
        self.find(option).map(|given| &given.key)
    }

    pub(crate) fn text(&self, option: Known, mistakes: &mut Mistakes) -> Option<LitStr> {
        self.value(option, mistakes, syn::parse2)
    }

    pub(crate) fn integer(&self, option: Known, mistakes: &mut Mistakes) -> Option<LitInt> {
        self.value(option, mistakes, syn::parse2)
    }

    /// A type, path or identifier. Quotes are allowed, since serde and SeaORM ask for them.
    pub(crate) fn code<T: syn::parse::Parse>(
        &self,
        option: Known,
        mistakes: &mut Mistakes,
    ) -> Option<T> {
        self.value(option, mistakes, |value| {
            syn::parse2::<LitStr>(value.clone())
                .map_or_else(|_| syn::parse2(value), |text| text.parse())
        })
    }

    /// The one path through which generated code reaches the library.
    pub(crate) fn root(&self, mistakes: &mut Mistakes) -> TokenStream {
        self.code::<syn::Path>(CRATE, mistakes)
            .map_or_else(|| quote!(::outbox_core), ToTokens::into_token_stream)
    }

    fn find(&self, option: Known) -> Option<&Given> {
        self.given.iter().find(|given| given.example == option)
    }

    fn value<T>(
        &self,
        option: Known,
        mistakes: &mut Mistakes,
        parse: impl FnOnce(TokenStream) -> syn::Result<T>,
    ) -> Option<T> {
        let value = self.find(option)?.value.as_ref()?;
        parse(value.clone())
            .map_err(|_| mistakes.add(value, format!("write it as `{option}`")))
            .ok()
    }
}

fn key_of(example: Known) -> &'static str {
    example.split_once(' ').map_or(example, |(key, _)| key)
}

/// A type is parsed as one, because it can hold commas.
fn read_value(input: ParseStream<'_>) -> syn::Result<TokenStream> {
    if !input.peek(Lit) && !input.peek(syn::token::Bracket) && input.fork().parse::<Type>().is_ok()
    {
        return input.parse::<Type>().map(ToTokens::into_token_stream);
    }
    until_comma(input)
}

fn until_comma(input: ParseStream<'_>) -> syn::Result<TokenStream> {
    let mut tokens = TokenStream::new();
    while !input.is_empty() && !input.peek(Token![,]) {
        tokens.extend([input.parse::<TokenTree>()?]);
    }
    Ok(tokens)
}

/// Refuses a name that could not be stored or sent. Returns whether it is good.
pub(crate) fn check_name(what: &str, name: &LitStr, mistakes: &mut Mistakes) -> bool {
    let text = name.value();
    let problem = if text.len() > NAME_LIMIT {
        format!("is {} bytes, over the limit of {NAME_LIMIT}", text.len())
    } else if !text.contains(char::is_alphanumeric) {
        "needs a letter or a digit".into()
    } else if text.contains(char::is_control) {
        "cannot hold a control character".into()
    } else if text.trim() != text {
        "cannot start or end with a space".into()
    } else {
        return true;
    };
    mistakes.add(name, format!("{what} {problem}"));
    false
}

/// The name that an identifier gives: `r#match` is `match`.
pub(crate) fn name_of(ident: &Ident) -> LitStr {
    LitStr::new(&ident.unraw().to_string(), ident.span())
}
