use outbox_ui::*;

#[event_handler]
async fn paid(_: String) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
