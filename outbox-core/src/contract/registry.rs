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
