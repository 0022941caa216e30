use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "Order")]
struct Old;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(version = 2, upgrades = Old)]
struct OrderCreated;

impl From<Old> for OrderCreated {
    fn from(_: Old) -> Self {
        Self
    }
}

fn main() {}
