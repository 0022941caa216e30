use outbox_ui::*;

#[event_handler]
async fn paid(_: OrderPaid, _: &mut UnitOfWork, _: &UnitOfWork) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
