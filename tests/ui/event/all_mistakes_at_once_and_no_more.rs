use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(topic = "item added", version = 0)]
struct OrderItemAdded {
    #[event(id)]
    id: u64,
}

model!(pub version: i64);
type Order = Model;

#[aggregate]
impl Order {
    #[command]
    fn add(&mut self) -> OrderItemAdded {
        OrderItemAdded { id: 1 }
    }
}

#[event_handler]
async fn added(event: OrderItemAdded, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
    uow.emit(event)?;
    Ok(())
}

fn main() {}
