use outbox_ui::*;

#[event_handler]
async fn paid(#[cfg(all())] _: OrderPaid) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
