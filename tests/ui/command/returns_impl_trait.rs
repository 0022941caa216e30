use outbox_ui::*;

model!(pub version: i64);
type Order = Model;

#[aggregate]
impl Order {
    #[command]
    fn pay(&mut self) -> impl DomainEvent {
        OrderPaid
    }
}

fn main() {}
