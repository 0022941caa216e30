//! Writes one JSON Schema per event and version, such as `order.created.v2.json`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Cargo also runs it again when the crate of events changes.
    println!("cargo::rerun-if-changed=build.rs");
    outbox_core::events_in!(shop_events).write_to(std::env::var("OUT_DIR")?)?;
    Ok(())
}
