use outbox_ui::*;

#[event_handler]
fn paid(_: OrderPaid) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
