use outbox_ui::*;

#[event_handler]
async fn paid<E: DomainEvent>(_: E) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
