//! The handlers under test, and the script that makes them misbehave.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_core::{
    DomainEvent, EventHandler, HandlerError, Handlers, Incoming, Metadata, State, States,
    UnitOfWork, event_handler, handlers_in,
};
use outbox_tests::{Engine, TestDb, eventually};
use schemars::JsonSchema;
use sea_orm::ConnectionTrait;
use serde::{Deserialize, Serialize};

use crate::writing::models::Account;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "Order")]
pub struct Changed {
    pub n: u32,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "Order")]
pub struct Closed {
    pub n: u32,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "Invoice")]
pub struct Paid {
    pub n: u32,
}

/// The follow-up event of every effect.
#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct StockMoved {
    #[event(key)]
    pub name: String,
}

/// What a handler does once it has written its effect.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Act {
    Fail(String),
    FailForGood,
    RetryAfter(Duration),
    Panic,
    /// Waits until the script says something else.
    Stall,
    Run(String),
    RunAndIgnoreErrors(String),
    KillTheProcess,
    /// Saves account 1 as it was before a change.
    Conflict,
}

/// What to do for each event, by its name, and which have been handled so far.
#[derive(Clone, Default)]
pub struct Script(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    acts: BTreeMap<String, Act>,
    calls: Vec<(String, Metadata)>,
}

impl Script {
    pub fn set(&self, name: &str, act: Act) {
        self.0.lock().unwrap().acts.insert(name.into(), act);
    }

    pub fn clear(&self, name: &str) {
        self.0.lock().unwrap().acts.remove(name);
    }

    /// What each call for this event was given.
    pub fn calls(&self, name: &str) -> Vec<Metadata> {
        let notes = self.0.lock().unwrap();
        let calls = notes.calls.iter().filter(|(called, _)| called == name);
        calls.map(|(_, meta)| meta.clone()).collect()
    }

    pub async fn wait_for_calls(&self, name: &str, count: usize) {
        let description = format!("{name} is handled {count} times");
        eventually(&description, async || self.calls(name).len() >= count).await;
    }

    fn act(&self, name: &str) -> Option<Act> {
        self.0.lock().unwrap().acts.get(name).cloned()
    }

    /// Writes an effect and a follow-up event, and then does as it was told.
    pub async fn play(
        &self,
        name: String,
        uow: &mut UnitOfWork,
        meta: &Metadata,
    ) -> Result<(), HandlerError> {
        let key = meta.aggregate_id();
        let insert = format!("INSERT INTO effects (order_id, name) VALUES ('{key}', '{name}')");
        uow.execute_unprepared(&insert).await?;
        uow.emit(StockMoved { name: name.clone() })?;
        let call = (name.clone(), meta.clone());
        self.0.lock().unwrap().calls.push(call);
        if matches!(self.act(&name), Some(Act::Stall)) {
            println!("stalling in {name}");
        }
        loop {
            match self.act(&name) {
                None => {}
                Some(Act::Fail(reason)) => return Err(reason.into()),
                Some(Act::FailForGood) => return Err(HandlerError::permanent("no such item")),
                Some(Act::RetryAfter(wait)) => return Err(HandlerError::retry_after(wait, "429")),
                Some(Act::Panic) => panic!("out of shelves"),
                Some(Act::Run(sql)) => _ = uow.execute_unprepared(&sql).await?,
                Some(Act::RunAndIgnoreErrors(sql)) => drop(uow.execute_unprepared(&sql).await),
                Some(Act::KillTheProcess) => std::process::exit(9),
                Some(Act::Conflict) => {
                    let mut account = uow.load::<Account>(1).await?;
                    uow.execute_unprepared("UPDATE accounts SET version = version + 1")
                        .await?;
                    account.deposit(1);
                    uow.save(&mut account).await?;
                }
                Some(Act::Stall) => {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    continue;
                }
            }
            return Ok(());
        }
    }
}

pub async fn create_effects(db: &TestDb) {
    let seq = match db.engine() {
        Engine::Postgres => "BIGSERIAL PRIMARY KEY",
        Engine::Mysql => "BIGINT AUTO_INCREMENT PRIMARY KEY",
        Engine::Sqlite => "INTEGER PRIMARY KEY",
    };
    let create = format!("CREATE TABLE effects (seq {seq}, order_id TEXT, name TEXT)");
    db.execute(&create).await;
}

/// A handler of any name, which names its effect as `a1` after a prefix.
pub struct Named<E>(&'static str, &'static str, PhantomData<fn(E)>);

impl<E> Named<E> {
    pub fn new(name: &'static str, prefix: &'static str) -> Self {
        Self(name, prefix, PhantomData)
    }
}

impl<E: Incoming + Serialize> EventHandler for Named<E> {
    type Event = E;

    fn name(&self) -> &str {
        self.0
    }

    async fn handle(
        &self,
        event: E,
        uow: &mut UnitOfWork,
        meta: &Metadata,
        states: &States,
    ) -> Result<(), HandlerError> {
        let n = serde_json::to_value(event)?["n"].clone();
        let name = format!("{}{}{n}", self.1, meta.aggregate_id());
        let State(script) = states.get::<Script>()?;
        script.play(name, uow, meta).await
    }
}

/// `move_stock` for `Changed` and `close` for `Closed`. Each names its effect as `a1`.
pub fn usual() -> Handlers {
    handlers_in!(self::usual)
}

mod usual {
    use super::*;

    #[event_handler]
    async fn move_stock(
        event: Changed,
        uow: &mut UnitOfWork,
        meta: &Metadata,
        State(script): State<Script>,
    ) -> Result<(), HandlerError> {
        let name = format!("{}{}", meta.aggregate_id(), event.n);
        script.play(name, uow, meta).await
    }

    #[event_handler]
    async fn close(
        event: Closed,
        uow: &mut UnitOfWork,
        meta: &Metadata,
        State(script): State<Script>,
    ) -> Result<(), HandlerError> {
        let name = format!("{}{}", meta.aggregate_id(), event.n);
        script.play(name, uow, meta).await
    }
}

/// A second handler of `Changed`, which runs first and names its effect as `audit1`.
pub fn auditing() -> Handlers {
    handlers_in!(self::auditing)
}

mod auditing {
    use super::*;

    #[event_handler]
    async fn audit(
        event: Changed,
        uow: &mut UnitOfWork,
        meta: &Metadata,
        State(script): State<Script>,
    ) -> Result<(), HandlerError> {
        script.play(format!("audit{}", event.n), uow, meta).await
    }
}

/// `move_stock` after a deploy that knows version 2.
pub fn upgraded() -> Handlers {
    handlers_in!(self::upgraded)
}

mod upgraded {
    use super::*;

    #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
    #[event(aggregate = "Order", name = "Changed", version = 2, upgrades = Changed)]
    struct ChangedV2 {
        number: u32,
    }

    impl From<Changed> for ChangedV2 {
        fn from(old: Changed) -> Self {
            Self { number: old.n }
        }
    }

    #[event_handler]
    async fn move_stock(
        event: ChangedV2,
        uow: &mut UnitOfWork,
        meta: &Metadata,
        State(script): State<Script>,
    ) -> Result<(), HandlerError> {
        script
            .play(
                format!("{}{}", meta.aggregate_id(), event.number),
                uow,
                meta,
            )
            .await
    }
}
