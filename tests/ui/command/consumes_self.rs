use outbox_ui::*;

model!(pub version: i64);
type Order = Model;

#[aggregate]
impl Order {
    #[command]
    fn pay(self) -> OrderPaid {
        OrderPaid
    }
}

fn main() {}
