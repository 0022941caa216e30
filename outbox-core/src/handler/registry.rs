//! The list of every `#[event_handler]` in the program, which the linker puts together.

use super::Handlers;
use crate::module_path;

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
    ($($paths:tt)+) => { $crate::__private::find_in!(find_handlers: $($paths)+) };
}

/// The handlers under the paths, as they were written in the module `caller`.
pub fn find_handlers(caller: &str, paths: &[&'static str]) -> Handlers {
    let (found, empty_paths) =
        module_path::find::<RegisteredHandler>(caller, paths, |it| it.module);
    let none = Handlers::missing_in(empty_paths);
    found.iter().fold(none, |all, next| (next.add_to)(all))
}
