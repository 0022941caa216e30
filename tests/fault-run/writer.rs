//! A writer process: bursts of events through the unit of work, until it is killed.

use std::time::Duration;

use anyhow::ensure;
use futures_util::future::try_join_all;
use outbox_core::{Error, Outbox, UnitOfWork};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sea_orm::ConnectionTrait;
use tokio::sync::watch;
use tokio::time::sleep;
use uuid::Uuid;

use crate::account::{Account, KEYS, Line};
use crate::tables::{self, Books, DOOMED, LATE};

const TASKS: u64 = 3;
const PAUSE: Duration = Duration::from_millis(50);

/// Characters that an escape or a character set could spoil.
const AWKWARD: &str = "\"'\\ \n\té 🦀";

#[derive(clap::Args)]
pub struct Flags {
    writers_url: String,
    consumers_url: String,
    seed: u64,
    /// How many events it may be ahead of the consumers. This keeps every part busy to the end.
    lead: i64,
    hot_every: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Commit,
    CommitLate,
    FailAtCommit,
    RollBack,
    Drop,
}

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let outbox = Outbox::new(tables::pool(&flags.writers_url, 6).await?);
    let books = Books::open(&flags.writers_url, &flags.consumers_url).await?;
    let (gate, open) = watch::channel(false);
    let pace = async {
        loop {
            if let (Ok(committed), Ok(applied), Ok(lost)) = (
                books.committed().await,
                books.applied().await,
                books.written_off().await,
            ) {
                gate.send_replace(committed < applied + lost + flags.lead);
            }
            sleep(PAUSE).await;
        }
    };
    let seeds = (0..TASKS).map(|task| flags.seed.wrapping_mul(TASKS).wrapping_add(task));
    tokio::select! {
        never = pace => never,
        ended = try_join_all(seeds.map(|seed| write(&outbox, open.clone(), seed, flags.hot_every))) => ended.map(drop),
    }
}

/// Gives each of that many further keys a few events.
pub async fn start_hanging_keys(url: &str, count: i64) -> anyhow::Result<()> {
    let outbox = Outbox::new(tables::pool(url, 1).await?);
    for key in KEYS..KEYS + count {
        let account = format!("INSERT INTO accounts VALUES ({key}, 0, 1)");
        outbox.db().execute_unprepared(&account).await?;
        let (uow, _) = prepare(&outbox, key, 2, Fate::Commit).await?;
        uow.commit().await?;
    }
    Ok(())
}

async fn write(
    outbox: &Outbox,
    mut open: watch::Receiver<bool>,
    seed: u64,
    hot_every: u32,
) -> anyhow::Result<()> {
    let mut random = StdRng::seed_from_u64(seed);
    loop {
        open.wait_for(|open| *open).await?;
        // A few keys are hot, so that writers race and one key's commits follow each other closely.
        let keys = if random.random_ratio(1, hot_every) {
            4
        } else {
            KEYS
        };
        let key = random.random_range(0..keys);
        let fate = match random.random_range(0..200) {
            0 => Fate::CommitLate,
            1..8 => Fate::FailAtCommit,
            8..14 => Fate::RollBack,
            14..20 => Fate::Drop,
            _ => Fate::Commit,
        };
        match prepare(outbox, key, random.random_range(1..=12), fate).await {
            Ok((uow, _)) if fate == Fate::RollBack => drop(uow.rollback().await),
            Ok(_) if fate == Fate::Drop => {}
            Ok((uow, lines)) => commit(outbox, uow, &lines[0]).await?,
            Err(Error::Conflict { .. }) => {}
            Err(_outage) => sleep(PAUSE).await,
        }
    }
}

async fn prepare(
    outbox: &Outbox,
    key: i64,
    burst: usize,
    fate: Fate,
) -> Result<(UnitOfWork, Vec<Line>), Error> {
    let mut uow = outbox.begin().await?;
    let mut account = uow.load::<Account>(key).await?;
    let mut lines = Vec::new();
    for place in 1..=burst {
        let mark = match fate {
            Fate::CommitLate if place == burst => LATE,
            Fate::FailAtCommit if place == burst => DOOMED,
            _ => "",
        };
        let memo = format!("{} {AWKWARD} {mark}", Uuid::new_v4());
        account.book(memo.clone());
        lines.push(Line {
            account: key,
            number: account.entries,
            memo,
        });
    }
    uow.save(&mut account).await?;
    tables::add_to_ledger(&uow, &lines).await?;
    Ok((uow, lines))
}

/// Commits, and fails if the ledger contradicts what the outbox said of the commit.
async fn commit(outbox: &Outbox, uow: UnitOfWork, line: &Line) -> anyhow::Result<()> {
    let said = match uow.commit().await {
        Ok(()) => true,
        Err(Error::CommitUnknown(commit)) => persist(async || outbox.settle(&commit).await).await,
        Err(_) => false,
    };
    let found = persist(async || tables::is_in_ledger(outbox.db(), line).await).await;
    ensure!(
        said == found,
        "{:?}: committed is {said}, but in the ledger is {found}",
        line.memo
    );
    Ok(())
}

async fn persist<T, E>(ask: impl AsyncFn() -> Result<T, E>) -> T {
    loop {
        match ask().await {
            Ok(answer) => return answer,
            Err(_outage) => sleep(PAUSE).await,
        }
    }
}
