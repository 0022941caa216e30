//! What only another run of the compiler can show. Each builds once more, so plain `cargo test`
//! leaves them out.

use std::env;
use std::path::Path;
use std::process::Command;

outbox_tests::tier_tests!(release: handlers_in_another_crate_survive_a_release_build_with_lto, each_mistake_gives_its_message_at_its_token);

const TESTS: &str = env!("CARGO_MANIFEST_DIR");

/// After changing a message, run it with `TRYBUILD=overwrite` and read the difference.
async fn each_mistake_gives_its_message_at_its_token() {
    const PACKAGE: &str = "outbox-ui";
    if env::var("CARGO_PKG_NAME").is_ok_and(|package| package == PACKAGE) {
        return trybuild::TestCases::new().compile_fail("*/*.rs");
    }
    // trybuild takes the dependencies of the package that the environment names. A child process
    // can name the small one, and so skips every driver and broker.
    let this_test = "macros::compiling::each_mistake_gives_its_message_at_its_token::release::run";
    let child = Command::new(env::current_exe().unwrap())
        .args([this_test, "--exact", "--include-ignored"])
        .env("CARGO_PKG_NAME", PACKAGE)
        .env("CARGO_MANIFEST_DIR", Path::new(TESTS).join("ui"))
        .current_dir(Path::new(TESTS).join("ui"))
        .output()
        .unwrap();
    let summary = String::from_utf8_lossy(&child.stdout);
    let report = String::from_utf8_lossy(&child.stderr);
    assert!(summary.contains("ok. 1 passed"), "{report}\n{summary}");
    assert!(
        report.contains("command/foreign_event.rs"),
        "no case ran:\n{report}"
    );
}

async fn handlers_in_another_crate_survive_a_release_build_with_lto() {
    // The link step optimizes the whole program. Optimizing each dependency first only takes time.
    let settings = [
        "profile.release.lto = 'fat'",
        "profile.release.package.'*'.opt-level = 0",
        "profile.release.package.outbox-core.opt-level = 0",
    ];
    let program = Command::new(env!("CARGO"))
        .args([
            "run",
            "--quiet",
            "--locked",
            "--release",
            "--package",
            "outbox-linked",
        ])
        .args(settings.iter().flat_map(|setting| ["--config", setting]))
        .arg("--target-dir")
        .arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("lto"))
        .current_dir(TESTS)
        .output()
        .unwrap();

    let errors = String::from_utf8_lossy(&program.stderr);
    assert!(program.status.success(), "{errors}");
    assert_eq!(
        String::from_utf8_lossy(&program.stdout),
        "charge_postage\nnotify\n"
    );
}
