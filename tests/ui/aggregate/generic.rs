use outbox_ui::*;

struct Order<T>(T);

#[aggregate]
impl<T> Order<T> {}

fn main() {}
