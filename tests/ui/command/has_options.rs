use outbox_ui::*;

model!(pub version: i64);
type Order = Model;

#[aggregate]
impl Order {
    #[command(name = "pay")]
    fn pay(&mut self) -> OrderPaid {
        OrderPaid
    }
}

fn main() {}
