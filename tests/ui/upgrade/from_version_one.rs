use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(name = "OrderCreated")]
struct Old;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(upgrades = Old)]
struct OrderCreated;

impl From<Old> for OrderCreated {
    fn from(_: Old) -> Self {
        Self
    }
}

fn main() {}
