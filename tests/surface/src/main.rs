//! Prints the public items in a file of rustdoc's JSON, one on a line. See `check` in this folder.

use anyhow::Context;

/// Of the traits that the compiler implements, users rest on `Send` and `Sync`.
const NOISE: [&str; 4] = [
    "Freeze for",
    "Unpin for",
    "UnwindSafe for",
    "StructuralPartialEq for",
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
