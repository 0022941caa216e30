//! The list of every `#[event_handler]` in the program, which the linker puts together.

use super::Handlers;
use crate::module_path::{readings, segments};

/// A handler, and the module that it is defined in.
#[derive(Debug)]
pub struct RegisteredHandler {
    /// The value of `module_path!()` there.
    pub module: &'static str,
    /// Adds the handler to others.
    pub add_to: fn(Handlers) -> Handlers,
}

inventory::collect!(RegisteredHandler);

/// The [`Handlers`] of every `#[event_handler]` in some crates or modules, and in those below them.
///
/// ```
/// # use outbox_core::{DomainEvent, handlers_in};
/// # #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, DomainEvent)]
/// # pub struct OrderCreated {}
/// mod billing {
///     use outbox_core::{HandlerError, event_handler};
///
///     #[event_handler]
///     async fn open_invoice(event: super::OrderCreated) -> Result<(), HandlerError> {
///         Ok(())
///     }
/// }
///
/// # fn main() {
/// let everything = handlers_in!(crate);
/// let only_billing = handlers_in!(crate::billing);
/// # }
/// ```
///
/// A path is `crate`, a dependency's name, or a module's path as a `use` would write it. Separate
/// several with commas. Naming a dependency here is enough to link it.
///
/// Handlers are found by the path of the module that defines them, not through an import or a
/// re-export. For a dependency that `Cargo.toml` renames, give its own name too:
/// `handlers_in!(stock = "inventory_service")`.
///
/// A path that holds no handler stops the consumer from starting.
#[macro_export]
macro_rules! handlers_in {
    ($($first:ident $(:: $rest:ident)* $(= $defined_as:literal)?),+ $(,)?) => {{
        $(
            // A crate that is never named is not linked, and its handlers vanish in silence.
            #[allow(unused_imports)]
            use $first $(:: $rest)*::{};
        )+
        $crate::__private::find_handlers(::core::module_path!(), &[$(
            [
                $($defined_as,)?
                ::core::concat!(::core::stringify!($first) $(, "::", ::core::stringify!($rest))*),
            ][0]
        ),+])
    }};
}

/// The handlers under the paths, as they were written in the module `caller`.
pub fn find_handlers(caller: &str, paths: &[&'static str]) -> Handlers {
    let mut handlers = Handlers::new();
    let mut added: Vec<&RegisteredHandler> = Vec::new();
    for path in paths {
        let mut readings = readings(caller, path).into_iter().map(|root| under(&root));
        let Some(found) = readings.find(|found| !found.is_empty()) else {
            handlers = handlers.and(Handlers::new().found_in(path));
            continue;
        };
        for handler in found {
            // Paths may overlap.
            if !added.iter().any(|other| std::ptr::eq(*other, handler)) {
                added.push(handler);
                handlers = (handler.add_to)(handlers);
            }
        }
    }
    handlers
}

fn under(root: &[&str]) -> Vec<&'static RegisteredHandler> {
    inventory::iter::<RegisteredHandler>()
        .filter(|handler| segments(handler.module).starts_with(root))
        .collect()
}
