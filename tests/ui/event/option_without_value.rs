use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate)]
struct OrderCreated;

fn main() {}
