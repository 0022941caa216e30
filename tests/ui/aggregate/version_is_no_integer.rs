use outbox_ui::*;

model!(pub version: Option<i64>);
type Order = Model;

#[aggregate]
impl Order {}

fn main() {}
