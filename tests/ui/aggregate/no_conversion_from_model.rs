use outbox_ui::*;

#[derive(Clone)]
struct Order;

impl From<&Order> for orders::Model {
    fn from(_: &Order) -> Self {
        Self { id: 1, version: 0 }
    }
}

#[aggregate(model = orders::Model)]
impl Order {}

fn main() {}
