use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(version = 2)]
#[event(version = 3)]
struct OrderCreated;

fn main() {}
