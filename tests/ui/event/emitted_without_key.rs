use outbox_ui::*;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct OrderCreated;

fn emit(uow: &mut UnitOfWork) {
    let _ = uow.emit(OrderCreated);
}

fn main() {}
