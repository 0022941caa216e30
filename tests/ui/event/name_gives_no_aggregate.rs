use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct OrderItemAdded;

fn main() {}
