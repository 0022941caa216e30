//! The list of every derived event in the program, which the linker puts together.

use super::Catalog;
use crate::EventInfo;
use crate::module_path;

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

/// The [`Catalog`] of every derived event in some crates or modules, and in those below them.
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
    ($($first:ident $(:: $rest:ident)* $(= $defined_as:literal)?),+ $(,)?) => {{
        $(
            // A crate that is never named is not linked, and its events vanish in silence.
            #[allow(unused_imports)]
            use $first $(:: $rest)*::{};
        )+
        $crate::__private::find_events(::core::module_path!(), &[$(
            [
                $($defined_as,)?
                ::core::concat!(::core::stringify!($first) $(, "::", ::core::stringify!($rest))*),
            ][0]
        ),+])
    }};
}

/// The events under the paths, as they were written in the module `caller`.
pub fn find_events(caller: &str, paths: &[&'static str]) -> Catalog {
    let (found, empty_paths) = module_path::find::<RegisteredEvent>(caller, paths, |it| it.module);
    Catalog::found(found, &empty_paths)
}
