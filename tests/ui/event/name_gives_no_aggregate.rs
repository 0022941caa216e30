use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct OrderItemAdded;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct OrderPaidV1;

fn main() {}
