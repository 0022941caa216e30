//! Scheduled events against cancellations, other writers, and relays that die.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use outbox_core::Outbox;
use outbox_runtime::{Admin, EventFilter, ScheduledFilter};
use outbox_tests::{
    Engine, Process, TestDb, engine_tests, eventually, eventually_equals, tier_tests,
};

use super::{DAY, note, relay};
use crate::relaying::Bench;
use crate::writing::Bank;
use crate::writing::models::AccountNoted;

engine_tests!(a_cancellation_that_races_with_its_time_gives_one_true_answer);
engine_tests!([Postgres, Mysql]:
    an_open_cancellation_keeps_back_only_its_event,
    writers_that_cancel_nothing_and_then_schedule_do_not_deadlock,
);
tier_tests!(faults [Postgres, Mysql]: under_kills_of_several_relays_each_event_goes_once_and_never_early);

async fn schedule(
    outbox: &Outbox,
    accounts: impl Iterator<Item = i64>,
    after: impl Fn(u64) -> u64,
) {
    let mut uow = outbox.begin().await.unwrap();
    for account in accounts {
        let delay = Duration::from_millis(after(account.unsigned_abs()));
        uow.schedule("expiry", note(account, ""), delay)
            .await
            .unwrap();
    }
    uow.commit().await.unwrap();
}

async fn gone(db: &TestDb) -> Vec<i64> {
    let ids = db
        .column::<String>("SELECT aggregate_id FROM outbox_events")
        .await;
    let mut ids = Vec::from_iter(ids.iter().map(|id| id.parse().unwrap()));
    ids.sort();
    ids
}

async fn wait_until_none_waits(db: &TestDb) {
    eventually_equals("what waits", 0, async || {
        db.count("outbox_scheduled_events").await
    })
    .await;
}

async fn a_cancellation_that_races_with_its_time_gives_one_true_answer(engine: Engine) {
    let bank = Bank::new(engine).await;
    let _relays = [relay(&bank.outbox).await, relay(&bank.outbox).await];
    let (mut too_late, mut in_time) = (BTreeSet::new(), 0);
    for round in 0.. {
        let accounts = round * 20..round * 20 + 20;
        // Some have gone when the cancellations begin, some go among them, and some much later.
        schedule(&bank.outbox, accounts.clone(), |n| (n % 20).pow(4) / 8).await;
        eventually("the first goes", async || {
            gone(&bank).await.contains(&accounts.start)
        })
        .await;
        let cancel = async |account| {
            let mut uow = bank.begin().await;
            let in_time = uow
                .unschedule::<AccountNoted>(account, "expiry")
                .await
                .unwrap();
            uow.commit().await.unwrap();
            (account, in_time)
        };
        for (account, answer) in join_all(accounts.map(cancel)).await {
            in_time += usize::from(answer);
            too_late.extend((!answer).then_some(account));
        }
        if round >= 8 && in_time > 0 {
            break;
        }
    }
    assert_eq!(bank.count("outbox_scheduled_events").await, 0);
    assert_eq!(gone(&bank).await, Vec::from_iter(too_late));
}

async fn an_open_cancellation_keeps_back_only_its_event(engine: Engine) {
    let bank = Bank::new(engine).await;
    schedule(&bank.outbox, 1..=5, |_| 0).await;
    let (mut commits, mut rolls_back) = (bank.begin().await, bank.begin().await);
    assert!(
        commits
            .unschedule::<AccountNoted>(2, "expiry")
            .await
            .unwrap()
    );
    assert!(
        rolls_back
            .unschedule::<AccountNoted>(3, "expiry")
            .await
            .unwrap()
    );

    let relay = relay(&bank.outbox).await;
    eventually_equals("the others", [1, 4, 5], async || gone(&bank).await).await;
    commits.commit().await.unwrap();
    rolls_back.rollback().await.unwrap();

    wait_until_none_waits(&bank).await;
    assert_eq!(gone(&bank).await, [1, 3, 4, 5]);
    drop(relay);
}

async fn writers_that_cancel_nothing_and_then_schedule_do_not_deadlock(engine: Engine) {
    let bank = Bank::new(engine).await;
    let mut writers = Vec::new();
    for account in 0..4 {
        let mut uow = bank.begin().await;
        assert!(
            !uow.unschedule::<AccountNoted>(account, "trial")
                .await
                .unwrap()
        );
        uow.schedule("expiry", note(account, ""), DAY)
            .await
            .unwrap();
        writers.push(uow);
    }
    for commit in join_all(writers.into_iter().map(|uow| uow.commit())).await {
        commit.unwrap();
    }
    assert_eq!(bank.count("outbox_scheduled_events").await, 4);
}

async fn under_kills_of_several_relays_each_event_goes_once_and_never_early(engine: Engine) {
    const EVENTS: i64 = 1000;
    let bench = Bench::new(engine).await;
    let admin = Admin::new(&bench.outbox);
    schedule(&bench.outbox, 0..EVENTS, |n| 500 + n * 6).await;
    let scheduled = admin
        .scheduled(&ScheduledFilter::new().limit(1000))
        .await
        .unwrap()
        .events;
    let mut due = BTreeMap::from_iter(scheduled.iter().map(|it| (it.event_id, it.due_at)));

    let start = || Process::spawn(bench.command().args(["--allow-unrouted", "#"]));
    let mut relays = [start(), start(), start()];
    for kill in 1..20 {
        let moved = async || bench.db.count("outbox_events").await >= kill as i64 * EVENTS / 20;
        eventually("more have moved", moved).await;
        relays[kill % 3].kill();
        relays[kill % 3] = start();
    }
    wait_until_none_waits(&bench.db).await;

    for event in admin
        .events(&EventFilter::new().limit(1000))
        .await
        .unwrap()
        .events
    {
        assert!(
            due.remove(&event.event_id)
                .is_some_and(|due| event.created_at >= due),
            "{event:?}"
        );
    }
    assert_eq!(
        (due.len(), bench.db.count("outbox_events").await),
        (0, EVENTS)
    );
}
