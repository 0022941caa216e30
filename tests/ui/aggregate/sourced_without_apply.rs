use outbox_ui::*;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Order;

#[aggregate(events = StockReserved)]
impl Order {}

fn main() {}
