use outbox_ui::*;

#[event_handler(batch = 10)]
async fn paid(_: OrderPaid) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
