use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct OrderCreated {
    #[event]
    id: u64,
}

fn main() {}
