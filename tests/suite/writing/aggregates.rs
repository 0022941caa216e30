//! Creating, loading, saving and deleting, with one writer.

use outbox_core::{Error, Outbox, UnitOfWork};
use outbox_tests::{Engine, engine_tests};
use sea_orm::{ActiveModelTrait, ConnectionTrait, EntityTrait, IntoActiveModel, PaginatorTrait};
use uuid::Uuid;

use super::models::*;
use super::{Bank, assert_refused, deposit, event_column, note};

engine_tests!(
    events_are_stored_in_the_order_recorded_with_the_version_of_their_save,
    a_save_writes_only_the_changed_columns_and_always_raises_the_version,
    a_generated_id_reaches_the_creation_event,
    a_composite_key_has_one_text_form_and_finds_one_row,
    hooks_run_inside_the_transaction,
    a_stale_copy_is_neither_saved_nor_deleted,
    unsaved_events_stop_the_commit_unless_discarded,
    a_copy_that_would_write_the_wrong_row_is_refused,
    seaorm_takes_a_unit_of_work_however_it_is_borrowed,
);

async fn with_tickets(engine: Engine) -> Bank {
    let bank = Bank::new(engine).await;
    bank.create_table(tickets::Entity).await;
    bank.create_table(comments::Entity).await;
    bank.execute("CREATE TABLE audit (step VARCHAR(20))").await;
    bank
}

async fn events_are_stored_in_the_order_recorded_with_the_version_of_their_save(engine: Engine) {
    let bank = Bank::new(engine).await;
    let mut uow = bank.begin().await;
    let mut old = uow.load::<Account>(1).await.unwrap();
    let mut new = uow.create(Account::open(2, "bob")).await.unwrap();

    old.deposit(10);
    new.deposit(20);
    uow.emit(note("between")).unwrap();
    old.deposit(1);
    uow.save(&mut new).await.unwrap();
    uow.save(&mut old).await.unwrap();
    old.withdraw(12).unwrap_err();
    old.withdraw(4).unwrap();
    uow.save(&mut old).await.unwrap();
    let ids = uow.event_ids();
    bank.assert_untouched().await;
    uow.commit().await.unwrap();

    assert_eq!((old.balance, old.version), (7, 3));
    assert_eq!(bank.state().await, (7, 3));
    let between = r#"1@0 [1,"between"]"#;
    let expected = [
        r#"2@1 "bob""#,
        "1@2 10",
        "2@2 20",
        between,
        "1@2 11",
        "1@3 7",
    ];
    assert_eq!(bank.events().await, expected);
    let stored = "SELECT event_id FROM outbox_events ORDER BY id";
    assert_eq!(bank.column::<Uuid>(stored).await, ids);
}

async fn a_save_writes_only_the_changed_columns_and_always_raises_the_version(engine: Engine) {
    let bank = Bank::new(engine).await;
    let mut uow = bank.begin().await;
    let mut account = uow.load::<Account>(1).await.unwrap();
    let rename = "UPDATE accounts SET owner = 'eve'";
    uow.execute_unprepared(rename).await.unwrap();

    account.deposit(5);
    uow.save(&mut account).await.unwrap();
    uow.save(&mut account).await.unwrap();
    account.apply(|account| account.version = 99, ());
    uow.save(&mut account).await.unwrap();
    uow.commit().await.unwrap();

    assert_eq!(bank.count("accounts WHERE owner = 'eve'").await, 1);
    assert_eq!(account.owner, "eve");
    assert_eq!(bank.state().await, (5, 4));
}

async fn a_generated_id_reaches_the_creation_event(engine: Engine) {
    let bank = with_tickets(engine).await;
    let mut uow = bank.begin().await;
    let titled = |ticket: &Ticket| TicketTitled(ticket.id);

    for id in 1..=2 {
        let created = uow.create_with(Ticket::draft(0, "help"), titled).await;
        assert_eq!(created.unwrap().id, id);
    }
    let placeholder = (Ticket::draft(0, "help"), TicketTitled(0));
    assert_refused(uow.create(placeholder).await, "use `create_with`");
    let chosen = (Ticket::draft(70, "help"), TicketTitled(70));
    assert_eq!(uow.create(chosen).await.unwrap().id, 70);
    uow.commit().await.unwrap();

    assert_eq!(bank.events().await, ["1@1 1", "2@1 2", "70@1 70"]);
}

async fn a_composite_key_has_one_text_form_and_finds_one_row(engine: Engine) {
    let bank = Bank::new(engine).await;
    bank.create_table(seats::Entity).await;
    let concert = Uuid::new_v4();
    let mut uow = bank.begin().await;
    for place in ["A/1%", "A/2", "A/3"] {
        uow.create(Seat::offer(concert, place)).await.unwrap();
    }
    let key = |place: &str| (concert, place.to_owned());

    let mut seat = uow.load::<Seat>(key("A/1%")).await.unwrap();
    seat.take();
    uow.save(&mut seat).await.unwrap();
    uow.emit(SeatTaken(concert, "A/1%".into())).unwrap();
    let withdrawn = uow.load::<Seat>(key("A/2")).await.unwrap();
    uow.delete(withdrawn).await.unwrap();
    let missing = format!("Seat \"{concert}/A%2F2\" does not exist");
    assert_refused(uow.load::<Seat>(key("A/2")).await, &missing);
    uow.commit().await.unwrap();

    let id = format!("{concert}/A%2F1%25");
    assert_eq!(event_column(&bank, "aggregate_id").await, [id.as_str(); 2]);
    assert_eq!(bank.count("seats").await, 2);
    assert_eq!(bank.count("seats WHERE taken").await, 1);

    bank.execute("UPDATE seats SET version = 32767").await;
    let full = bank.outbox.execute(key("A/3"), Seat::take).await;
    assert_refused(full, "too narrow for version 32768");
}

async fn hooks_run_inside_the_transaction(engine: Engine) {
    let bank = with_tickets(engine).await;
    let mut uow = bank.begin().await;

    let created = uow.create_with(Ticket::draft(0, " one "), |_| ()).await;
    let mut ticket = created.unwrap();
    assert_eq!(ticket.title, "one");
    ticket.retitle(" two ");
    uow.save(&mut ticket).await.unwrap();
    assert_eq!(ticket.title, "two");
    ticket.retitle("last words");
    uow.delete(ticket).await.unwrap();
    assert_eq!(bank.count("audit").await, 0);
    uow.commit().await.unwrap();

    let steps = bank.column::<String>("SELECT step FROM audit").await;
    assert_eq!(steps, ["inserted", "updated", "deleting", "deleted"]);
    assert_eq!(bank.events().await, ["1@2 1", "1@3 1"]);

    // This hook fails once the row is written.
    let mut uow = bank.begin().await;
    let untitled = uow.create_with(Ticket::draft(0, " "), |_| ()).await;
    assert_refused(untitled, "a ticket needs a title");
    assert!(matches!(uow.commit().await, Err(Error::Poisoned { .. })));
    assert_eq!(bank.count("tickets").await, 0);
}

async fn a_stale_copy_is_neither_saved_nor_deleted(engine: Engine) {
    let bank = Bank::new(engine).await;
    let mut uow = bank.begin().await;
    let mut to_save = uow.load::<Account>(1).await.unwrap();
    let mut to_delete = uow.load::<Account>(1).await.unwrap();
    to_save.deposit(100);
    to_delete.deposit(200);
    deposit(&mut uow, 5).await;

    let saved = uow.save(&mut to_save).await;
    assert!(matches!(saved, Err(Error::Conflict { version: 1, .. })));
    let deleted = uow.delete(to_delete).await;
    assert_refused(deleted, r#"Account "1" is no longer at version 1"#);
    let missing = uow.load::<Account>(404).await;
    assert!(matches!(missing, Err(Error::NotFound { .. })));

    // None of those is a failure of the database.
    uow.abandon(to_save);
    uow.commit().await.unwrap();
    assert_eq!(bank.state().await, (5, 2));
    assert_eq!(bank.events().await, ["1@2 5"]);
}

async fn unsaved_events_stop_the_commit_unless_discarded(engine: Engine) {
    let bank = Bank::new(engine).await;
    let mut uow = bank.begin().await;
    deposit(&mut uow, 5).await;
    uow.load::<Account>(1).await.unwrap().deposit(1);

    let refusal = r#"Account "1" recorded AccountChanged but was not saved"#;
    assert_refused(uow.commit().await, refusal);
    bank.assert_untouched().await;

    let mut uow = bank.begin().await;
    let mut account = uow.load::<Account>(1).await.unwrap();
    account.deposit(5);
    uow.save(&mut account).await.unwrap();
    account.deposit(1);
    uow.abandon(account);
    uow.commit().await.unwrap();
    assert_eq!(bank.events().await, ["1@2 5"]);
}

async fn a_copy_that_would_write_the_wrong_row_is_refused(engine: Engine) {
    let bank = Bank::new(engine).await;
    let mut of_another = bank.begin().await.load::<Account>(1).await.unwrap();
    let mut uow = bank.begin().await;
    let mut moved = uow.load::<Account>(1).await.unwrap();
    let mut misaddressed = uow.load::<Account>(1).await.unwrap();

    of_another.deposit(1);
    moved.apply(|account| account.id = 2, ());
    misaddressed.apply(|_| {}, AccountNoted(2, "for another".into()));

    assert_refused(uow.save(&mut of_another).await, "another unit of work");
    assert_refused(uow.save(&mut moved).await, "changed its primary key");
    let refusal = r#"its key is "2", but Account "1" recorded it"#;
    assert_refused(uow.save(&mut misaddressed).await, refusal);
    let foreign = (Account::open(2, "bob").0, TicketTitled(2));
    assert_refused(uow.create(foreign).await, "belongs to Ticket");
    uow.abandon(misaddressed);
    uow.commit().await.unwrap();
    bank.assert_untouched().await;
}

async fn seaorm_takes_a_unit_of_work_however_it_is_borrowed(engine: Engine) {
    fn with_comment(body: &str) -> tickets::ActiveModelEx {
        let comment = comments::ActiveModel::builder().set_body(body);
        let ticket = tickets::ActiveModel::builder().set_title("help");
        ticket.set_version(1).add_comment(comment)
    }

    async fn as_in_a_handler(uow: &mut UnitOfWork) {
        let row = Account::open(2, "bob").0.into_active_model();
        row.reset_all().insert(&uow).await.unwrap();
        assert_eq!(accounts::Entity::find().count(uow).await.unwrap(), 2);
        with_comment("second").save(&uow).await.unwrap();
        uow.emit(note("nested")).unwrap();
    }

    let bank = with_tickets(engine).await;
    let mut uow = bank.begin().await;

    with_comment("first").save(&uow).await.unwrap();
    as_in_a_handler(&mut uow).await;
    // A nested save has a savepoint of its own, so its failure undoes just its ticket.
    with_comment("first").save(&uow).await.unwrap_err();
    assert_eq!(bank.count("comments").await, 0);
    uow.commit().await.unwrap();

    assert_eq!(bank.count("tickets").await, 2);
    assert_eq!(bank.count("comments").await, 2);
    assert_eq!(bank.accounts().await, [1, 2]);
    assert_eq!(bank.events().await, [r#"1@0 [1,"nested"]"#]);
}

#[test]
fn everything_can_move_between_threads() {
    fn shared<T: Send + Sync + 'static>() {}
    fn sent<F: Future + Send>(_: impl FnOnce(Outbox) -> F) {}

    shared::<(Outbox, UnitOfWork, LoadedAccount, Error)>();
    sent(async |outbox| {
        outbox.migrate().await?;
        let mut uow = outbox.begin().await?.savepoint().await?;
        let mut account = uow.create(Account::open(1, "ada")).await?;
        uow.create_with(Ticket::draft(0, "help"), |_| ()).await?;
        uow.save(&mut account).await?;
        uow.delete(uow.load_for_update::<Account>(1).await?).await?;
        if let Err(Error::CommitUnknown(commit)) = uow.commit().await {
            outbox.settle(&commit).await?;
        }
        outbox.execute(1, |it: &mut Account| it.deposit(1)).await
    });
}
