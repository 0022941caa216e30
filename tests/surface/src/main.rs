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
            println!("{}", without_private_modules(&line));
        }
    }
    Ok(())
}

/// Another crate's items are named by where they are defined, which users cannot write.
fn without_private_modules(line: &str) -> String {
    let mut pieces = line.split("outbox_core::");
    let mut public = pieces.next().unwrap_or_default().to_owned();
    for mut piece in pieces {
        while let Some((module, rest)) = piece.split_once("::")
            && module.chars().all(|c| c.is_ascii_lowercase() || c == '_')
            && !["contract", "testing"].contains(&module)
        {
            piece = rest;
        }
        public = public + "outbox_core::" + piece;
    }
    public
}
