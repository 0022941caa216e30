use outbox_ui::*;

#[event_handler]
async fn paid() -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
