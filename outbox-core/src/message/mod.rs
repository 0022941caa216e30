//! What travels with a payload: its metadata, its key, and their form as a message's headers.

mod envelope;
#[doc(hidden)]
mod key;
mod metadata;
mod route;
pub(crate) mod trace;

pub use envelope::Envelope;
pub use key::Key;
pub use metadata::Metadata;
pub use route::Route;
pub use trace::continue_trace;
