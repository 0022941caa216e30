use outbox_ui::*;

#[derive(DomainEvent)]
enum OrderChange {
    Paid(OrderPaid),
    Note(String),
}

fn main() {}
