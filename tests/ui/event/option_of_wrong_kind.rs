use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = Order)]
struct Added;

fn main() {}
