//! A writer that is killed. The writer is this test binary, started again with two variables.

use std::env;
use std::process::Command;

use outbox_tests::{Engine, Process, engine_tests};

use super::models::Account;
use super::{Bank, deposit, open};

const URL: &str = "OUTBOX_TEST_WRITER_URL";
const STOP: &str = "OUTBOX_TEST_WRITER_STOPS";

engine_tests!(a_killed_writer_leaves_both_state_and_events_or_neither);

async fn a_killed_writer_leaves_both_state_and_events_or_neither(engine: Engine) {
    if let (Ok(url), Ok(stop)) = (env::var(URL), env::var(STOP)) {
        return write_until_killed(&url, &stop).await;
    }
    let bank = Bank::new(engine).await;

    kill_writer(&bank, "before the commit").await;
    bank.assert_untouched().await;

    kill_writer(&bank, "after the commit").await;
    assert_eq!(bank.state().await, (1, 2));
    assert_eq!(bank.events().await, ["1@2 1"]);

    for _ in 0..3 {
        kill_writer(&bank, "anywhere").await;
    }
    // The lock waits for a commit that the server still had in hand.
    let uow = bank.begin().await;
    let balance = uow.load_for_update::<Account>(1).await.unwrap().balance;
    assert!(balance > 15);
    let expected = (1..=balance).map(|balance| format!("1@{} {balance}", balance + 1));
    assert_eq!(bank.events().await, Vec::from_iter(expected));
}

async fn kill_writer(bank: &Bank, stop: &str) {
    let this_test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([&this_test, "--exact", "--include-ignored", "--nocapture"]);
    let mut writer = Process::spawn(command.env(URL, bank.url()).env(STOP, stop));
    writer.wait_for_line("ready to be killed").await;
    writer.kill();
}

async fn write_until_killed(url: &str, stop: &str) {
    let stop_at = async |place| {
        if stop == place {
            println!("ready to be killed");
            std::future::pending::<()>().await;
        }
    };
    let outbox = open(url, 1).await;
    for commits in 1.. {
        let mut uow = outbox.begin().await.unwrap();
        uow.load_for_update::<Account>(1).await.unwrap();
        deposit(&mut uow, 1).await;
        stop_at("before the commit").await;
        uow.commit().await.unwrap();
        stop_at("after the commit").await;
        if commits == 5 {
            println!("ready to be killed");
        }
    }
}
