//! What the test kit says when an assertion fails. The shop's tests show it passing.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::FutureExt;
use outbox_core::testing::{TestOutbox, given};
use outbox_core::{DomainEvent, HandlerError, State, UnitOfWork, event_handler, handlers_in};
use outbox_tests::local_tests;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

local_tests!(
    a_failed_assertion_lists_what_was_found,
    a_handler_that_fails_or_never_rests_is_named,
    twice_runs_a_handler_twice_and_commits_once
);

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct BallHit {
    #[event(key)]
    left: i32,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct BallLost;

#[event_handler]
async fn hit_back(
    ball: BallHit,
    uow: &mut UnitOfWork,
    State(calls): State<Arc<AtomicU32>>,
) -> Result<(), HandlerError> {
    calls.fetch_add(1, Ordering::Relaxed);
    match ball.left {
        0 => Ok(()),
        13 => Err("unlucky".into()),
        left => Ok(uow.emit(BallHit { left: left - 1 })?),
    }
}

async fn kit(calls: Arc<AtomicU32>) -> TestOutbox {
    TestOutbox::new()
        .await
        .handlers(handlers_in!(crate::test_kit))
        .state(calls)
}

async fn assert_panics<T>(test: impl Future<Output = T>, parts: &[&str]) {
    let panic = AssertUnwindSafe(test)
        .catch_unwind()
        .await
        .err()
        .expect("a panic");
    let message = panic.downcast_ref::<String>().unwrap();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

async fn a_failed_assertion_lists_what_was_found() {
    let hit = |left: &mut i32| {
        *left -= 1;
        if *left < 0 {
            Err("no ball")
        } else {
            Ok(BallHit { left: *left })
        }
    };
    let found = "found:\n    BallHit (version 1, of Ball) {\"left\":1}";
    assert_panics(
        async { given(2).when(hit).then(BallHit { left: 5 }) },
        &["{\"left\":5}", found],
    )
    .await;
    assert_panics(
        async { given(2).when(hit).then_fails("no ball") },
        &["did not fail", found],
    )
    .await;
    assert_panics(
        async { given(0).when(hit).then(()) },
        &["no ball", "expected: no events"],
    )
    .await;
    assert_eq!(given(0).when(hit).then_fails("no ball"), 0);
    given(()).when(|()| vec![BallLost]).then(BallLost);

    let mut kit = kit(Arc::default()).await;
    kit.deliver(BallHit { left: 2 }).await;
    assert_panics(
        kit.assert_recorded(BallLost),
        &["BallLost", found, "{\"left\":0}"],
    )
    .await;
}

async fn a_handler_that_fails_or_never_rests_is_named() {
    let mut kit = kit(Arc::default()).await;
    assert_panics(
        kit.deliver(BallHit { left: 14 }),
        &["hit_back", "{\"left\":13}", "unlucky"],
    )
    .await;
    assert_panics(
        kit.deliver_for(1, BallLost),
        &["no handler takes BallLost", "hit_back"],
    )
    .await;
    assert_panics(
        kit.deliver(BallHit { left: -1 }),
        &["over 1000 events", "BallHit"],
    )
    .await;
}

async fn twice_runs_a_handler_twice_and_commits_once() {
    let calls = Arc::<AtomicU32>::default();
    let mut kit = kit(calls.clone()).await.deliver_twice();
    kit.deliver(BallHit { left: 1 }).await;
    kit.assert_recorded(BallHit { left: 0 }).await;
    kit.assert_recorded(()).await;
    assert_eq!(calls.load(Ordering::Relaxed), 4);
}
