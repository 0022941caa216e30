//! Reading a function's signature, and moving its types to where its scope does not reach.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::{Attribute, FnArg, PatType, ReturnType, Signature, Type};

use crate::mistakes::at;

/// The arguments other than `self`.
pub(crate) fn arguments(signature: &Signature) -> impl Iterator<Item = &PatType> {
    signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(argument) => Some(argument),
        FnArg::Receiver(_) => None,
    })
}

pub(crate) fn takes_mut_self(signature: &Signature) -> bool {
    let receiver = signature.receiver().map(|receiver| bare(&receiver.ty));
    matches!(receiver, Some(Type::Reference(to)) if to.mutability.is_some())
}

/// The return type. An implied `()` is placed at the function's name.
pub(crate) fn output(signature: &Signature) -> TokenStream {
    match &signature.output {
        ReturnType::Type(_, ty) => ty.to_token_stream(),
        ReturnType::Default => quote_spanned!(at(&signature.ident)=> ()),
    }
}

/// The `#[cfg]` attributes, which all code generated for their owner must repeat.
pub(crate) fn cfgs(attrs: &[Attribute]) -> TokenStream {
    let cfgs = attrs.iter().filter(|attr| attr.path().is_ident("cfg"));
    cfgs.map(ToTokens::to_token_stream).collect()
}

/// The type inside parentheses, or inside the invisible ones of a `macro_rules!` fragment.
pub(crate) fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        _ => ty,
    }
}

/// The first identifier in the tokens that passes the test.
pub(crate) fn find(tokens: TokenStream, test: &impl Fn(&Ident) -> bool) -> Option<Ident> {
    tokens.into_iter().find_map(|token| match token {
        TokenTree::Ident(ident) => test(&ident).then_some(ident),
        TokenTree::Group(group) => find(group.stream(), test),
        _ => None,
    })
}

/// Spells out `Self`, for use outside its `impl` block.
pub(crate) fn without_self(tokens: TokenStream, self_type: &Type) -> TokenStream {
    replace(tokens, &|ident, _| {
        (ident == "Self").then(|| self_type.to_token_stream())
    })
}

/// Turns the function's own lifetimes into `'_`, for use in an expression outside it.
pub(crate) fn without_lifetimes(tokens: TokenStream, signature: &Signature) -> TokenStream {
    replace(tokens, &|ident, is_lifetime| {
        let mut declared = signature.generics.lifetimes();
        (is_lifetime && declared.any(|param| param.lifetime.ident == *ident))
            .then(|| Ident::new("_", ident.span()).into_token_stream())
    })
}

/// `with` is given each identifier, and whether it is the name of a lifetime.
fn replace(
    tokens: TokenStream,
    with: &impl Fn(&Ident, bool) -> Option<TokenStream>,
) -> TokenStream {
    let mut replaced = TokenStream::new();
    let mut after_tick = false;
    for token in tokens {
        let new = match &token {
            TokenTree::Ident(ident) => with(ident, after_tick),
            TokenTree::Group(group) => {
                let mut new = Group::new(group.delimiter(), replace(group.stream(), with));
                new.set_span(group.span());
                Some(new.into_token_stream())
            }
            _ => None,
        };
        after_tick = matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '\'');
        replaced.extend(new.unwrap_or_else(|| token.into()));
    }
    replaced
}
