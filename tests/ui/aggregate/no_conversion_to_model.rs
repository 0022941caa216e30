use outbox_ui::*;

#[derive(Clone)]
struct Order;

impl From<orders::Model> for Order {
    fn from(_: orders::Model) -> Self {
        Self
    }
}

#[aggregate(model = orders::Model)]
impl Order {}

fn main() {}
