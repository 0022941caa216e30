use outbox_ui::*;

model!(pub version: i64);
type Order = Model;

#[aggregate]
impl Order {
    #[command]
    const LIMIT: i64 = 9;
}

fn main() {}
