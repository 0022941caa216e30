//! A run from start to end: faults under traffic, then the drain, then the counts.

use std::time::Duration;

use anyhow::ensure;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use outbox_tests::PATIENCE;
use tokio::time::{Instant, sleep};

use crate::Settings;
use crate::audit::audit;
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
    let mut delivered_late = 0;
    let ended = async {
        for role in [Role::Consumer, Role::Relay, Role::Writer] {
            stage.start(role).await?;
        }
        sleep(SETTLING).await;
        disturb(&stage, settings, &mut progress).await?;
        println!("faults: {}", settings.faults);
        stage.stop(Role::Writer).await?;
        let wait = stage.books.longest_healthy_wait().await?;
        println!("longest wait of a healthy key: {wait:.1?}");
        stage.books.end_hanging().await?;
        if settings.without.is_none() {
            mend(&stage, settings, &mut progress, &mut delivered_late).await?;
        }
        drain(&stage, &mut progress).await
    };
    let ended = ended.await;

    let (pending, parked) = stage.books.waiting().await?;
    let mut counts = stage.books.compare().await?;
    counts.reordered = counts.reordered.saturating_sub(delivered_late);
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
    let mut planned = plan(settings).into_iter().peekable();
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

/// Once all that can arrive has, compares the audit with the checker, and has it deliver the rest.
/// `late` becomes the number of reorderings that this delivery caused.
async fn mend(
    stage: &Stage,
    settings: Settings,
    progress: &mut Progress,
    late: &mut usize,
) -> anyhow::Result<()> {
    let books = &stage.books;
    let report = loop {
        settle(stage, progress).await?;
        let report = audit(stage, &[]).await?;
        if report.unchecked == 0 && books.waiting().await? == (0, 0) {
            break report;
        }
    };
    let rows = Vec::from_iter(report.events.iter().map(|event| event.id));
    let (found, lost, before) = (
        books.events(&rows).await?,
        books.lost().await?,
        books.compare().await?,
    );
    println!(
        "missing by the checker: {}\nmissing by the audit: {}",
        lost.len(),
        found.len()
    );
    ensure!(found == lost, "the checker and the audit disagree");
    ensure!(
        lost.is_empty() || settings.has_losses(),
        "events are missing, and no fault explains it"
    );

    let report = audit(stage, &["--deliver", "--out-of-order"]).await?;
    settle(stage, progress).await?;
    *late = books.compare().await?.reordered - before.reordered;
    println!(
        "delivered by the audit: {}\nof their effects, out of order: {late}",
        report.delivered
    );
    Ok(())
}

/// Ends when nothing is pending, parked or kept.
async fn settle(stage: &Stage, progress: &mut Progress) -> anyhow::Result<()> {
    loop {
        sleep(TICK * 5).await;
        stage.call_roll()?;
        progress.note(stage.books.applied().await.ok(), false)?;
        if stage.books.waiting().await? == (0, 0) {
            return Ok(());
        }
    }
}

/// Ends when nothing is left anywhere, duplicates included.
async fn drain(stage: &Stage, progress: &mut Progress) -> anyhow::Result<()> {
    let books = &stage.books;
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
