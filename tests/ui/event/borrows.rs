use outbox_ui::*;

#[derive(DomainEvent)]
struct OrderCreated<'a>(&'a str);

fn main() {}
