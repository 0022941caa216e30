use outbox_ui::*;

struct Depot;

#[event_handler]
async fn paid(_: OrderPaid, _: State<Depot>) -> Result<(), HandlerError> {
    Ok(())
}

fn main() {}
