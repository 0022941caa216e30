use outbox_ui::*;

#[derive(DomainEvent)]
enum OrderChange {
    #[event(version = 2)]
    Paid(OrderPaid),
}

fn main() {}
