use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(topic = "order.")]
struct OrderCreated;

fn main() {}
