use outbox_ui::*;

struct Order;

#[aggregate]
impl Default for Order {
    fn default() -> Self {
        Self
    }
}

fn main() {}
