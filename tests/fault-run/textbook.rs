//! A relay with no ordering rule, to show that the run notices: the usual `SKIP LOCKED` poller.
//! It speaks to RabbitMQ only.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::ensure;
use lapin::options::BasicPublishOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Confirmation, Connection};
use sea_orm::{ConnectionTrait, DatabaseConnection, DbBackend, Statement, TransactionTrait};
use tokio::time::sleep;

use crate::tables;

const PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Flags {
    database_url: String,
    broker_url: String,
}

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let db = tables::pool(&flags.database_url, 1).await?;
    loop {
        let Err(error) = relay(&db, &flags.broker_url).await;
        eprintln!("the textbook relay starts again: {error}");
        sleep(PAUSE * 10).await;
    }
}

async fn relay(db: &DatabaseConnection, broker_url: &str) -> anyhow::Result<Infallible> {
    let connection = Connection::connect(broker_url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    let backend = db.get_database_backend();
    let text = if backend == DbBackend::MySql {
        "CHAR"
    } else {
        "TEXT"
    };
    let columns = ["event_id", "aggregate_id", "event_type", "payload"];
    let claim = format!(
        "SELECT id, {} FROM outbox_events WHERE published_at IS NULL ORDER BY id LIMIT 20 FOR UPDATE SKIP LOCKED",
        columns
            .map(|column| format!("CAST({column} AS {text})"))
            .join(", ")
    );
    loop {
        let transaction = db.begin().await?;
        let rows = transaction
            .query_all_raw(Statement::from_string(backend, &claim))
            .await?;
        for row in &rows {
            let (id, event_id, key, event_type, payload): (i64, String, String, String, String) =
                row.try_get_many_by_index()?;
            let mut headers = FieldTable::default();
            for (name, value) in [
                ("specversion", "1.0"),
                ("source", "textbook"),
                ("id", &event_id),
                ("type", &event_type),
                ("aggregatetype", "Account"),
                ("subject", &key),
                ("time", &chrono::Utc::now().to_rfc3339()),
            ] {
                headers.insert(
                    format!("cloudEvents_{name}").into(),
                    AMQPValue::LongString(value.into()),
                );
            }
            let options = BasicPublishOptions {
                mandatory: true,
                ..Default::default()
            };
            let properties = BasicProperties::default()
                .with_delivery_mode(2)
                .with_headers(headers);
            let (exchange, topic) = ("outbox.events".into(), "account.changed".into());
            let sent =
                channel.basic_publish(exchange, topic, options, payload.as_bytes(), properties);
            ensure!(
                matches!(sent.await?.await?, Confirmation::Ack(None)),
                "the broker refused an event"
            );
            let mark = format!(
                "UPDATE outbox_events SET published_at = CURRENT_TIMESTAMP WHERE id = {id}"
            );
            transaction.execute_unprepared(&mark).await?;
        }
        transaction.commit().await?;
        if rows.is_empty() {
            sleep(PAUSE).await;
        }
    }
}
