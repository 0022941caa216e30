//! A consumer's settings, and the checks made at its start.

use std::sync::Arc;
use std::time::Duration;

use outbox_core::{Around, Handlers, Outbox};
use tokio_util::sync::CancellationToken;

use super::capacity::Capacity;
use super::instance::{Instance, STARTING};
use super::intake::{Intake, SUBSCRIBING};
use super::membership::{Membership, Named};
use super::policy::Policy;
use super::replay::Replays;
use super::routes::Routes;
use super::turns::{Turns, or_shared};
use super::{Consumer, driver, upkeep};
use crate::broker::seam::PREFETCH;
use crate::db::Schema;
use crate::error::check_name;
use crate::group::{Shards, Share};
use crate::inbox::Inbox;
use crate::status::Gauges;
use crate::task::{Backoff, HealthLog, check_duration};
use crate::telemetry::metrics;
use crate::{Broker, Error, Keep, Part, Replay, text};

/// The settings of a [`Consumer`]. Only [`handlers`](Self::handlers) is required.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    inbox: Inbox,
    broker: Broker,
    handlers: Handlers,
    concurrency: Option<usize>,
    shards: Option<usize>,
    policy: Policy,
    shutdown_grace: Duration,
    keep_inbox: Option<Keep>,
    retiring: Vec<String>,
    producers: Vec<Outbox>,
}

impl ConsumerBuilder {
    pub(super) fn new(group: String, outbox: &Outbox, broker: &Broker) -> Self {
        Self {
            inbox: Inbox::new(outbox.clone(), group, Duration::from_secs(30)),
            broker: broker.clone(),
            handlers: Handlers::new(),
            concurrency: None,
            shards: None,
            policy: Policy::default(),
            shutdown_grace: Duration::from_secs(20),
            keep_inbox: None,
            retiring: Vec::new(),
            producers: Vec::new(),
        }
    }

    /// Adds handlers, usually `handlers_in!(crate)`.
    pub fn handlers(mut self, handlers: Handlers) -> Self {
        self.handlers = self.handlers.and(handlers);
        self
    }

    /// Lends a value to the handlers that take `State<T>`. There is one value of each type.
    pub fn state<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.inbox.states.insert(value);
        self
    }

    /// Runs an `async fn` [around](Around) every handler, inside its transaction, in replays too.
    /// Of several, the first is the outermost.
    pub fn around(mut self, code: impl for<'a> Around<'a>) -> Self {
        self.inbox.middleware.add(code);
        self
    }

    /// Passes these headers of an event on to the events that its handlers record or schedule.
    ///
    /// ```no_run
    /// # async fn run(billing: outbox_runtime::ConsumerBuilder) -> Result<(), outbox_runtime::Error> {
    /// let consumer = billing.inherit_headers(["tenant"]).start().await?;
    /// # Ok(()) }
    /// ```
    pub fn inherit_headers(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.inbox.middleware.inherit(names);
        self
    }

    /// Sets how many keys run at once. Each takes a connection, so the default is half the pool.
    ///
    /// A higher number is lowered to what the database can serve: the pool's size less one, which
    /// parking needs, and 1 on SQLite. Retries of messages that took long to fail get half at most.
    /// A handler that is late, takes batches or has a `concurrency` of its own does not count here.
    pub fn concurrency(mut self, keys: usize) -> Self {
        self.concurrency = Some(keys);
        self
    }

    /// Spreads a group on RabbitMQ or NATS over this many queues, from 1 to 32, which its instances share out.
    /// A key is always in one of them. A relay of version 0.1 does not send what that needs, so upgrade those first.
    ///
    /// The number is stored in the group's database, and all instances follow the one that was named
    /// last. It is 1 at first. A change takes place while the group runs, and keeps every event and
    /// its order. Other brokers ignore it: on Kafka, the partitions are the shards.
    ///
    /// ```no_run
    /// # async fn run(billing: outbox_runtime::ConsumerBuilder) -> Result<(), outbox_runtime::Error> {
    /// let consumer = billing.shards(8).start().await?;
    /// # Ok(()) }
    /// ```
    pub fn shards(mut self, count: usize) -> Self {
        self.shards = Some(count);
        self
    }

    /// Sets how long one handler may run before it is rolled back and has used an attempt. The
    /// default is 30 s. About 2 s later, the server evicts a process that froze inside a handler.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.inbox.handler_timeout = timeout;
        self
    }

    /// Sets the number of failed attempts after which a message is dead. The default is 20, which
    /// the default back-off spreads over about an hour.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.policy.max_attempts = attempts;
        self
    }

    /// Sets the wait after a message's first failure, and the longest that it doubles to. The
    /// defaults are 1 s and 5 min.
    pub fn retry_backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.policy.backoff = Backoff { first, longest };
        self
    }

    /// Sets how long a message may be parked before each `HandlerError::retry_after` uses an attempt, so that
    /// it is dead in the end. The default is a day.
    pub fn retry_after_limit(mut self, limit: Duration) -> Self {
        self.policy.retry_after_limit = limit;
        self
    }

    /// Lets a key's later events run once a message is dead. **This gives up their order.** The
    /// dead message stays parked for an operator. By default it holds its key.
    pub fn continue_past_dead(mut self, go_on: bool) -> Self {
        self.policy.continue_past_dead = go_on;
        self
    }

    /// Sets how long a shutdown waits for running handlers before it rolls them back. The default
    /// is 20 s.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.shutdown_grace = grace;
        self
    }

    /// Sets how long the group's inbox rows stay, and stores that in its database. Without it the
    /// group follows what is stored, which is 14 days at first.
    pub fn keep_inbox(mut self, keep: impl Into<Keep>) -> Self {
        self.keep_inbox = Some(keep.into());
        self
    }

    /// Says that the handler of this name is gone for good. Once no running instance has it, its
    /// record, its kept copies and the bindings that only it needed are dropped.
    ///
    /// Without this, the group keeps a copy of each of its events in case it returns, until the
    /// group has run without it for as long as the inbox is kept.
    pub fn retire(mut self, handler: impl Into<String>) -> Self {
        self.retiring.push(handler.into());
        self
    }

    /// [Audits](crate::Audit) the group against this producer's database, which is only read, every
    /// 30 s. What is missing shows in the log, the status and the metrics. Call it once for each
    /// producer. The group's own database is always audited.
    pub fn audit(mut self, producer: &Outbox) -> Self {
        self.producers.push(producer.clone());
        self
    }

    /// Starts on a replay through the handler of this name, with this group's state, concurrency
    /// and time-out.
    pub fn replay(&self, handler: impl Into<String>) -> Replay {
        Replay {
            handler: Some(handler.into()),
            ..self.replay_all()
        }
    }

    /// Starts on a replay through all of this group's handlers. They run in one pass, as they do in
    /// a consumer, so each key's events keep their order across the handlers.
    ///
    /// ```no_run
    /// # async fn feed(ledger: outbox_runtime::ConsumerBuilder) -> Result<(), outbox_runtime::Error> {
    /// ledger.replay_all().run("accounts.jsonl", drop).await?;
    /// let consumer = ledger.start().await?;
    /// # Ok(()) }
    /// ```
    pub fn replay_all(&self) -> Replay {
        Replay {
            inbox: self.inbox.clone(),
            broker: self.broker.clone(),
            handlers: self.handlers.clone(),
            handler: None,
            concurrency: self.shared_slots().unwrap_or(0),
            keep_inbox: self.keep_inbox,
            choices: Default::default(),
        }
    }

    /// Makes the group's queue for these handlers and starts nothing, so that the group gets
    /// events from now on. It needs the broker, and no state. If the database is ready it records the
    /// handlers too, so that instances which lack them keep their events.
    pub async fn declare(&self) -> Result<(), Error> {
        let record = self.record(&self.capacity()?)?;
        let recorded = record.register(false).await;
        let subscription = record.subscription().await?;
        self.broker.transport().declare(&subscription).await?;
        if let Err(error) = async { recorded.and(record.note_bound().await) }.await {
            let (group, reason) = (&self.inbox.group, text::with_causes(&error));
            tracing::warn!(
                "group {group} is declared, and its handlers are not recorded: {reason}"
            );
        }
        Ok(())
    }

    /// Checks the settings, the handlers and the schema, and joins the group.
    ///
    /// A server that is merely out of reach is no error: the consumer waits for it, and its
    /// [`health`](Consumer::health) says so. A server that refuses, as for a wrong password, is one.
    pub async fn start(mut self) -> Result<Consumer, Error> {
        self.handlers.check(&self.inbox.states)?;
        let capacity = self.capacity()?;
        let record = self.record(&capacity)?;
        self.policy.check()?;
        self.inbox.middleware.check()?;
        check_duration("the handler time-out", self.inbox.handler_timeout)?;
        if !self.shutdown_grace.is_zero() {
            check_duration("the shutdown grace", self.shutdown_grace)?;
        }

        let name = self.inbox.group.clone();
        let (health, stop) = (
            HealthLog::new(format!("group {name}")),
            CancellationToken::new(),
        );
        let transport = self.broker.transport().clone();
        let db = self.inbox.outbox.database();
        let outage = match self.register(&record).await {
            Err(Error::Outbox(error)) if db.classify(&error).is_transient() => Some(error),
            recorded => recorded.map(|()| None)?,
        };
        let mut subscription = record.routes().subscription.clone();
        let subscribe = async {
            subscription = record.subscription().await?;
            subscription.reads = Share::default().among(subscription.shards);
            transport.subscribe(&subscription).await
        };
        let deliveries = match outage {
            None => match subscribe.await {
                Ok(deliveries) => {
                    // Should this fail, the heartbeat tries again.
                    let _ = record.note_bound().await;
                    Some(deliveries)
                }
                Err(error) if error.is_outage() => {
                    health.begin(Part::Broker, SUBSCRIBING, &error);
                    None
                }
                Err(refusal) => {
                    let _ = record.table().leave(record.instance).await;
                    return Err(refusal.into());
                }
            },
            // Nothing is bound before it is recorded, but a relay in this process must wait for the group.
            Some(error) => {
                drop(subscribe);
                health.begin(Part::Database, STARTING, &error);
                if transport.is_local() {
                    transport.declare(&subscription).await?;
                }
                None
            }
        };

        let turns = Turns::new(&self.handlers, &capacity);
        self.inbox.late_connections = or_shared(capacity.late, &turns.shared);
        let group = Arc::new(Instance {
            record,
            turns,
            share: Default::default(),
            notes: Default::default(),
            reached_at: tokio::time::Instant::now().into(),
            attempts: Default::default(),
            large_turn: Default::default(),
            inbox: self.inbox,
            policy: self.policy,
            health: health.clone(),
            stop: stop.clone(),
        });
        let intake = Intake::new(group.clone(), transport, subscription, deliveries);
        for handler in self.handlers.iter() {
            metrics::handler(&name, handler.name());
        }
        metrics::unwanted(&name, 0);
        let (gauges, alive) = (Gauges::new(group.db()), health.alive());
        let kept = gauges.clone();
        let task = tokio::spawn(async move {
            let _alive = alive;
            tokio::select! {
                () = driver::run(group.clone(), intake, (self.handlers, capacity.limits), self.shutdown_grace) => {}
                never = upkeep::run(&group, &self.broker, &kept, &self.producers) => match never {},
            }
            metrics::queue(group.name(), 0, None);
            // Otherwise the others take it for stopped when its heartbeat is overdue.
            let leaving = group.record.table().leave(group.record.instance);
            let _ = tokio::time::timeout(Duration::from_secs(3), leaving).await;
        });
        Ok(Consumer {
            health,
            gauges,
            stop: stop.drop_guard(),
            task,
        })
    }

    async fn register(&self, record: &Membership) -> Result<(), Error> {
        let (db, group) = (self.inbox.outbox.database(), self.inbox.group.clone());
        Schema::of(db).check_inbox().await?;
        if let Some((handler, _)) = Replays(db, &group).unfinished().await?.pop_last() {
            return Err(Error::UnfinishedReplay { group, handler });
        }
        record.register(true).await?;
        Ok(record.retire_absent().await?)
    }

    fn record(&self, capacity: &Capacity) -> Result<Membership, Error> {
        check_name("the group name", &self.inbox.group)?;
        let refusal = || {
            Error::setting(
                "the number of shards",
                format!("it must be from 1 to {}", Shards::MOST),
            )
        };
        let shards = self
            .shards
            .map(|count| Shards::new(count).ok_or_else(refusal));
        let named = Named {
            keep_inbox: self.keep_inbox,
            shards: shards
                .transpose()?
                .filter(|_| self.broker.transport().has_shards()),
        };
        let servers = (self.inbox.outbox.database(), &self.broker);
        let record = Membership::new(
            servers,
            &self.inbox.group,
            &self.handlers,
            self.retiring.clone(),
            (named, capacity.limits.prefetch as u16),
        );
        if record.own().is_empty() {
            let reason = "it takes no event; pass handlers to `.handlers(..)`";
            return Err(Error::setting("the group", reason));
        }
        Ok(record)
    }

    fn capacity(&self) -> Result<Capacity, Error> {
        let (group, connections) = (&self.inbox.group, self.inbox.outbox.database().writers());
        let pools = Routes::new(group, &self.handlers, None).pools();
        let capacity = Capacity::new(&self.handlers, (connections, self.shared_slots()?), &pools);
        for handler in self.handlers.iter() {
            let slots = capacity
                .own
                .get(handler.name())
                .map(|slots| slots.unwrap_or(1));
            if let Some((slots, wanted)) = slots
                .zip(handler.settings().concurrency)
                .filter(|(slots, wanted)| slots < wanted)
            {
                tracing::warn!(
                    "group {group} runs {slots} calls of {} at once and not {wanted}: each holds a connection, and its \
                     database pool has no more. Enlarge that, or give the handler `transaction = \"late\"`",
                    handler.name()
                );
            }
        }
        Ok(capacity)
    }

    fn shared_slots(&self) -> Result<usize, Error> {
        if self.concurrency == Some(0) {
            return Err(Error::setting("the concurrency", "it must be at least 1"));
        }
        let pool = self.inbox.outbox.database().writers();
        let most = pool.saturating_sub(1).clamp(1, PREFETCH.into());
        let running = self.concurrency.unwrap_or(pool / 2).clamp(1, most);
        if let Some(wanted) = self.concurrency.filter(|wanted| *wanted > running) {
            tracing::warn!(
                "group {} runs {running} keys at once and not {wanted}: its database pool or its prefetch allows no more",
                self.inbox.group
            );
        }
        Ok(running)
    }
}
