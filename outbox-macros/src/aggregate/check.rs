//! The rules on an aggregate and its commands that the tokens alone can settle.

use heck::ToUpperCamelCase;
use proc_macro2::{Ident, Span};
use syn::{ItemImpl, Signature, Type};

use super::ast::{Aggregate, Command};
use crate::mistakes::Mistakes;
use crate::options::{check_name, name_of};
use crate::signature::{bare, find, output, takes_mut_self};

/// What the rules worked out.
pub(super) struct Checked<'a> {
    /// `None` after a mistake, when no event can be judged against it.
    pub name: Option<String>,
    pub loaded: Ident,
    pub sound: Vec<&'a Command>,
    pub mistaken: Vec<&'a Command>,
    /// The `#[apply]` method, if it is sound.
    pub applier: Option<&'a Signature>,
}

/// Gives `None` if not even a stub can be written for the block.
pub(super) fn aggregate<'a>(
    aggregate: &'a Aggregate,
    mistakes: &mut Mistakes,
) -> Option<Checked<'a>> {
    let (sound, mistaken) = (aggregate.commands.iter())
        .partition(|command| check_command(&command.signature, mistakes));
    let applier = applier(aggregate, mistakes);
    let type_name = type_name(&aggregate.block, mistakes)?;
    let name = name(aggregate, type_name, mistakes);
    let loaded = (name.as_deref().and_then(loaded_name))
        .or_else(|| loaded_name(&name_of(type_name).value()))?;
    Some(Checked {
        name,
        loaded,
        sound,
        mistaken,
        applier,
    })
}

/// The rules of event sourcing.
fn applier<'a>(aggregate: &'a Aggregate, mistakes: &mut Mistakes) -> Option<&'a Signature> {
    let Some(events) = &aggregate.events else {
        for applier in aggregate.appliers.iter().filter(|_| !aggregate.garbled) {
            let message = "`#[apply]` needs an event-sourced aggregate: write `#[aggregate(events = LedgerEvent)]`";
            mistakes.add(&applier.ident, message);
        }
        return None;
    };
    for command in aggregate
        .commands
        .iter()
        .filter(|it| takes_mut_self(&it.signature))
    {
        let message = "a command of an event-sourced aggregate takes `&self`: it returns events, and `#[apply]` changes the state";
        mistakes.add(command.signature.receiver(), message);
    }
    for keyword in aggregate
        .commands
        .iter()
        .filter(|it| it.signature.receiver().is_some())
        .filter_map(|it| it.signature.constness)
    {
        mistakes.add(
            keyword,
            "a command of an event-sourced aggregate cannot be `const`",
        );
    }
    let form = "`#[apply] fn apply(&mut self, event: &TheEvents)`";
    let Some((applier, others)) = aggregate.appliers.split_first() else {
        mistakes.add(
            events,
            format!("an event-sourced aggregate needs {form} in this block"),
        );
        return None;
    };
    for other in others {
        mistakes.add(
            &other.ident,
            "an aggregate has one `#[apply]` method, which matches on its events",
        );
    }
    let is_sound = takes_mut_self(applier)
        && applier.inputs.len() == 2
        && applier.asyncness.is_none()
        && matches!(applier.output, syn::ReturnType::Default);
    if !is_sound {
        mistakes.add(
            &applier.ident,
            format!("write it as {form}: what has happened cannot fail or wait"),
        );
    }
    is_sound.then_some(applier)
}

fn type_name<'a>(block: &'a ItemImpl, mistakes: &mut Mistakes) -> Option<&'a Ident> {
    if let Some((_, name, _)) = &block.trait_ {
        let message = "`#[aggregate]` goes on the type's own `impl` block, not on a trait's";
        mistakes.add(name, message);
    } else if !block.generics.params.is_empty() {
        let message = "an aggregate has one name and one table, so it cannot be generic";
        mistakes.add(&block.generics, message);
    } else if let Type::Path(ty) = bare(&block.self_ty) {
        return ty.path.segments.last().map(|last| &last.ident);
    } else {
        let message = "an aggregate is a SeaORM model, or a named type with `model = ..`";
        mistakes.add(&block.self_ty, message);
    }
    None
}

fn name(aggregate: &Aggregate, type_name: &Ident, mistakes: &mut Mistakes) -> Option<String> {
    let name = match &aggregate.name {
        Some(given) => given.clone(),
        None if aggregate.garbled => return None,
        None => name_of(type_name),
    };
    if !check_name("the aggregate's name", &name, mistakes) {
        return None;
    }
    let text = name.value();
    let problem = if text == "Model" {
        "every SeaORM model is called `Model`: name this one with `#[aggregate(name = \"Order\")]`"
    } else if loaded_name(&text).is_none() {
        "the name is part of the loaded type's, so its letters must be valid in an identifier"
    } else {
        return Some(text);
    };
    mistakes.add(name, problem);
    None
}

/// `Order` gives `LoadedOrder`, `SKU` gives `LoadedSKU`, `sales_order` gives `LoadedSalesOrder`.
fn loaded_name(name: &str) -> Option<Ident> {
    let is_camel = name.starts_with(char::is_uppercase) && name.chars().all(char::is_alphanumeric);
    let name = if is_camel {
        format!("Loaded{name}")
    } else {
        format!("Loaded{}", name.to_upper_camel_case())
    };
    // `Ident::new` panics on a bad name, and a failed parse is reported by the compiler itself.
    (name.chars().all(unicode_ident::is_xid_continue)).then(|| Ident::new(&name, Span::call_site()))
}

/// Returns whether the command is sound.
fn check_command(signature: &Signature, mistakes: &mut Mistakes) -> bool {
    let before = mistakes.len();
    if let Some(keyword) = &signature.asyncness {
        let message = "a command cannot be `async`: fetch what it needs first, and pass that in";
        mistakes.add(keyword, message);
    }
    if let Some(keyword) = &signature.unsafety {
        mistakes.add(keyword, "a command cannot be `unsafe`");
    }
    if let Some(receiver) = signature.receiver()
        && !matches!(bare(&receiver.ty), Type::Reference(_))
    {
        let message = "a command takes `&mut self` or `&self`, or no `self` if it is a constructor";
        mistakes.add(receiver, message);
    }
    if let Some(keyword) = find(output(signature), &|ident| ident == "impl") {
        let message = "name the type that the command returns, so that its events can be checked";
        mistakes.add(keyword, message);
    }
    mistakes.len() == before
}
