//! The list of every derived event in the program, which the linker puts together.

use crate::EventInfo;

/// A derived event, and the module that it is defined in.
#[derive(Debug)]
pub struct RegisteredEvent {
    /// The value of `module_path!()` there.
    pub module: &'static str,
    /// The event.
    pub info: EventInfo,
}

inventory::collect!(RegisteredEvent);

/// Lets `events_in!` find an event type.
#[doc(hidden)]
#[macro_export]
macro_rules! __register_event {
    ($event:ty) => {
        $crate::__private::inventory::submit! {
            $crate::__private::RegisteredEvent {
                module: ::core::module_path!(),
                info: $crate::EventInfo::of::<$event>(),
            }
        }
    };
}

/// The [`Catalog`](crate::contract::Catalog) of every derived event in some crates or modules, and in those below them.
///
/// ```no_run
/// # mod shop_events {}
/// // build.rs, with `shop_events` as a build-dependency
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
///     outbox_core::events_in!(shop_events).write_to(std::env::var("OUT_DIR")?)?;
///     Ok(())
/// }
/// ```
///
/// A path is `crate`, a dependency's name, or a module's path as a `use` would write it. Separate
/// several with commas. Naming a dependency here is enough to link it.
///
/// Events are found by the path of the module that defines them, not through an import or a
/// re-export. For a dependency that `Cargo.toml` renames, give its own name too:
/// `events_in!(events = "shop_events")`.
///
/// A path that holds no event is an error when the catalog is used.
#[macro_export]
macro_rules! events_in {
    ($($paths:tt)+) => { $crate::__private::find_in!(find_events: $($paths)+) };
}
