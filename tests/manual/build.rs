//! Makes a documentation test of each Rust snippet in the README and the manual.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, error, fs};

fn main() -> Result<(), Box<dyn error::Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let mut pages = vec![root.join("README.md")];
    println!("cargo::rerun-if-changed=../../README.md\ncargo::rerun-if-changed=../../docs");
    for entry in fs::read_dir(root.join("docs"))? {
        pages.push(entry?.path());
    }
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    // Its snippets are the files of one crate, which `tests/suite/a_first_use/tutorial.rs` builds and runs.
    pages.retain(|page| !page.ends_with("tutorial.md"));

    let mut modules = String::new();
    for page in pages {
        let name = page.file_stem().ok_or("no name")?.to_string_lossy();
        let name = name.to_lowercase().replace('-', "_");
        let text = fs::read_to_string(&page)?;
        let mut lines = text.lines().zip(1..);
        while let Some((_, number)) = lines.find(|(line, _)| line.trim().starts_with("```rust")) {
            let body = lines.by_ref().map(|(line, _)| line);
            let body = Vec::from_iter(body.take_while(|line| line.trim() != "```")).join("\n");
            let test = format!("```no_run\n{}\n```", in_context(&body));
            writeln!(modules, "#[doc = {test:?}]\nmod {name}_line_{number} {{}}")?;
        }
    }
    Ok(fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("snippets.rs"),
        modules,
    )?)
}

/// The README's program stands alone. Any other snippet gets the names and values of `src/lib.rs`.
fn in_context(snippet: &str) -> String {
    if snippet.contains("#[tokio::main]") {
        return snippet.into();
    }
    format!(
        "mod snippet {{
use outbox_manual::*;
models!();
async fn run(given: Given) -> Result<(), Box<dyn std::error::Error>> {{
let Given {{ db, outbox, broker, relay, group, mut uow, id, receipt, tag, mut options, token }} = given;
{{
{snippet}
}}
Ok(())
}}
}}
fn main() {{}}"
    )
}
