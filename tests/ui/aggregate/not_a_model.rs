use outbox_ui::*;

#[derive(Clone)]
struct Order;

#[aggregate]
impl Order {}

fn main() {}
