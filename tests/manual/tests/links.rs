//! Every relative link in the manual leads to a file, and to a heading if it names one.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn entries(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(root().join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().path())
}

fn is_page(path: &Path) -> bool {
    path.is_file() && path.extension().is_some_and(|it| it == "md")
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

fn links(text: &str) -> impl Iterator<Item = &str> {
    let rests = text.split("](").skip(1);
    rests.filter_map(|rest| rest.split(')').next())
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    let is_kept = |it: &char| it.is_alphanumeric() || matches!(it, '-' | '_');
    words.replace(' ', "-").chars().filter(is_kept).collect()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.to_owned(),
        file => page.parent().unwrap().join(file),
    };
    let is_wanted = |line: &str| line.starts_with('#') && anchor(line) == wanted;
    target.exists() && (wanted.is_empty() || prose(&target).lines().any(is_wanted))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let examples = entries("examples").map(|example| example.join("README.md"));
    let pages = entries("").chain(entries("docs")).chain(examples);
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages.filter(|page| is_page(page)) {
        for link in links(&prose(&page)).filter(|link| !link.contains("://")) {
            checked += 1;
            if !leads_somewhere(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(checked > 0 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let readme = prose(&root().join("README.md"));
    let linked = Vec::from_iter(links(&readme).map(|link| root().join(link)));
    let pages = entries("docs").filter(|page| is_page(page));
    let left_out = Vec::from_iter(pages.filter(|page| !linked.contains(page)));
    assert!(left_out.is_empty(), "{left_out:#?}");
}
