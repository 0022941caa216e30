use outbox_core::events_in;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    events_in!(shop_events).write_to(std::env::var("OUT_DIR")?)?;
    Ok(())
}
