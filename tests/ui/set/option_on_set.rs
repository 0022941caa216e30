use outbox_ui::*;

#[derive(DomainEvent)]
#[event(aggregate = "Order")]
enum OrderChange {
    Paid(OrderPaid),
}

fn main() {}
