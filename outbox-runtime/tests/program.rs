//! The program starts. With this test, `cargo test` also builds it for the suite in `tests/`.

use std::process::Command;

#[test]
fn it_prints_its_version() {
    let program = env!("CARGO_BIN_EXE_outbox");
    let output = Command::new(program).arg("--version").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert_eq!(
        printed.trim(),
        concat!("outbox ", env!("CARGO_PKG_VERSION"))
    );
}
