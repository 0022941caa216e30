use outbox_ui::*;

#[derive(DomainEvent)]
union OrderCreated {
    id: u64,
}

fn main() {}
