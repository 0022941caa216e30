use outbox_ui::*;

model!(pub version: i64);
type Order = Model;

#[aggregate]
impl Order {
    #[command]
    fn pay(&mut self) -> Result<i64, String> {
        Ok(self.id)
    }
}

fn main() {}
