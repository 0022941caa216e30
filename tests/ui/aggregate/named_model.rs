use outbox_ui::*;

model!(pub version: i64);

#[aggregate]
impl Model {
    #[command]
    fn pay(&mut self) -> OrderPaid {
        OrderPaid
    }
}

fn main() {}
