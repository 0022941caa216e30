use outbox_ui::*;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Order;

#[aggregate(events = OrderPaid, version = revision)]
impl Order {
    #[command]
    fn pay(&mut self) -> OrderPaid {
        OrderPaid
    }

    #[apply]
    fn apply(&mut self, _event: &OrderPaid) -> Result<(), String> {
        Ok(())
    }
}

fn main() {}
