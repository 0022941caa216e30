//! The one test binary. Each module holds the tests of one subject; see `docs/testing.md`.

mod a_first_use;
mod adopting;
mod billing;
mod capturing;
mod clusters;
mod consuming;
mod contracts;
mod failing_over;
mod fault_run;
mod formats;
mod harness;
mod kafka;
mod layout;
mod macros;
mod monitoring;
mod nats;
mod operating;
mod privileges;
mod relaying;
mod scheduling;
mod shop;
mod test_kit;
mod test_kit_time;
mod writing;
