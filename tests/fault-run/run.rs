//! A run from start to end: faults under traffic, then the drain, then the counts.

use std::time::Duration;

use anyhow::ensure;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use outbox_tests::PATIENCE;
use tokio::time::{Instant, sleep};

use crate::Settings;
use crate::broker::SETTLING;
use crate::checker::Counts;
use crate::schedule::{Role, plan};
use crate::stage::Stage;

const TICK: Duration = Duration::from_millis(100);

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    println!("{settings:?}");
    let stage = Stage::set(settings).await?;
    let started = Instant::now();
    let mut progress = Progress {
        applied: 0,
        since: started,
        longest_halt: Duration::ZERO,
    };
    let ended = async {
        for role in [Role::Consumer, Role::Relay, Role::Writer] {
            stage.start(role).await?;
        }
        sleep(SETTLING).await;
        disturb(&stage, settings, &mut progress).await?;
        println!("faults: {}", settings.faults);
        drain(&stage, &mut progress).await
    };
    let ended = ended.await;

    let (pending, parked) = stage.books.waiting().await?;
    let counts = stage.books.compare().await?;
    println!("seconds: {}", started.elapsed().as_secs());
    println!("longest halt with no fault: {:.1?}", progress.longest_halt);
    println!("committed: {}", stage.books.committed().await?);
    println!("still pending: {pending}\nstill parked: {parked}\n{counts}");
    ended?;
    ensure!(counts == Counts::default(), "a promise was broken");
    Ok(())
}

/// Ends when every fault is over and enough events are committed.
async fn disturb(stage: &Stage, settings: Settings, progress: &mut Progress) -> anyhow::Result<()> {
    let mut planned = plan(settings.seed, settings.events, settings.faults)
        .into_iter()
        .peekable();
    let mut active = FuturesUnordered::new();
    loop {
        // Faults go on meanwhile: a look at a database that is down lasts until one restarts it.
        let mut look = std::pin::pin!(async {
            sleep(TICK).await;
            (stage.books.applied().await, stage.books.committed().await)
        });
        let disturbed = !active.is_empty();
        let (applied, committed) = loop {
            tokio::select! {
                seen = &mut look => break seen,
                Some(undone) = active.next() => undone?,
            }
        };
        stage.call_roll()?;
        progress.note(applied.ok(), disturbed)?;
        while let Some(fault) = planned.next_if(|fault| fault.after <= progress.applied) {
            active.push(stage.inflict(fault));
        }
        let enough = committed.is_ok_and(|committed| committed >= settings.events.into());
        if enough && planned.peek().is_none() && active.is_empty() {
            return Ok(());
        }
    }
}

/// Ends when nothing is left anywhere, duplicates included.
async fn drain(stage: &Stage, progress: &mut Progress) -> anyhow::Result<()> {
    let books = &stage.books;
    stage.stop(Role::Writer).await?;
    loop {
        sleep(TICK * 10).await;
        stage.call_roll()?;
        progress.note(books.applied().await.ok(), false)?;
        if books.waiting().await? != (0, 0) || books.compare().await?.lost > 0 {
            continue;
        }
        // The broker's backlog leaves out what a running consumer has prefetched.
        stage.stop(Role::Relay).await?;
        if stage.broker.backlog().await? > 0 {
            continue;
        }
        stage.stop(Role::Consumer).await?;
        if stage.broker.backlog().await? == 0 && books.waiting().await? == (0, 0) {
            return Ok(());
        }
        stage.start(Role::Consumer).await?;
    }
}

/// Notices a stall: no fault is active, and yet nothing is applied.
struct Progress {
    applied: i64,
    since: Instant,
    longest_halt: Duration,
}

impl Progress {
    fn note(&mut self, applied: Option<i64>, disturbed: bool) -> anyhow::Result<()> {
        let applied = applied.unwrap_or(self.applied);
        if disturbed || applied > self.applied {
            (self.applied, self.since) = (applied, Instant::now());
        }
        self.longest_halt = self.longest_halt.max(self.since.elapsed());
        ensure!(
            self.longest_halt < PATIENCE,
            "stalled: nothing was applied for {PATIENCE:?}"
        );
        Ok(())
    }
}
