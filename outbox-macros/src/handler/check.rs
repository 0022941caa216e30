//! The rules on a handler that the tokens alone can settle. Traits judge the types.

use quote::ToTokens;
use syn::{GenericArgument, GenericParam, PathArguments, Signature, Type};

use super::ast::Handler;
use crate::mistakes::Mistakes;
use crate::options::check_name;
use crate::signature::{arguments, bare, cfgs, find, output};

/// Gives the event's type, if a call to the function can be written.
pub(super) fn handler<'a>(handler: &Handler<'a>, mistakes: &mut Mistakes) -> Option<&'a Type> {
    let signature = handler.signature;
    check_name("the handler's name", &handler.name, mistakes);
    if signature.asyncness.is_none() {
        mistakes.add(signature.fn_token, "a handler is an `async fn`");
    }

    let before = mistakes.len();
    check_callable(signature, mistakes);
    let event = event(signature, mistakes);
    match event.map(|event| (event, handler.batch, batched(event))) {
        Some((event, None, Some(_))) => {
            mistakes.add(
                event,
                "a handler of a `Batch` needs its size: `#[event_handler(batch = 500)]`",
            );
        }
        Some((event, Some(_), None)) => {
            mistakes.add(event, "a handler with `batch = ..` takes a batch first, such as `events: Batch<OrderPaid>`");
        }
        _ => {}
    }
    event.filter(|_| mistakes.len() == before)
}

/// The event in a `Batch<..>`.
pub(super) fn batched(ty: &Type) -> Option<&GenericArgument> {
    let Type::Path(path) = bare(ty) else {
        return None;
    };
    match &path
        .path
        .segments
        .last()
        .filter(|it| it.ident == "Batch")?
        .arguments
    {
        PathArguments::AngleBracketed(inside) => inside.args.first(),
        _ => None,
    }
}

fn check_callable(signature: &Signature, mistakes: &mut Mistakes) {
    if let Some(keyword) = &signature.unsafety {
        mistakes.add(keyword, "a handler cannot be `unsafe`");
    }
    if let Some(receiver) = signature.receiver() {
        let message = "a handler is a free function: take what it needs as `State(x): State<T>`";
        mistakes.add(receiver, message);
    }
    let generic = "a handler cannot be generic, since nothing would choose the type: name it";
    for param in &signature.generics.params {
        if !matches!(param, GenericParam::Lifetime(_)) {
            mistakes.add(param, generic);
        }
    }
    let types = arguments(signature).map(|argument| argument.ty.to_token_stream());
    // A plain `fn` that returns `impl Future` has been told to be `async`.
    for ty in types.chain(signature.asyncness.map(|_| output(signature))) {
        if let Some(keyword) = find(ty, &|ident| ident == "impl") {
            mistakes.add(keyword, generic);
        }
    }
}

fn event<'a>(signature: &'a Signature, mistakes: &mut Mistakes) -> Option<&'a Type> {
    let Some(first) = arguments(signature).next() else {
        let message = "a handler takes its event first, such as `event: OrderCreated`";
        mistakes.add(&signature.ident, message);
        return None;
    };
    if let Type::Reference(_) = bare(&first.ty) {
        let message = "the first argument is the event, by value, such as `event: OrderCreated`";
        mistakes.add(&first.ty, message);
    }
    let cfgs = cfgs(&first.attrs);
    if !cfgs.is_empty() {
        mistakes.add(cfgs, "put `cfg` on the whole handler, not on its event");
    }
    Some(&first.ty)
}
