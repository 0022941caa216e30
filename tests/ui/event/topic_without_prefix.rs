use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(topic = "orders.created")]
struct OrderCreated;

fn main() {}
