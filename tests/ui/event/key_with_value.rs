use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct OrderCreated {
    #[event(key = true)]
    id: u64,
}

fn main() {}
