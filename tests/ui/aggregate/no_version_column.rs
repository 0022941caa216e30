use outbox_ui::*;

model!();
type Order = Model;

#[aggregate]
impl Order {}

fn main() {}
