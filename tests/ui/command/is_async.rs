use outbox_ui::*;

model!(pub version: i64);
type Order = Model;

#[aggregate]
impl Order {
    #[command]
    async fn pay(&mut self) -> OrderPaid {
        OrderPaid
    }
}

async fn pay(order: &mut LoadedOrder) {
    order.pay().await;
}

fn main() {}
