//! Follows `docs/tutorial.md` as a reader would, with the files and commands of the page itself.
//!
//! - A `rust` or `toml` block is a file, which its first line names.
//! - A `console` block has commands, after `$ `, and their output.
//! - A `text` block has the next lines that the running service prints.
//! - A `sh` block installs the program, which `installing.rs` tests. Here it is the workspace's own.

use std::fs;
use std::path::{Path, PathBuf};

use outbox_tests::{Process, eventually_equals, program};

use super::installing::{Place, root};

outbox_tests::tier_tests!(release: the_tutorial_gives_the_output_that_it_shows);

const PAGE: &str = include_str!("../../../docs/tutorial.md");

/// The workspace of `installing.rs` builds this crate for a build script, which changes its features
/// under SeaORM's macros. With the same features here, both tests share every dependency's build.
const SAME_FEATURES: &str = "[build-dependencies]\nthiserror = \"2\"\n";

/// Variables that would change what the commands print.
const UNSET: &str = "DATABASE_URL BROKER_URL RUST_BACKTRACE RUST_LIB_BACKTRACE";

async fn the_tutorial_gives_the_output_that_it_shows() {
    let place = Place::new().await;
    let dependency = place.git().dependency;
    let mut reader = Reader::new(&place);

    for block in PAGE.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("rust", code) => reader.save(code),
            ("toml", manifest) => {
                let mut manifest = manifest.to_owned() + SAME_FEATURES;
                for name in ["outbox-core", "outbox-runtime"] {
                    let path = format!("path = \"../outbox/{name}\"");
                    manifest = manifest.replace(&path, &dependency);
                }
                reader.save(&manifest);
                fs::copy(root().join("Cargo.lock"), reader.folder.join("Cargo.lock")).unwrap();
            }
            ("console", session) => {
                for step in format!("\n{session}").split("\n$ ").skip(1) {
                    let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                    reader.run(command, shown).await;
                }
            }
            ("text", shown) => reader.watch_the_service(shown).await,
            ("sh", _) => {}
            (language, _) => panic!("the tutorial has a block of {language:?}"),
        }
    }

    let mut service = reader.service.expect("the tutorial starts the service");
    service.interrupt();
    assert!(service.wait().await.success());
    assert_eq!(service.lines(), reader.service_lines);
}

/// The reader's two terminals.
struct Reader<'a> {
    place: &'a Place,
    folder: PathBuf,
    /// What the reader has exported so far, as a script.
    exports: String,
    service: Option<Process>,
    /// What the page has shown of the service's output so far.
    service_lines: Vec<String>,
}

impl<'a> Reader<'a> {
    fn new(place: &'a Place) -> Self {
        let outbox = program("outbox");
        let programs = Path::new(outbox.get_program()).parent().unwrap().display();
        Self {
            place,
            folder: place.path(""),
            exports: format!("export PATH='{programs}':\"$PATH\"; unset {UNSET}\n"),
            service: None,
            service_lines: Vec::new(),
        }
    }

    fn save(&self, text: &str) {
        let name = text.split_whitespace().nth(1).unwrap();
        fs::write(self.folder.join(name), text).unwrap();
    }

    async fn run(&mut self, command: &str, shown: &str) {
        let script = format!("{}exec {command} 2>&1", self.exports);
        let mut shell = self.place.command(&self.folder, &script);
        let mut output = || {
            let output = shell.output().unwrap();
            let printed = String::from_utf8_lossy(&output.stdout);
            let fails = shown.starts_with("Error");
            assert_eq!(output.status.success(), !fails, "{command}\n{printed}");
            comparable(&printed)
        };
        match Vec::from_iter(command.split_whitespace())[..] {
            ["cd", folder] => self.folder.push(folder),
            ["export", _] => self.exports += &format!("{command}\n"),
            [.., "serve"] => {
                self.service = Some(Process::spawn(&mut shell));
                self.watch_the_service(shown).await;
            }
            // These only read, so they can be repeated until the service has caught up.
            ["outbox", "events" | "held", ..] => {
                eventually_equals(command, comparable(shown), async || output()).await;
            }
            _ => assert_eq!(output(), comparable(shown), "{command}"),
        }
    }

    async fn watch_the_service(&mut self, shown: &str) {
        let service = self.service.as_mut().expect("the service runs");
        for line in shown.lines() {
            service.wait_for_line(line).await;
            self.service_lines.push(line.into());
        }
    }
}

/// The words of each line, without the ids and times that differ from run to run.
fn comparable(output: &str) -> Vec<String> {
    let masked = |word| match word {
        _ if uuid::Uuid::try_parse(word).is_ok() => "<id>",
        _ if chrono::DateTime::parse_from_rfc3339(word).is_ok() => "<time>",
        _ => word,
    };
    let lines = output.trim().lines();
    Vec::from_iter(lines.map(|line| Vec::from_iter(line.split_whitespace().map(masked)).join(" ")))
}
