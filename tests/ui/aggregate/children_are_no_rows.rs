use outbox_ui::*;

model!(pub version: i64, #[sea_orm(ignore)] pub lines: Vec<orders::Model>);
type Order = Model;

#[aggregate(children = lines)]
impl Order {}

fn main() {}
