//! What is generated for each command: a check of its events, and a method of the loaded type.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{Attribute, GenericParam, ImplItem, ItemImpl, Meta, Pat, Signature, Stmt, Type};

use super::ast::{Aggregate, Command};
use crate::mistakes::at;
use crate::signature::{
    arguments, cfgs, find, output, takes_mut_self, without_lifetimes, without_self,
};

/// Asserts that the command returns only this aggregate's events.
pub(super) fn check_owner(
    aggregate: &Aggregate,
    name: &str,
    command: &Command,
    block: &mut ItemImpl,
) -> Option<TokenStream> {
    let signature = &command.signature;
    let message = format!(
        "`{}` returns an event that does not belong to `{name}`: \
         add `#[event(aggregate = {name:?})]` to the event, or emit it from the unit of work",
        signature.ident
    );
    let output = output(signature);
    let judged = judged_output(aggregate, signature);
    let check = quote_spanned! {at(&output)=>
        if !#judged::OWNER.is_only(#name) {
            ::core::panic!("{}", #message);
        }
    };

    let parameters = parameters(signature);
    if find(output, &|ident| parameters.contains(&ident)).is_none() {
        let cfgs = cfgs(&command.attrs);
        return Some(quote!(#cfgs const _: () = { #check };));
    }
    // A free constant is judged by `cargo check`, but cannot name type parameters.
    prepend(block, command, quote!(const { #check };));
    None
}

/// Lets the library see that one closure has called several commands of an event-sourced aggregate.
pub(super) fn count_calls(aggregate: &Aggregate, command: &Command, block: &mut ItemImpl) {
    let (root, guard) = (&aggregate.root, Ident::new("_deciding", Span::mixed_site()));
    if command.signature.receiver().is_some() && command.signature.constness.is_none() {
        prepend(
            block,
            command,
            quote!(let #guard = #root::__private::Deciding::begin();),
        );
    }
}

fn prepend(block: &mut ItemImpl, command: &Command, statement: TokenStream) {
    if let Some(ImplItem::Fn(function)) = block.items.get_mut(command.index) {
        let body = &mut function.block.stmts;
        let items = body.iter().take_while(|stmt| matches!(stmt, Stmt::Item(_)));
        body.insert(
            items.count(),
            Stmt::Expr(syn::Expr::Verbatim(statement), None),
        );
    }
}

/// The method that runs the command on a loaded aggregate. A constructor has none.
pub(super) fn method(aggregate: &Aggregate, command: &Command) -> Option<TokenStream> {
    let signature = &command.signature;
    let receiver = signature.receiver()?.self_token;
    let head = head(aggregate, command)?;
    let this = &aggregate.block.self_ty;
    let name = &signature.ident;
    let judged = judged_output(aggregate, signature);
    let parameters = parameters(signature);
    let values = named_arguments(signature).map(|(cfgs, name, _)| quote!(#cfgs #name));
    let state = Ident::new("state", Span::mixed_site());
    Some(quote! {
        #head {
            #judged::run(&mut #receiver.0, |#state| {
                <#this>::#name::<#(#parameters),*>(#state, #(#values),*)
            })
        }
    })
}

/// Lets the callers of a mistaken command compile.
pub(super) fn stub(aggregate: &Aggregate, command: &Command) -> Option<TokenStream> {
    let head = head(aggregate, command)?;
    // No type can be inferred for `impl Trait` from a body that never returns.
    let is_opaque = find(output(&command.signature), &|ident| ident == "impl").is_some();
    (!is_opaque).then(|| quote!(#[allow(unused_variables)] #head { ::core::unreachable!() }))
}

/// For a `&mut self` method that is no command: one whose every call fails, and names the attribute.
pub(super) fn refusal(aggregate: &Aggregate, method: &Command) -> Option<TokenStream> {
    let mut signature = Some(&method.signature)
        .filter(|it| takes_mut_self(it))?
        .clone();
    let root = &aggregate.root;
    // With the `for`, the bound is judged at each call, and not here.
    let bound = syn::parse_quote!(for<'__call> Self: #root::__private::IsCommand);
    if find(output(&signature), &|ident| ident == "impl").is_some() {
        signature.output = syn::ReturnType::Default;
    }
    signature
        .generics
        .make_where_clause()
        .predicates
        .push(bound);
    let attrs = method
        .attrs
        .iter()
        .filter(|attr| attr.path().is_ident("cfg"));
    let method = Command {
        index: method.index,
        attrs: attrs.cloned().collect(),
        visibility: method.visibility.clone(),
        signature,
    };
    stub(aggregate, &method).map(|stub| quote!(#[doc(hidden)] #stub))
}

/// `allow` and `expect`, both as `allow`: the copy need not raise what the original does.
pub(super) fn allowed_lints(attrs: &[Attribute]) -> TokenStream {
    let lists = attrs.iter().filter_map(|attr| match &attr.meta {
        Meta::List(list) if list.path.is_ident("allow") || list.path.is_ident("expect") => {
            Some(&list.tokens)
        }
        _ => None,
    });
    quote!(#(#[allow(#lists)])*)
}

/// All of the loaded type's method but its body. Recording needs `&mut self`, whatever it takes.
fn head(aggregate: &Aggregate, command: &Command) -> Option<TokenStream> {
    let Command {
        attrs,
        visibility,
        signature,
        ..
    } = command;
    let receiver = signature.receiver()?;
    let (lifetime, receiver) = (receiver.lifetime(), receiver.self_token);
    let kept = attrs.iter().filter_map(|attr| {
        let is = |name| attr.path().is_ident(name);
        (is("doc") || is("cfg") || is("deprecated")).then_some(&attr.meta)
    });
    let allowed = allowed_lints(attrs);
    let Signature {
        asyncness,
        ident,
        generics,
        output,
        ..
    } = signature;
    let clause = &generics.where_clause;
    let arguments = named_arguments(signature).map(|(cfgs, name, ty)| quote!(#cfgs #name: #ty));
    let rest = quote!(#generics(&#lifetime mut #receiver, #(#arguments),*) #output #clause);
    let rest = without_self(rest, &aggregate.block.self_ty);
    Some(quote! {
        #(#[#kept])*
        #[doc = ""]
        #[doc = " If it succeeds, its events are recorded for the next `save`."]
        #allowed
        #visibility #asyncness fn #ident #rest
    })
}

/// The return type as the trait that judges it. Every use is at the type's own span, so that a
/// wrong type is one error.
fn judged_output(aggregate: &Aggregate, signature: &Signature) -> TokenStream {
    let Aggregate { root, block, .. } = aggregate;
    let this = &block.self_ty;
    let output = without_lifetimes(without_self(output(signature), this), signature);
    match signature.receiver() {
        Some(_) => quote!(<#output as #root::__private::Command>),
        None => quote!(<#output as #root::__private::Constructor<#this>>),
    }
}

/// The type and const parameters.
fn parameters(signature: &Signature) -> Vec<&Ident> {
    let all = signature.generics.params.iter();
    all.filter_map(|param| match param {
        GenericParam::Type(param) => Some(&param.ident),
        GenericParam::Const(param) => Some(&param.ident),
        GenericParam::Lifetime(_) => None,
    })
    .collect()
}

/// Each argument's `cfg`, name and type. One that is written as a pattern gets a name.
fn named_arguments(signature: &Signature) -> impl Iterator<Item = (TokenStream, Ident, &Type)> {
    arguments(signature).enumerate().map(|(index, argument)| {
        let name = match &*argument.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            _ => format_ident!("argument_{index}", span = Span::mixed_site()),
        };
        (cfgs(&argument.attrs), name, &*argument.ty)
    })
}
