use outbox_ui::*;

#[event_handler]
async fn paid(_: OrderPaid, _: &Metadata, _: String) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
