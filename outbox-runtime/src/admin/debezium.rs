//! Passing the table to Debezium and back.

use std::time::Duration;

use super::Admin;
use crate::broker::kafka_names;
use crate::capture::debezium::{Debezium, connector};
use crate::db::Schema;
use crate::task::check_duration;
use crate::{Broker, ConnectorState, Error};

impl Admin {
    /// Makes Debezium the table's owner, after which other relays stop sending. On PostgreSQL it
    /// makes the connector's publication and slot, and on MySQL it checks the binlog. It then waits
    /// up to `wait` until the running relays have published every older event. If Debezium owns the
    /// table, it does nothing.
    pub async fn hand_to_debezium(&self, wait: Duration) -> Result<(), Error> {
        check_duration("the wait", wait)?;
        if Debezium(self.db()).ownership().await?.is_none() {
            Debezium(self.db()).hand_over(wait).await?;
        }
        Ok(())
    }

    /// Gives the table back to the relays, which send again what was not yet marked, and drops the
    /// connector's slot. It is refused while the connector reads the slot or the binlog.
    pub async fn take_back_from_debezium(&self) -> Result<(), Error> {
        Ok(Debezium(self.db()).take_back().await?)
    }

    /// The JSON to post to Kafka Connect's `/connectors`, for the Kafka that the consumers read. Its
    /// new topics get up to three replicas. The worker reads the database's password from its
    /// variable `OUTBOX_DATABASE_PASSWORD`, and for MySQL Kafka's address from `OUTBOX_KAFKA_SERVERS`.
    pub async fn debezium_connector_for(&self, broker: &Broker) -> Result<String, Error> {
        let kafka = broker.for_debezium()?;
        self.connector(kafka.prefix(), kafka.replicas().await?)
            .await
    }

    /// As [`debezium_connector_for`](Self::debezium_connector_for), where Kafka is out of reach. New
    /// topics then get the cluster's default number of replicas, which is 1 unless it was changed.
    /// `namespace` is the path of the consumers' broker URL, and may be empty.
    pub async fn debezium_connector(&self, namespace: &str) -> Result<String, Error> {
        self.connector(&kafka_names::prefix(namespace)?, -1).await
    }

    async fn connector(&self, prefix: &str, replicas: i32) -> Result<String, Error> {
        let db = self.db();
        let owner = Debezium(db)
            .ownership()
            .await?
            .ok_or(Error::NotHandedOver)?;
        if let lost @ (ConnectorState::SlotLost | ConnectorState::BinlogPurged) =
            ConnectorState::of(db, &owner).await?
        {
            return Err(outbox_core::Error::change_capture(lost.to_string()).into());
        }
        let service = Schema::of(db).service().await?;
        Ok(connector::settings(db, &owner, &service, prefix, replicas).await?)
    }
}
