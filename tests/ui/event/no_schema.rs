use outbox_ui::*;

#[derive(Serialize, Deserialize, DomainEvent)]
struct OrderCreated;

fn main() {}
