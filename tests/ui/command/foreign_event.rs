use outbox_ui::*;

model!(pub version: i64);
type Order = Model;

#[aggregate]
impl Order {
    #[command]
    fn pay(&mut self) -> Result<(OrderPaid, Vec<StockReserved>), String> {
        Ok((OrderPaid, vec![StockReserved]))
    }
}

fn main() {}
