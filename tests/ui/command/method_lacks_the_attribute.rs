use outbox_ui::*;

model!(pub version: i64);
type Order = Model;

#[aggregate]
impl Order {
    fn pay(&mut self, _cents: i64) -> Result<OrderPaid, String> {
        Ok(OrderPaid)
    }

    fn ids(&mut self) -> impl Iterator<Item = &mut i64> {
        std::iter::once(&mut self.id)
    }
}

fn pay(order: &mut LoadedOrder) -> Result<OrderPaid, String> {
    order.pay(900)
}

fn main() {}
