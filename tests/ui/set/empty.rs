use outbox_ui::*;

#[derive(DomainEvent)]
enum OrderChange {}

fn main() {}
