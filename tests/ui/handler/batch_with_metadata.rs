use outbox_core::Batch;
use outbox_ui::*;

#[event_handler(batch = 10)]
async fn paid(_: Batch<OrderPaid>, _: &Metadata) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
