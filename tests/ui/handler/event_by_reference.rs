use outbox_ui::*;

#[event_handler]
async fn paid(_: &OrderPaid) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
