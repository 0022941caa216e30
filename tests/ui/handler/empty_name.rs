use outbox_ui::*;

#[event_handler(name = "")]
async fn paid(_: OrderPaid) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
