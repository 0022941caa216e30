use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(name = "")]
struct OrderCreated;

fn main() {}
