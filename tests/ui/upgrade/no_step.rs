use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(name = "OrderCreated")]
struct Old;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(version = 2, upgrades = Old)]
struct OrderCreated;

fn main() {}
