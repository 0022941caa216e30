//! Prints the public items in a file of rustdoc's JSON, one on a line. See `check` in this folder.

use anyhow::Context;

const NOISE: [&str; 8] = [
    // Of the traits that the compiler implements, users rest on `Send` and `Sync`.
    "Freeze for",
    "Unpin for",
    "UnwindSafe for",
    "StructuralPartialEq for",
    // Hidden items, which show through their impls for public types.
    "::envelope::Envelope",
    "::handler::derived::",
    "::IS_UNIT_OF_WORK",
    "::need(",
];

fn main() -> anyhow::Result<()> {
    let file = std::env::args_os().nth(1).context("name the file")?;
    let builder = public_api::Builder::from_rustdoc_json(file).omit_blanket_impls(true);
    for item in builder.build()?.items() {
        let line = item.to_string();
        if !NOISE.iter().any(|noise| line.contains(noise)) {
            println!("{line}");
        }
    }
    Ok(())
}
