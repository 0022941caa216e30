use outbox_ui::*;

model!(pub version: i64);
type Order = Model;

#[aggregate]
impl Order {
    #[command]
    fn place() -> Self {
        Self { id: 1, version: 0 }
    }
}

fn main() {}
