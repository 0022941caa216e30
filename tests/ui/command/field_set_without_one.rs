use outbox_ui::*;

model!(pub version: i64);
type Order = Model;

#[aggregate]
impl Order {}

fn renumber(order: &mut LoadedOrder) {
    order.id = 2;
}

fn main() {}
