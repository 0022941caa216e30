use outbox_ui::*;

fn handlers() -> outbox_core::Handlers {
    handlers_in!(crate::billing)
}

fn main() {}
