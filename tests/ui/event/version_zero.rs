use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(version = 0)]
struct OrderCreated;

fn main() {}
