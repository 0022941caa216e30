use outbox_core::Batch;
use outbox_ui::*;

#[event_handler(batch = 0)]
async fn none(_: Batch<OrderPaid>) -> Result<(), HandlerError> {
    Ok(())
}

#[event_handler(batch = 1001)]
async fn many(_: Batch<OrderPaid>) -> Result<(), HandlerError> {
    Ok(())
}

#[event_handler(concurrency = 0)]
async fn idle(_: OrderPaid) -> Result<(), HandlerError> {
    Ok(())
}

#[event_handler(concurrency = 99999999999999999999, transaction = "early")]
async fn busy(_: OrderPaid) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
