use outbox_ui::*;

model!(pub version: i64);
type Order = Model;

#[aggregate(version = verison)]
impl Order {}

fn main() {}
