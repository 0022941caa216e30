//! Values that cannot be stored. Each is refused by name, and nothing is half written.

use std::collections::BTreeMap;

use outbox_core::{DomainEvent, Error, Limited, Outbox};
use outbox_tests::{Engine, TestDb, engine_tests, local_tests, with_password};
use schemars::JsonSchema;
use sea_orm::{ConnectOptions, Database, DatabaseConnection};
use serde::{Deserialize, Serialize};

use super::models::{Account, AccountOpened, Ticket, TicketTitled, tickets};
use super::{Bank, assert_refused, deposit, event_column, note};

engine_tests!(
    everything_at_its_limit_is_stored_and_one_byte_more_is_refused,
    an_aggregate_whose_event_is_refused_is_not_written,
    a_row_whose_creation_event_is_refused_never_commits,
    headers_that_grow_past_the_limit_stop_the_commit,
);
engine_tests!([Postgres, Mysql]: a_wrong_password_is_named_and_not_shown);
local_tests!(
    ids_and_headers_that_cannot_travel_are_refused,
    a_connection_that_is_none_is_an_error,
);

const PAYLOAD_LIMIT: usize = 512 * 1024;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct FileSeen(#[event(key)] String);

/// JSON has no such keys.
#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct AccountMapped(BTreeMap<(u8, u8), u8>);

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct AccountRated(f64);

async fn everything_at_its_limit_is_stored_and_one_byte_more_is_refused(engine: Engine) {
    let bank = Bank::new(engine).await;
    let text = "x".repeat(PAYLOAD_LIMIT - r#"[1,""]"#.len());
    let id = "é".repeat(127) + "x";
    let mut uow = bank.begin().await;
    uow.set_header("h", "v".repeat(16 * 1024 - 1)).unwrap();

    // Together they are more than MariaDB takes in one packet.
    (0..34).for_each(|_| uow.emit(note(&text)).unwrap());
    uow.emit(FileSeen(id.clone())).unwrap();
    assert_refused(
        uow.emit(note(text + "x")),
        "the payload of event AccountNoted is 524289 bytes, over the limit of 524288",
    );
    assert_refused(
        uow.emit(FileSeen(id.clone() + "x")),
        "the aggregate id of event FileSeen is 256 bytes, over the limit of 255",
    );
    uow.commit().await.unwrap();

    let whole = "outbox_events WHERE LENGTH(CONCAT(payload)) = 524288";
    let whole = match engine {
        Engine::Sqlite => &whole.replace("CONCAT", ""),
        _ => whole,
    };
    assert_eq!(bank.count(whole).await, 34);
    assert_eq!(event_column(&bank, "aggregate_id").await[34..], [id]);

    let roomy = bank.outbox.clone().with_payload_limit(3 << 20);
    let mut uow = roomy.begin().await.unwrap();
    uow.emit(note("x".repeat(5 << 19))).unwrap();
    uow.commit().await.unwrap();
    assert_eq!(bank.count("outbox_events").await, 36);
}

async fn an_aggregate_whose_event_is_refused_is_not_written(engine: Engine) {
    let bank = Bank::new(engine).await;
    let enrich: fn(&mut Account) = |account| account.balance = 100;
    let huge = || AccountOpened("x".repeat(PAYLOAD_LIMIT));
    let unmappable = || AccountMapped([((1, 2), 3)].into());

    for cause in ["over the limit", "key must be a string", "AccountRated"] {
        let mut uow = bank.begin().await;
        let mut account = uow.load::<Account>(1).await.unwrap();
        let new = Account::open(2, "bob").0;
        let created = match cause {
            "over the limit" => {
                account.apply(enrich, huge());
                uow.create((new, huge())).await
            }
            "key must be a string" => {
                account.apply(enrich, (note("fine"), unmappable()));
                uow.create((new, unmappable())).await
            }
            _ => {
                account.apply(enrich, AccountRated(f64::NAN));
                uow.create((new, AccountRated(f64::NAN))).await
            }
        };

        assert_refused(created, cause);
        assert_refused(uow.save(&mut account).await, cause);
        uow.save(&mut account).await.unwrap_err();
        assert!(matches!(uow.commit().await, Err(Error::Unsaved { .. })));
        bank.assert_untouched().await;
    }
}

async fn a_row_whose_creation_event_is_refused_never_commits(engine: Engine) {
    let bank = Bank::new(engine).await;
    bank.create_table(tickets::Entity).await;
    bank.execute("CREATE TABLE audit (step VARCHAR(20))").await;
    let tight = bank.outbox.clone().with_payload_limit(0);
    let mut uow = tight.begin().await.unwrap();

    let created = uow.create_with(Ticket::draft(0, "help"), |new| TicketTitled(new.id));

    assert_refused(created.await, "over the limit of 0");
    assert_refused(uow.commit().await, "over the limit of 0");
    assert_eq!(bank.count("tickets").await, 0);
}

async fn headers_that_grow_past_the_limit_stop_the_commit(engine: Engine) {
    let bank = Bank::new(engine).await;
    let mut uow = bank.begin().await;
    deposit(&mut uow, 5).await;
    uow.set_header("h", "v".repeat(16 * 1024 - 1)).unwrap();
    uow.set_correlation_id("c").unwrap();

    for error in [uow.emit(note("late")), uow.commit().await] {
        let Err(Error::TooLarge { part, size, .. }) = error else {
            panic!("{error:?}");
        };
        assert_eq!((part, size), (Limited::Headers, 16 * 1024 + 1));
    }
    bank.assert_untouched().await;
}

async fn ids_and_headers_that_cannot_travel_are_refused() {
    let bank = Bank::new(Engine::Sqlite).await;
    let mut uow = bank.begin().await;

    assert_refused(uow.emit(FileSeen(String::new())), "it is empty");
    assert_refused(uow.emit(FileSeen("a\0".into())), "NUL");
    assert_refused(uow.set_correlation_id("a\0"), "NUL");
    assert_refused(uow.set_header("h", "a\0"), "NUL");
    assert_refused(uow.set_header("two words", "v"), "no spaces");
    assert_refused(uow.set_header("é".repeat(200), "v"), "1 to 255 bytes");
    for reserved in ["CC", "cloudEvents_id", "ce_type", "x-death"] {
        assert_refused(uow.set_header(reserved, "v"), "the broker uses it");
    }

    uow.commit().await.unwrap();
    bank.assert_untouched().await;
}

async fn a_wrong_password_is_named_and_not_shown(engine: Engine) {
    let db = TestDb::new(engine).await;
    let mut options = ConnectOptions::new(with_password(db.url(), "not-the-secret"));
    options.connect_lazy(true);
    let outbox = Outbox::new(Database::connect(options).await.unwrap());

    for error in [outbox.migrate().await.err(), outbox.begin().await.err()] {
        let shown = format!("{error:?} {outbox:?}");
        assert!(shown.contains("password"), "{shown}");
        assert!(!shown.contains("not-the-secret"), "{shown}");
    }
}

async fn a_connection_that_is_none_is_an_error() {
    let outbox = Outbox::new(DatabaseConnection::default());
    assert_refused(outbox.migrate().await, "pass a real connection");
    assert_refused(outbox.begin().await, "pass a real connection");
}
