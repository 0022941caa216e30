//! A move on a server that has other databases.

use outbox_core::Migrations;
use outbox_tests::{Engine, Server, ServerKind, TestDb, tier_tests};
use sea_orm::{ConnectionTrait, DbBackend, Statement};

use super::{JOBS, jobs, spelled};
use crate::writing::open;

tier_tests!(faults: it_reads_no_trigger_of_another_database);

const THEIR_TABLES: u64 = 50;

/// The old writers wait while a move looks for its triggers.
async fn it_reads_no_trigger_of_another_database() {
    // The count is the whole server's.
    let server = Server::start(ServerKind::Mysql).await;
    let alone = opened_by_a_move(&server).await;

    let neighbour = TestDb::on(&server).await;
    for n in 0..THEIR_TABLES {
        let create = format!(
            "CREATE TABLE notes_{n} (id INT); \
             CREATE TRIGGER on_notes_{n} BEFORE INSERT ON notes_{n} FOR EACH ROW SET NEW.id = 1"
        );
        neighbour.execute(&create).await;
    }

    let beside = opened_by_a_move(&server).await;
    assert!(beside < alone + THEIR_TABLES, "{alone}, then {beside}");
}

async fn opened_by_a_move(server: &Server) -> u64 {
    let db = TestDb::on(server).await;
    db.execute(&spelled(Engine::Mysql, JOBS)).await;
    let outbox = open(db.url(), 2).await;
    let before = opened(&db).await;
    Migrations::new().move_in(&outbox, &jobs()).await.unwrap();
    opened(&db).await - before
}

async fn opened(db: &TestDb) -> u64 {
    let show = "SHOW GLOBAL STATUS LIKE 'Opened_files'";
    let show = Statement::from_string(DbBackend::MySql, show);
    let row = db.pool(1).await.query_one_raw(show).await.unwrap().unwrap();
    row.try_get_by_index::<String>(1).unwrap().parse().unwrap()
}
