//! `sql!`, with which the two library crates write their statements. It is no part of the API.
//!
//! The text is split at compile time, so a value can never become SQL.

use std::iter::Peekable;
use std::str::Chars;

use heck::ToUpperCamelCase;
use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::{Error, Expr, LitStr};

pub(crate) fn expand(template: &LitStr) -> syn::Result<TokenStream> {
    let text = Vec::from_iter(template.value().split_whitespace().map(str::to_owned)).join(" ");
    let mut parser = Parser {
        rest: text.chars().peekable(),
        span: template.span(),
    };
    parser.piece(&[])
}

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    span: Span,
}

impl Parser<'_> {
    /// Reads up to the first of `ends` that is outside quotes and brackets.
    fn piece(&mut self, ends: &[char]) -> syn::Result<TokenStream> {
        let (mut piece, mut text) = (quote!(crate::db::Sql::default()), String::new());
        let (mut depth, mut is_quoted) = (0, false);
        while let Some(c) = (self.rest).next_if(|c| is_quoted || depth > 0 || !ends.contains(c)) {
            let part = match c {
                '{' => self.value()?,
                '@' => self.call()?,
                _ => {
                    is_quoted ^= c == '\'';
                    depth += i32::from(c == '(' && !is_quoted) - i32::from(c == ')' && !is_quoted);
                    text.push(c);
                    continue;
                }
            };
            piece = quote!(#piece.then_raw(#text) #part);
            text.clear();
        }
        Ok(quote!(#piece.then_raw(#text)))
    }

    fn value(&mut self) -> syn::Result<TokenStream> {
        let source = String::from_iter(self.rest.by_ref().take_while(|c| *c != '}'));
        let value: Expr = LitStr::new(&source, self.span).parse()?;
        Ok(quote!(.then(&#value)))
    }

    fn call(&mut self) -> syn::Result<TokenStream> {
        let letter = || self.rest.next_if(|c| c.is_ascii_lowercase() || *c == '_');
        let name = String::from_iter(std::iter::from_fn(letter)).to_upper_camel_case();
        if name.is_empty() {
            return Err(Error::new(self.span, "a function's name must follow `@`"));
        }
        let (name, mut arguments) = (Ident::new(&name, self.span), Vec::new());
        if self.rest.next_if_eq(&'(').is_some() {
            loop {
                self.rest.next_if_eq(&' ');
                arguments.push(self.piece(&[',', ')'])?);
                match self.rest.next() {
                    Some(',') => {}
                    Some(_) => break,
                    None => return Err(Error::new(self.span, format!("{name} lacks its `)`"))),
                }
            }
        }
        Ok(quote!(.then_call(crate::db::Function::#name, [#(#arguments),*])))
    }
}
