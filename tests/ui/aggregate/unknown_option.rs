use outbox_ui::*;

model!(pub version: i64);
type Order = Model;

#[aggregate(table = "orders")]
impl Order {}

fn main() {}
