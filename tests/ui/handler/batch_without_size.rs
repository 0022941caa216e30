use outbox_core::Batch;
use outbox_ui::*;

#[event_handler]
async fn paid(_: Batch<OrderPaid>) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
