//! The test kit on a process with time-outs: its clock, headers, errors, and the caller's own database.

use std::time::Duration;

use outbox_core::testing::{TestOutbox, given};
use outbox_core::{
    DomainEvent, HandlerError, Metadata, Schedule, UnitOfWork, Unschedule, event_handler,
    handlers_in,
};
use outbox_tests::{Backlog, Engine, engine_tests, local_tests};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

engine_tests!(time_advances_through_each_schedule_on_the_callers_database);
local_tests!(
    many_schedules_fire_with_no_handler,
    one_handler_runs_alone_and_errors_are_returned,
    a_commands_schedules_are_compared
);

const DAY: Duration = Duration::from_secs(86400);

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema, DomainEvent)]
struct LoanOverdue(#[event(key)] u32, u32);

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema, DomainEvent)]
struct LoanReminded(#[event(key)] u32, String);

#[event_handler]
async fn again(
    LoanOverdue(loan, n): LoanOverdue,
    uow: &mut UnitOfWork,
    meta: &Metadata,
) -> Result<(), HandlerError> {
    // Both kinds of time follow the kit's clock.
    match n % 2 {
        0 => {
            uow.schedule("overdue", LoanOverdue(loan, n + 1), DAY * 3)
                .await?
        }
        _ => {
            uow.schedule("overdue", LoanOverdue(loan, n + 1), meta.time() + DAY * 3)
                .await?
        }
    }
    Ok(())
}

#[event_handler]
async fn remind(
    LoanOverdue(loan, _): LoanOverdue,
    uow: &mut UnitOfWork,
    meta: &Metadata,
) -> Result<(), HandlerError> {
    match (meta.header("tenant"), meta.attempt()) {
        (None, _) => Err(HandlerError::retry_after(DAY, "no tenant")),
        (Some("flaky"), 1) => Err("not at once".into()),
        (Some(tenant), _) => Ok(uow.emit(LoanReminded(loan, tenant.into()))?),
    }
}

async fn time_advances_through_each_schedule_on_the_callers_database(engine: Engine) {
    let (db, outbox) = crate::operating::migrated(engine, "loans").await;
    Backlog::new(2, 2).insert(&db).await;
    let mut kit = TestOutbox::on(outbox.db().clone())
        .await
        .handlers(handlers_in!(self))
        .inherit_headers(["tenant"]);
    let (start, reminded) = (kit.now(), || LoanReminded(7, "acme".into()));
    kit.set_header("tenant", "acme");
    kit.deliver(LoanOverdue(7, 0)).await;
    kit.assert_recorded(reminded()).await;

    kit.advance(DAY * 2).await;
    kit.assert_recorded(()).await;
    kit.advance(DAY * 8).await;

    let rounds = Vec::from_iter((1..=3).map(|n| (LoanOverdue(7, n), reminded())));
    kit.assert_recorded(rounds).await;
    assert_eq!(kit.scheduled::<LoanOverdue>().await, [LoanOverdue(7, 4)]);
    assert_eq!((kit.now() - start).num_days(), 10);
    kit.advance(DAY * 2).await;
    kit.assert_recorded((LoanOverdue(7, 4), reminded())).await;
}

async fn one_handler_runs_alone_and_errors_are_returned() {
    let mut kit = TestOutbox::new().await.handlers(handlers_in!(self));
    let error = kit
        .deliver_to("remind", 7, LoanOverdue(7, 0))
        .await
        .unwrap_err();
    assert_eq!(
        (error.to_string(), error.retry_delay()),
        ("no tenant".into(), Some(DAY))
    );
    assert_eq!(kit.scheduled::<LoanOverdue>().await, []);

    let mut uow = kit
        .outbox()
        .with_header("tenant", "flaky")
        .unwrap()
        .begin()
        .await
        .unwrap();
    uow.emit(LoanOverdue(7, 0)).unwrap();
    uow.commit().await.unwrap();
    assert_eq!(kit.try_run().await.unwrap_err().to_string(), "not at once");
    kit.try_run().await.unwrap();
    assert_eq!(
        kit.recorded::<LoanReminded>().await,
        [LoanReminded(7, "flaky".into())]
    );
}

async fn a_commands_schedules_are_compared() {
    let events = |days| {
        (
            Schedule::new("overdue", LoanOverdue(7, 0), DAY * days),
            Unschedule::<LoanOverdue>::new("fine"),
        )
    };
    given(()).when(|()| events(3)).then(events(3));
    let other_time = std::panic::catch_unwind(|| given(()).when(|()| events(3)).then(events(4)));
    let message = *other_time.unwrap_err().downcast::<String>().unwrap();
    assert!(
        message.contains(r#""overdue", after 259200s: LoanOverdue"#)
            && message.contains(r#"cancelling "fine""#),
        "{message}"
    );
}

async fn many_schedules_fire_with_no_handler() {
    let mut kit = TestOutbox::new().await;
    let mut uow = kit.outbox().begin().await.unwrap();
    for loan in 0..1500 {
        // They fall due one by one while the kit runs.
        let due = DAY + Duration::from_micros(100) * loan;
        uow.schedule("overdue", LoanOverdue(loan, 0), due)
            .await
            .unwrap();
    }
    uow.commit().await.unwrap();

    kit.advance(DAY * 2).await;

    assert_eq!(kit.recorded::<LoanOverdue>().await.len(), 1500);
}
