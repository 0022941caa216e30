use outbox_ui::*;

model!(pub version: i64);
type Order = Model;

#[aggregate(name = "Order²")]
impl Order {}

fn main() {}
