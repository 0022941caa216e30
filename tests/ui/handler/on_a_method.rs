use outbox_ui::*;

struct Billing;

impl Billing {
    #[event_handler]
    async fn paid(&self, _: OrderPaid) -> Result<(), HandlerError> {
        Ok(())
    }
}

fn main() {}
