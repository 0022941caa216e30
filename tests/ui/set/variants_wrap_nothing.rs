use outbox_ui::*;

#[derive(DomainEvent)]
enum OrderChange {
    Paid(OrderPaid),
    Cancelled,
    Shipped { carrier: String },
}

fn main() {}
