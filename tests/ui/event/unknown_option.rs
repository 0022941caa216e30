use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(agregate = "Order")]
struct OrderItemAdded;

fn main() {}
