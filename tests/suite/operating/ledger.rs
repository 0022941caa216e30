//! A service that consumes its own events through two handlers whose order matters.

use outbox_core::{
    DomainEvent, HandlerError, Metadata, Outbox, State, UnitOfWork, event_handler, handlers_in,
};
use outbox_runtime::{Admin, Broker, Consumer, ConsumerBuilder, EventFilter, Replay};
use outbox_tests::{Engine, TestDb};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{days_ago, migrated};
use crate::consuming::handlers::{Script, create_effects};

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "Account")]
struct Credited {
    name: String,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "Account")]
struct Debited {
    name: String,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "Card")]
struct Issued {
    name: String,
}

macro_rules! handler {
    ($name:ident, $event:ty, $effect:literal) => {
        #[event_handler]
        async fn $name(
            event: $event,
            uow: &mut UnitOfWork,
            meta: &Metadata,
            State(script): State<Script>,
        ) -> Result<(), HandlerError> {
            script.play(format!($effect, event.name), uow, meta).await
        }
    };
}

mod accounts {
    use super::*;

    handler!(credit, Credited, "{}");
    handler!(debit, Debited, "{}");
}

mod cards {
    use super::*;

    handler!(issue, Issued, "{}");
}

mod bonuses {
    use super::*;

    handler!(bonus, Credited, "bonus {}");
}

pub struct Ledger {
    pub db: TestDb,
    pub outbox: Outbox,
    pub broker: Broker,
    pub script: Script,
}

impl Ledger {
    pub async fn new(engine: Engine) -> Self {
        Self::on(engine, "local:").await
    }

    pub async fn on(engine: Engine, broker: &str) -> Self {
        let (db, outbox) = migrated(engine, "bank").await;
        create_effects(&db).await;
        Self {
            db,
            outbox,
            broker: Broker::connect(broker).await.unwrap(),
            script: Script::default(),
        }
    }

    /// A group with the handlers `credit` and `debit`.
    pub fn group(&self, name: &str) -> ConsumerBuilder {
        Consumer::builder(name, &self.outbox, &self.broker)
            .state(self.script.clone())
            .handlers(handlers_in!(self::accounts))
    }

    /// The same, and `issue` for another aggregate.
    pub fn group_with_cards(&self, name: &str) -> ConsumerBuilder {
        self.group(name).handlers(handlers_in!(self::cards))
    }

    /// The same as `group`, and `bonus`, which takes credits before `credit` does.
    pub fn group_with_bonuses(&self, name: &str) -> ConsumerBuilder {
        self.group(name).handlers(handlers_in!(self::bonuses))
    }

    /// Stores events of one key: `+1` is a credit, `-2` a debit, `d3` a debit as another language
    /// spells it, and `c4` a card.
    pub async fn write(&self, names: &str) {
        let rows = names.split(' ').map(|name| {
            let types = match &name[..1] {
                "+" => "'Account', 'Credited'",
                "-" => "'Account', 'Debited'",
                "d" => "'Account', 'debited'",
                _ => "'Card', 'Issued'",
            };
            format!(r#"({types}, 'a', '{{"name":"{name}"}}')"#)
        });
        let insert = format!(
            "INSERT INTO outbox_events (aggregate_type, event_type, aggregate_id, payload) VALUES {}",
            Vec::from_iter(rows).join(", ")
        );
        self.db.execute(&insert).await;
    }

    /// Makes the events that meet a condition look written and published that many days ago.
    pub async fn age(&self, condition: &str, days: i64) {
        let time = days_ago(self.db.engine(), days);
        let update = format!(
            "UPDATE outbox_events SET created_at = {time}, published_at = {time} WHERE {condition}"
        );
        self.db.execute(&update).await;
    }

    pub fn admin(&self) -> Admin {
        Admin::new(&self.outbox)
    }

    pub async fn export(&self, filter: EventFilter) -> String {
        let file = NamedTempFile::new().unwrap();
        let export = self.admin().export(&filter).await.unwrap();
        export.write_to(&file, drop).await.unwrap();
        std::fs::read_to_string(file).unwrap()
    }

    /// The export of all accounts, which leaves out the handlers' follow-up events.
    pub async fn accounts(&self) -> String {
        self.export(EventFilter::new().aggregate_type("Account"))
            .await
    }

    pub async fn effects(&self) -> String {
        let names = self.db.column("SELECT name FROM effects ORDER BY seq");
        let names: Vec<String> = names.await;
        names.join(" ")
    }

    /// Empties the effects, replays, and gives the new ones.
    pub async fn rebuild(&self, replay: Replay, lines: &str) -> String {
        self.db.execute("DELETE FROM effects").await;
        let replay = replay.publish_follow_ups(false);
        replay.run(saved(lines), drop).await.unwrap();
        self.effects().await
    }

    /// Checks that the replay is refused for this cause, and has neither begun nor applied anything.
    pub async fn refuses(&self, replay: Replay, lines: &str, cause: &str) {
        let begun = "outbox_replays WHERE finished = 0";
        let state = async || (self.effects().await, self.db.count(begun).await);
        let before = state().await;
        let replay = replay.publish_follow_ups(false);
        let said = format!("{:?}", replay.run(saved(lines), drop).await);
        assert!(said.contains(cause), "wanted {cause:?}: {said}");
        assert_eq!(state().await, before);
    }
}

pub fn saved(lines: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, lines).unwrap();
    file
}
