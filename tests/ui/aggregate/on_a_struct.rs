use outbox_ui::*;

#[aggregate]
struct Order;

fn main() {}
