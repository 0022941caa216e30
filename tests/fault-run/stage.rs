//! The servers and processes of a run, and doing a fault to them.

use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::{bail, ensure};
use outbox_core::Outbox;
use outbox_tests::{Engine, Process, Server, TestDb};
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::broker::Broker;
use crate::schedule::{Ending, Fault, Harm, Role};
use crate::tables::{self, Books};
use crate::{Guard, Settings, consumer, writer};

/// Long enough for a relay to mark what the broker has confirmed.
const MARKING: std::time::Duration = std::time::Duration::from_secs(1);

/// A fault holds the lock of what it harms.
pub struct Stage {
    actors: Vec<Actor>,
    pub books: Books,
    pub broker: Broker,
    broker_turn: Mutex<()>,
    deploy_turn: Mutex<()>,
    pub writers_url: String,
    pub consumers_url: String,
    database: Mutex<Server>,
    settings: Settings,
    next_seed: AtomicU64,
}

struct Actor {
    role: Role,
    number: usize,
    /// Whether a consumer runs the version that lacks a handler.
    is_old: AtomicBool,
    process: Mutex<Option<Process>>,
}

impl Stage {
    /// Starts the servers, and makes the tables and the group's queue.
    pub async fn set(settings: Settings) -> anyhow::Result<Self> {
        let engine = Engine::from(settings.engine);
        let (database, broker) = tokio::join!(
            Server::start(engine),
            Broker::start(settings.broker, settings.cluster)
        );
        let (writers, consumers) = (TestDb::on(&database).await, TestDb::on(&database).await);
        for db in [&writers, &consumers] {
            Outbox::new(db.connect().await).migrate().await?;
        }
        consumer::builder(consumers.url(), &broker.url(), 2, (false, settings.shards))
            .await?
            .declare()
            .await?;
        tables::create(&writers, &consumers).await;
        writer::start_hanging_keys(writers.url(), settings.hanging).await?;
        if settings.fail_over {
            database.standby().await;
        }
        if settings.without == Some(Guard::Inbox) {
            tables::break_inbox(&consumers).await;
        }
        let instances = if settings.shards.is_some() { 3 } else { 2 };
        let cast = [
            (Role::Writer, 2),
            (Role::Relay, 3),
            (Role::Consumer, instances),
        ];
        let actors = cast.into_iter().flat_map(|(role, count)| {
            (0..count).map(move |number| Actor {
                role,
                number,
                is_old: AtomicBool::new(false),
                process: Mutex::default(),
            })
        });
        Ok(Self {
            actors: actors.collect(),
            books: Books::open(writers.url(), consumers.url()).await?,
            broker,
            broker_turn: Mutex::default(),
            deploy_turn: Mutex::default(),
            writers_url: writers.url().into(),
            consumers_url: consumers.url().into(),
            database: Mutex::new(database),
            settings,
            next_seed: AtomicU64::new(settings.seed << 20),
        })
    }

    pub async fn start(&self, role: Role) -> anyhow::Result<()> {
        for actor in self.cast_as(role) {
            *actor.process.lock().await = Some(self.spawn(actor)?);
        }
        Ok(())
    }

    pub async fn stop(&self, role: Role) -> anyhow::Result<()> {
        for actor in self.cast_as(role) {
            if let Some(mut process) = actor.process.lock().await.take() {
                actor.end(&mut process, Ending::Stop).await?;
            }
        }
        Ok(())
    }

    /// Fails if a process has ended by itself.
    pub fn call_roll(&self) -> anyhow::Result<()> {
        for actor in &self.actors {
            if let Ok(Some(process)) = actor.process.try_lock().as_deref_mut() {
                actor.expect_running(process)?;
            }
        }
        Ok(())
    }

    /// Does the harm, and ends when it is undone.
    pub async fn inflict(&self, fault: Fault) -> anyhow::Result<()> {
        sleep(fault.delay).await;
        match fault.harm {
            Harm::Restart(role, _) | Harm::Pause(role) => {
                return self.harm_process(role, fault).await;
            }
            Harm::RestartDatabase(ending) => {
                restart(&*self.database.lock().await, ending, fault).await
            }
            Harm::RestartBroker(ending) => {
                let _turn = self.broker_turn.lock().await;
                restart(self.broker.node(fault.pick), ending, fault).await;
            }
            Harm::PauseBroker => {
                let _turn = self.broker_turn.lock().await;
                announce(fault, "");
                self.broker.node(fault.pick).pause().await;
                sleep(fault.lasts).await;
                self.broker.node(fault.pick).resume().await;
            }
            Harm::FailOver => {
                let database = self.database.lock().await;
                // A primary that has just restarted shows commits that its standby may lack.
                database.standby().await;
                announce(fault, "");
                database.fail_over().await;
                database.standby().await;
            }
            Harm::FillBroker => {
                let _turn = self.broker_turn.lock().await;
                announce(fault, "");
                self.broker.limit().await;
                sleep(fault.lasts).await;
                self.broker.lift_limit().await;
            }
            Harm::RollDeploy => {
                let _turn = self.deploy_turn.lock().await;
                announce(fault, "");
                for is_old in [true, false] {
                    for actor in self.cast_as(Role::Consumer) {
                        actor.is_old.store(is_old, Ordering::Relaxed);
                        if let Some(process) = &mut *actor.process.lock().await {
                            actor.end(process, Ending::Stop).await?;
                            *process = self.spawn(actor)?;
                        }
                        sleep(fault.lasts / 2).await;
                    }
                }
            }
            Harm::Lose(loss) => {
                // A lost event that a harmed relay sent again would arrive after later ones.
                let _turns = (self.broker_turn.lock().await, self.database.lock().await);
                let mut relays = Vec::new();
                for relay in self.cast_as(Role::Relay) {
                    relays.push(relay.process.lock().await);
                }
                sleep(MARKING).await;
                announce(fault, "");
                self.broker.lose(loss).await?;
                sleep(MARKING).await;
                while self.books.write_off(self.settings.lead()).await.is_err() {
                    sleep(MARKING).await;
                }
            }
        }
        Ok(())
    }

    async fn harm_process(&self, role: Role, fault: Fault) -> anyhow::Result<()> {
        // Harming the consumer that stands by would show little.
        let pick = match (role, self.books.active_member().await) {
            (Role::Consumer, Ok(member)) => member.try_into()?,
            _ => fault.pick,
        };
        let cast: Vec<_> = self.cast_as(role).collect();
        let actor = cast[pick % cast.len()];
        let Some(process) = &mut *actor.process.lock().await else {
            bail!("{role:?} {} was not started", actor.number);
        };
        announce(fault, &format!(" of process {}", process.id()));
        if let Harm::Restart(_, ending) = fault.harm {
            actor.end(process, ending).await?;
            sleep(fault.lasts).await;
            *process = self.spawn(actor)?;
        } else {
            actor.expect_running(process)?;
            process.pause();
            sleep(fault.lasts).await;
            process.resume();
        }
        Ok(())
    }

    fn cast_as(&self, role: Role) -> impl Iterator<Item = &Actor> {
        self.actors.iter().filter(move |actor| actor.role == role)
    }

    fn spawn(&self, actor: &Actor) -> anyhow::Result<Process> {
        let this = std::env::current_exe()?;
        let (writers, consumers) = (&*self.writers_url, &*self.consumers_url);
        let broker = &*self.broker.url();
        let seed = &*self.next_seed.fetch_add(1, Ordering::Relaxed).to_string();
        let lead = &*self.settings.lead().to_string();
        let pool = &*self.settings.connections().to_string();
        let hot = &*self.settings.hot_every().to_string();
        let number = &*actor.number.to_string();
        let shards = (self.settings.shards)
            .map(|count| format!("--shards={}", count + u8::from(actor.number == 1)));
        let (program, arguments) = match actor.role {
            Role::Writer => (this, vec!["writer", writers, consumers, seed, lead, hot]),
            Role::Consumer => {
                let mut arguments = vec!["consumer", consumers, broker, seed, number, pool];
                arguments.extend(actor.is_old.load(Ordering::Relaxed).then_some("--old"));
                arguments.extend(shards.as_deref());
                (this, arguments)
            }
            Role::Relay if self.settings.without == Some(Guard::Ordering) => {
                (this, vec!["textbook-relay", writers, broker])
            }
            Role::Relay => (
                this.with_file_name("outbox"),
                vec![
                    "relay",
                    "--lease=2s",
                    if self.settings.cdc {
                        "--mode=cdc"
                    } else {
                        "--mode=poll"
                    },
                    "--database-url",
                    writers,
                    "--broker-url",
                    broker,
                ],
            ),
        };
        ensure!(
            program.exists(),
            "{program:?} is missing: run `cargo build --workspace --all-features --bins`"
        );
        // This shell's settings for `outbox` must not reach it.
        Ok(Process::spawn(
            Command::new(program).args(arguments).env_clear(),
        ))
    }
}

impl Actor {
    async fn end(&self, process: &mut Process, ending: Ending) -> anyhow::Result<()> {
        self.expect_running(process)?;
        match ending {
            Ending::Kill => process.kill(),
            Ending::Stop => process.terminate(),
        }
        let status = process.wait().await;
        // It has no code if the signal ended it, as before it listens for one.
        ensure!(
            status.code().is_none_or(|code| code == 0),
            "{:?} {} stopped with {status}",
            self.role,
            process.id()
        );
        Ok(())
    }

    fn expect_running(&self, process: &mut Process) -> anyhow::Result<()> {
        ensure!(
            process.is_running(),
            "{:?} {} ended by itself",
            self.role,
            process.id()
        );
        Ok(())
    }
}

async fn restart(server: &Server, ending: Ending, fault: Fault) {
    announce(fault, "");
    match ending {
        Ending::Kill => server.kill().await,
        Ending::Stop => server.stop().await,
    }
    sleep(fault.lasts).await;
    server.restart().await;
}

fn announce(fault: Fault, victim: &str) {
    let now = chrono::Utc::now().format("%T%.3f");
    println!(
        "{now} after {} events: {:?}{victim} for {:.1?}",
        fault.after, fault.harm, fault.lasts
    );
}
