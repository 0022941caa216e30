use outbox_ui::*;

#[event_handler(group = "billing")]
fn paid(_: OrderPaid, _: Metadata) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
