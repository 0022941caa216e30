use outbox_ui::*;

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
