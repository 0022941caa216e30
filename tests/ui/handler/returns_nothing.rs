use outbox_ui::*;

#[event_handler]
async fn paid(_: OrderPaid) {
    println!("paid");
}

fn main() {}
