//! The tables of `docs/privileges.md`: each role can do its work with no more, and not with less.

mod work;

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use outbox_runtime::{Broker, Relay};
use outbox_tests::{Engine, Logs, TestDb, TestRabbit, engine_tests, eventually, tier_tests};
use serde_json::json;
pub use work::Role;

use crate::consuming::Bench;

engine_tests!([Postgres, Mysql]: each_role_does_its_work_with_the_listed_privileges, the_migration_extends_each_roles_grants, a_program_that_only_inserts_gets_no_more);
tier_tests!(brokers:
    each_listed_privilege_is_needed,
    a_relay_and_a_consumer_work_with_the_listed_permissions
);

const PAGE: &str = include_str!("../../docs/privileges.md");
const FIRST: &str = "| Table |";
const ADDED: &str = "| Added by format 2 |";
const PASSWORD: &str = "least";

/// The rows of the table whose first line starts so, with that line.
fn table(start: &str) -> Vec<Vec<String>> {
    let lines = PAGE[PAGE.find(start).unwrap()..].lines();
    let lines = lines.take_while(|line| line.starts_with('|'));
    let cell = |text: &str| text.trim().replace('`', "").replace('\0', "|");
    let row = |line: &str| Vec::from_iter(line.replace(r"\|", "\0").split('|').skip(1).map(cell));
    lines
        .filter(|line| !line.contains("---"))
        .map(row)
        .collect()
}

/// Each as `SELECT ON outbox_events`.
pub fn privileges(role: Role, engine: Engine) -> Vec<String> {
    [FIRST, ADDED]
        .map(|title| listed(title, role, engine))
        .concat()
}

fn listed(title: &str, role: Role, engine: Engine) -> Vec<String> {
    let rows = table(title);
    let column = rows[0]
        .iter()
        .position(|title| *title == format!("{role:?}"));
    let here = if engine == Engine::Mysql {
        "MySQL"
    } else {
        "PostgreSQL"
    };
    let mut all = Vec::new();
    for row in &rows[1..] {
        let (name, only) = row[0].split_once(", on ").unwrap_or((&row[0], here));
        let verbs = ["SELECT", "INSERT", "UPDATE", "DELETE"].into_iter();
        let listed = verbs.filter(|verb| only == here && row[column.unwrap()].contains(&verb[..1]));
        all.extend(listed.map(|verb| format!("{verb} ON {name}")));
    }
    all
}

fn logging_in(url: &str, user: &str) -> String {
    let mut url = url::Url::parse(&outbox_tests::with_password(url, PASSWORD)).unwrap();
    url.set_username(user).unwrap();
    url.into()
}

/// The database's name, cut to what MySQL allows a user.
pub fn user_of(db: &TestDb) -> &str {
    &db.name()[..32]
}

/// Makes that user, with no privilege, and gives its URL.
pub async fn login(db: &TestDb) -> String {
    let password = match db.engine() {
        Engine::Mysql => "IDENTIFIED BY",
        _ => "PASSWORD",
    };
    db.execute(&format!(
        "CREATE USER {} {password} '{PASSWORD}'",
        user_of(db)
    ))
    .await;
    logging_in(db.url(), user_of(db))
}

/// Makes a user with these privileges, and gives its URL.
async fn user(db: &TestDb, privileges: &[String]) -> String {
    let (url, name) = (login(db).await, user_of(db));
    let mut script = format!("GRANT INSERT ON effects TO {name}");
    for privilege in privileges {
        script += &format!("; GRANT {privilege} TO {name}");
    }
    if db.engine() == Engine::Postgres {
        script += &format!("; GRANT USAGE ON effects_seq_seq TO {name}");
    }
    db.execute(&script).await;
    url
}

/// Whether the role gets through its work and is denied nothing, not even in the background.
async fn suffice(privileges: &[String], role: Role, engine: Engine) -> bool {
    let denials = || Logs::capture().containing("denied").len();
    let (bench, before) = (Bench::local(engine).await, denials());
    let url = user(&bench.db, privileges).await;
    tokio::select! {
        worked = AssertUnwindSafe(role.work(bench, &url)).catch_unwind() => match worked {
            Err(panic) if !panic.downcast_ref().is_some_and(|said: &String| said.contains("denied")) => {
                std::panic::resume_unwind(panic)
            }
            worked => worked.is_ok() && denials() == before,
        },
        () = eventually("it is denied", async || denials() > before) => false,
    }
}

async fn each_role_does_its_work_with_the_listed_privileges(engine: Engine) {
    for role in Role::ALL {
        assert!(
            suffice(&privileges(role, engine), role, engine).await,
            "{role:?}"
        );
    }
    let bench = Bench::local(engine).await;
    let url = user(&bench.db, &privileges(Role::Consumer, engine)).await;
    work::deploy_and_audit(bench, &url, Role::Consumer).await;
    let bench = Bench::local(engine).await;
    let url = user(&bench.db, &privileges(Role::Operator, engine)).await;
    work::deploy_and_audit(bench, &url, Role::Operator).await;
}

async fn the_migration_extends_each_roles_grants(engine: Engine) {
    for role in Role::ALL {
        let db = crate::formats::stored(1, engine, &["tables", "rows"]).await;
        user(&db, &listed(FIRST, role, engine)).await;

        outbox_core::Outbox::new(db.connect().await)
            .migrate()
            .await
            .unwrap();

        let granted = format!(
            "SELECT CONCAT(privilege_type, ' ON ', table_name) FROM information_schema.table_privileges \
             WHERE grantee LIKE '%{}%' AND table_name <> 'effects'",
            user_of(&db)
        );
        let (mut granted, mut listed) = (
            db.column::<String>(&granted).await,
            privileges(role, engine),
        );
        granted.sort();
        listed.sort();
        assert_eq!(granted, listed, "{role:?}");
    }
}

async fn a_program_that_only_inserts_gets_no_more(engine: Engine) {
    let db = crate::formats::stored(1, engine, &["tables", "rows"]).await;
    user(&db, &["INSERT ON outbox_events".into()]).await;

    outbox_core::Outbox::new(db.connect().await)
        .migrate()
        .await
        .unwrap();

    let granted = format!(
        "information_schema.table_privileges WHERE grantee LIKE '%{}%' AND table_name <> 'effects'",
        user_of(&db)
    );
    assert_eq!(db.count(&granted).await, 1);
}

async fn each_listed_privilege_is_needed() {
    let mut needless = Vec::new();
    for role in Role::ALL {
        let all = privileges(role, Engine::Postgres);
        for index in 0..listed(FIRST, role, Engine::Postgres).len() {
            let mut fewer = all.clone();
            let missing = fewer.remove(index);
            if suffice(&fewer, role, Engine::Postgres).await {
                needless.push(format!("{role:?}: {missing}"));
            }
        }
    }
    assert_eq!(needless, [""; 0]);
}

async fn a_relay_and_a_consumer_work_with_the_listed_permissions() {
    let (rabbit, db) = (TestRabbit::new().await, TestDb::new(Engine::Sqlite).await);
    let mut urls = Vec::new();
    for row in &table("| Role | Configure |")[1..] {
        let name = format!("{}-{}", row[0], uuid::Uuid::new_v4());
        let login = json!({"password": PASSWORD, "tags": ""});
        rabbit
            .api("PUT", &format!("users/{name}"), Some(login))
            .await;
        let may = json!({"configure": row[1], "write": row[2], "read": row[3]});
        let path = format!("permissions/{{vhost}}/{name}");
        rabbit.api("PUT", &path, Some(may)).await;
        urls.push(logging_in(rabbit.url(), &name));
    }
    let bench = Bench::at(db, &urls[1]).await;
    let consumer = bench.consumer().await;
    let (source, outbox) = crate::operating::migrated(Engine::Sqlite, "orders").await;
    outbox_tests::Backlog::new(2, 3).insert(&source).await;

    let broker = Broker::connect(&urls[0]).await.unwrap();
    let relay = Relay::builder(&outbox, &broker).start().await.unwrap();

    bench.expect_backlog(2, 3).await;
    assert!(relay.health().is_ok() && consumer.health().is_ok());
}
