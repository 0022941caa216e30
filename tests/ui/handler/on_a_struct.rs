use outbox_ui::*;

#[event_handler]
struct Paid;

fn main() {}
