use outbox_ui::*;

#[event_handler]
async fn paid(_: OrderPaid) -> Result<(), HandlerError> {
    let shared = std::rc::Rc::new(1);
    std::future::ready(()).await;
    drop(shared);
    Ok(())
}

fn main() {}
