use outbox_ui::*;

#[event_handler]
async fn paid(_: OrderPaid) -> Result<StockReserved, HandlerError> {
    Ok(StockReserved)
}

fn main() {}
