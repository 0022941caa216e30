//! The one test binary. Each module holds the tests of one subject; see `docs/testing.md`.

mod capturing;
mod consuming;
mod contracts;
mod fault_run;
mod harness;
mod kafka;
mod macros;
mod monitoring;
mod operating;
mod relaying;
mod shop;
mod test_kit;
mod writing;
