//! Using the crates from outside the checkout, as `README.md` and `docs/install.md` say: from a git
//! URL, and from the output of `cargo package`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use outbox_tests::{Engine, Process, TestDb, TestRabbit, eventually};
use tokio::sync::{Mutex, MutexGuard};

use crate::relaying::Bench;

outbox_tests::tier_tests!(release: the_program_installs_and_the_readme_runs_from_git_and_from_packages);

const README: &str = include_str!("../../../README.md");
const INSTALL: &str = include_str!("../../../docs/install.md");

async fn the_program_installs_and_the_readme_runs_from_git_and_from_packages() {
    let place = Place::new().await;
    for source in [place.git(), place.packages()] {
        it_installs_and_relays(&place, &source).await;
        the_readme_runs(&place, &source).await;
    }
}

/// The first block of this language that holds this text.
fn block(page: &'static str, language: &str, holding: &str) -> &'static str {
    let blocks = page.split("```").filter_map(|part| part.split_once('\n'));
    let mut blocks = blocks.filter(|(info, body)| *info == language && body.contains(holding));
    blocks.next().expect(holding).1
}

pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where the crates come from.
pub(crate) struct Source {
    /// A script that installs the program.
    install: String,
    /// What a manifest says in place of the README's path to a crate.
    pub dependency: String,
    patch: String,
}

/// A folder outside the checkout. There is one at a time, because they share a repository and a build cache.
pub(crate) struct Place {
    folder: tempfile::TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Place {
    pub async fn new() -> Self {
        static TURN: Mutex<()> = Mutex::const_new(());
        Self {
            _turn: TURN.lock().await,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Builds are unoptimized, and share a cache that outlives the test.
    fn cache() -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("outside")
    }

    pub fn command(&self, folder: &Path, script: &str) -> Command {
        let mut command = Command::new("bash");
        command
            .args(["-euc", script])
            .current_dir(folder)
            .env("CARGO_TARGET_DIR", Self::cache())
            .env("CARGO_INSTALL_ROOT", self.path("installed"))
            .env("CARGO_PROFILE_DEV_DEBUG", "false");
        command
    }

    fn shell(&self, folder: &Path, script: &str) -> String {
        let output = self.command(folder, script).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}\n{errors}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// Commits the checkout as it is now. The same files give the same URL and commit, which cargo keeps.
    pub fn git(&self) -> Source {
        let repository = Self::cache().join("outbox.git");
        let url = format!("file://{}", repository.display());
        self.shell(
            root(),
            &format!(
                "export GIT_DIR='{}' GIT_CONFIG_GLOBAL=/dev/null GIT_{{AUTHOR,COMMITTER}}_DATE='2020-01-01T00:00Z'
                 rm -rf \"$GIT_DIR\" && mkdir -p \"$GIT_DIR\" && git init -q --bare
                 git --work-tree=. add --all
                 git --work-tree=. -c user.name=test -c user.email=test@localhost commit -qm test",
                repository.display()
            ),
        );
        Source {
            install: block(INSTALL, "sh", "--git").replace("URL", &format!("'{url}'")),
            dependency: format!("git = {url:?}"),
            patch: String::new(),
        }
    }

    fn packages(&self) -> Source {
        let (copy, crates) = (self.path("outbox"), self.path("crates"));
        let repository = Self::cache().join("outbox.git");
        self.shell(
            self.folder.path(),
            &format!("git clone -q '{}' outbox", repository.display()),
        );
        let package =
            block(INSTALL, "sh", "cargo package").replace("target/", "\"$CARGO_TARGET_DIR\"/");
        self.shell(&copy, &package);
        fs::remove_dir_all(copy).unwrap();
        let manifest = block(INSTALL, "toml", "[patch.crates-io]");
        Source {
            install: block(INSTALL, "sh", "--config").into(),
            dependency: format!("version = \"={}\"", env!("CARGO_PKG_VERSION")),
            patch: manifest[manifest.find("[patch").unwrap()..]
                .replace("../crates", crates.to_str().unwrap()),
        }
    }
}

async fn it_installs_and_relays(place: &Place, source: &Source) {
    let install = source
        .install
        .replace("cargo install", "cargo install --debug --force");
    place.shell(place.folder.path(), &install);
    let (db, rabbit) = (TestDb::new(Engine::Postgres).await, TestRabbit::new().await);
    let outbox = |word| {
        let mut command = Command::new(place.path("installed/bin/outbox"));
        command
            .arg(word)
            .env("DATABASE_URL", db.url())
            .env("BROKER_URL", rabbit.url());
        Process::spawn(&mut command)
    };

    assert!(outbox("migrate").wait().await.success());
    let _relay = outbox("relay");

    let bench = Bench::on(db, rabbit).await;
    bench.write(3, 1..=5).await;
    assert_eq!(bench.all_arrive(3, 5).await, 0);
}

/// Beside the README's crate, the workspace has the service of `tests/outside`, with a build script.
async fn the_readme_runs(place: &Place, source: &Source) {
    let app = place.path("app");
    let copy = "rm -rf app && cp -r \"$0\"/tests/outside app && cp \"$0\"/Cargo.lock app && mkdir -p app/readme/src";
    place.shell(
        place.folder.path(),
        &copy.replace("$0", root().to_str().unwrap()),
    );
    let package = "[package]\nname = \"readme\"\nedition = \"2024\"\n";
    fs::write(
        app.join("readme/Cargo.toml"),
        package.to_owned() + block(README, "toml", "outbox-core"),
    )
    .unwrap();
    fs::write(
        app.join("readme/src/main.rs"),
        block(README, "rust", "fn main"),
    )
    .unwrap();
    for manifest in ["Cargo.toml", "events/Cargo.toml", "readme/Cargo.toml"] {
        let mut text = fs::read_to_string(app.join(manifest)).unwrap();
        for name in ["outbox-core", "outbox-runtime"] {
            for folder in ["../../..", "../..", "../outbox"] {
                text = text.replace(&format!("path = \"{folder}/{name}\""), &source.dependency);
            }
        }
        if manifest == "Cargo.toml" {
            text =
                text.replace("[workspace]", "[workspace]\nmembers = [\"readme\"]") + &source.patch;
        }
        fs::write(app.join(manifest), text).unwrap();
    }

    place.shell(&app, "cargo build --workspace");

    let lock = fs::read_to_string(app.join("Cargo.lock")).unwrap();
    let ours = Vec::from_iter(
        lock.split("[[package]]")
            .filter(|it| it.contains("name = \"outbox-")),
    );
    assert_eq!(ours.len(), 3);
    assert!(
        ours.iter().all(|package| !package.contains("registry+")),
        "{ours:?}"
    );

    let said = place.shell(
        &app,
        "DATABASE_URL='sqlite://outside.db?mode=rwc' \"$CARGO_TARGET_DIR\"/debug/outside",
    );
    assert!(
        said.starts_with("OrderCreated: 0 of 900 due\n") && said.contains("\"sku\""),
        "{said}"
    );

    let mut readme =
        Process::spawn(Command::new(Place::cache().join("debug/readme")).current_dir(&app));
    readme.wait_for_line("counting an order of 900 cents").await;
    let db = outbox_tests::connect(&format!("sqlite://{}/orders.db", app.display()), 1).await;
    let counted = sea_orm::Statement::from_string(
        sea_orm::DbBackend::Sqlite,
        "SELECT 1 FROM totals WHERE orders = 1",
    );
    eventually("the order is counted", async || {
        let row = sea_orm::ConnectionTrait::query_one_raw(&db, counted.clone());
        row.await.unwrap().is_some()
    })
    .await;
    readme.interrupt();
    assert!(readme.wait().await.success());
}
