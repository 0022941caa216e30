use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "Order ")]
struct OrderCreated;

fn main() {}
