use outbox_ui::*;

#[event_handler]
async unsafe fn paid(_: OrderPaid) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
