//! Which read the relay makes next, and when. Time is passed in.
//!
//! No position is trusted, because a lower id can commit later. A *pass* scans upwards until it
//! finds no more. After a wake-up it starts where the table ended a poll interval or two ago. A
//! *sweep* is a pass from the oldest pending row: it finds whatever the others missed, and runs on
//! every poll unless dead or held rows make it expensive. Between rare sweeps, a pass over the *tail*,
//! which is the newest pending rows, finds what committed late.
//!
//! Rows that came with no wake-up are likely to be followed by more, so passes then repeat, ever more slowly.
//!
//! While the log is followed, it says where each pass starts, and the polls stop unless a key is held.

use std::mem::take;
use std::time::Duration;

use tokio::time::Instant;

use crate::capture::LogEvent;
use crate::db::RowId;

/// A cheap look at the table.
#[derive(Clone, Debug)]
pub struct Peek {
    pub service: String,
    pub last_row: RowId,
    /// Only looked for on request, since it may lie behind many dead index entries.
    pub first_pending: Option<RowId>,
    pub any_held: bool,
    /// How many held events were ever discarded. Each frees a key, wherever its rows are.
    pub discards: u64,
    /// The time until the first scheduled event.
    pub next_due: Option<Duration>,
}

/// An expensive read waits this many times its own cost, and this much less if it has a reason.
const ROUTINE_REST: u32 = 20;
const URGENT_REST: u32 = 3;
const LONGEST_REST: Duration = Duration::from_secs(60);

/// The same for reads that walk all held keys, while cheap ones look after the newest.
const HELD_REST: u32 = 200;
const LONGEST_HELD_REST: Duration = Duration::from_secs(600);

/// The first and the longest pause between passes that repeat.
const ECHO: Duration = Duration::from_millis(25);
const LONGEST_ECHO: Duration = Duration::from_millis(400);

/// How often holds are looked at while there are any. Their own times decide what is retried.
const HOLD_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Peek { sweep: bool },
    Scan { after: RowId },
    Tail,
    Refill,
    Retry { all: bool },
}

/// What the window has room for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wants {
    pub scan: bool,
    /// Busy keys have stopped the scans, which only a sweep undoes.
    pub busy_keys_block_scan: bool,
    pub refill: bool,
    pub retry: bool,
}

/// The lower of a read's last two durations, so that one stall does not count.
#[derive(Clone, Copy, Debug, Default)]
struct Cost([Duration; 2]);

impl Cost {
    fn note(&mut self, took: Duration) {
        self.0 = [self.0[1], took];
    }

    fn times(self, factor: u32) -> Duration {
        self.0[0]
            .min(self.0[1])
            .saturating_mul(factor)
            .min(if factor == HELD_REST {
                LONGEST_HELD_REST
            } else {
                LONGEST_REST
            })
    }
}

#[derive(Debug)]
pub(crate) struct Schedule {
    poll_interval: Duration,
    poll_at: Instant,
    /// The table's last row at the last two polls.
    ends: Option<[RowId; 2]>,

    /// Where the running pass goes on.
    cursor: Option<RowId>,
    woken: bool,
    following: bool,
    /// A key may be held, and an operator can free it with no trace in the log.
    unsettled: bool,
    /// Where the log says that the next scan must start, at the latest.
    logged: Option<RowId>,
    pass_at: Instant,
    pass_cost: Cost,
    refilled_last: bool,
    /// Whether a wake-up has come since the last pass ended, and whether the running one has found rows.
    was_told: bool,
    has_found: bool,
    /// When the next pass repeats, and after what pause.
    echo: Option<(Instant, Duration)>,

    swept_at: Instant,
    sweep_wanted: bool,
    sweep_cost: Cost,
    /// What the peek of the running sweep cost, until its first scan is added.
    sweep_began: Option<Duration>,

    retry_at: Option<Instant>,
    retried_at: Instant,
    retry_cost: Cost,

    any_held: bool,
    discards: Option<u64>,
    tail_wanted: bool,
    tail_at: Instant,
    /// The last look at all holds: when it ended, and whether it left some that were due.
    all_retried: (Instant, bool),
    all_retry_cost: Cost,
}

impl Schedule {
    /// It begins with a sweep.
    pub fn new(poll_interval: Duration, now: Instant) -> Self {
        Self {
            poll_interval,
            poll_at: now,
            ends: None,
            cursor: None,
            woken: false,
            following: false,
            unsettled: false,
            logged: None,
            pass_at: now,
            pass_cost: Cost::default(),
            refilled_last: false,
            was_told: false,
            has_found: false,
            echo: None,
            swept_at: now,
            sweep_wanted: true,
            sweep_cost: Cost::default(),
            sweep_began: None,
            retry_at: None,
            retried_at: now,
            retry_cost: Cost::default(),
            any_held: false,
            discards: None,
            tail_wanted: false,
            tail_at: now,
            all_retried: (now, false),
            all_retry_cost: Cost::default(),
        }
    }

    /// Something was committed.
    pub fn wake(&mut self) {
        self.woken |= !self.following;
        self.was_told = true;
    }

    pub fn on_log(&mut self, event: LogEvent) {
        match event {
            LogEvent::Following(now) => {
                self.sweep_wanted |= now != self.following;
                self.following = now;
            }
            LogEvent::Committed(RowId(first)) => {
                let after = RowId(first.saturating_sub(1));
                self.logged = Some(self.logged.map_or(after, |known| known.min(after)));
            }
            LogEvent::Overdue => self.unsettled = true,
        }
    }

    /// A hold was stored, which is due at this time.
    pub fn held(&mut self, due: Instant) {
        self.unsettled = true;
        self.want_retry(due);
    }

    /// There are rows to send behind the cursor.
    pub fn want_sweep(&mut self) {
        self.sweep_wanted = true;
    }

    /// A hold is due at this time.
    pub fn want_retry(&mut self, at: Instant) {
        self.retry_at = Some(self.retry_at.map_or(at, |known| known.min(at)));
    }

    /// The read to start now, or else when to ask again.
    pub fn next(&mut self, now: Instant, wants: Wants) -> Result<Step, Instant> {
        let rest = match (self.sweep_wanted, self.any_held) {
            (true, _) => URGENT_REST,
            (false, true) => HELD_REST,
            (false, false) => ROUTINE_REST,
        };
        let sweep_at = self.swept_at + self.sweep_cost.times(rest);
        // An urgent sweep lets the one before it scan first, and waits for room.
        let urgent = self.sweep_wanted && wants.scan && self.sweep_began.is_none();
        let polls =
            !self.following || self.unsettled || self.sweep_wanted || wants.busy_keys_block_scan;
        let peek_at = match (urgent, polls) {
            (true, _) => sweep_at.min(self.poll_at),
            (false, true) => self.poll_at,
            (false, false) => now + LONGEST_REST,
        };
        if now >= peek_at {
            let sweep = now >= sweep_at;
            self.sweep_wanted &= !sweep;
            return Ok(Step::Peek { sweep });
        }

        if self.tail_wanted && wants.scan && self.cursor.is_none() {
            self.tail_wanted = false;
            return Ok(Step::Tail);
        }

        let (all_at, left_some) = self.all_retried;
        let rested = match left_some {
            true => all_at + self.all_retry_cost.times(URGENT_REST),
            false => self.retried_at + self.retry_cost.times(URGENT_REST),
        };
        let retry_at = self
            .retry_at
            .filter(|_| wants.retry)
            .map(|at| at.max(rested));
        if retry_at.is_some_and(|at| now >= at) {
            self.retry_at = None;
            let all = left_some || now >= all_at + self.all_retry_cost.times(HELD_REST);
            return Ok(Step::Retry { all });
        }

        let scan_at = match self.cursor {
            _ if !wants.scan => None,
            Some(_) => Some(now),
            None if self.woken || self.logged.is_some() => Some(self.pass_at),
            None => self.echo.map(|(at, _)| at.max(self.pass_at)),
        };
        let can_scan = scan_at.is_some_and(|at| now >= at);
        if wants.refill && !(can_scan && self.refilled_last) {
            self.refilled_last = true;
            return Ok(Step::Refill);
        }
        if can_scan {
            self.refilled_last = false;
            let known = [self.cursor.take(), self.logged.take()];
            let after = known.into_iter().flatten().min().unwrap_or_else(|| {
                self.woken = false;
                self.ends.map_or(RowId(0), |[older, _]| older)
            });
            return Ok(Step::Scan { after });
        }
        Err([retry_at, scan_at]
            .into_iter()
            .flatten()
            .fold(peek_at, Instant::min))
    }

    pub fn peeked(&mut self, peek: &Peek, sweep: bool, took: Duration, now: Instant) {
        if now >= self.poll_at {
            self.poll_at = now + self.poll_interval;
            let newer = self.ends.map_or(peek.last_row, |[_, newer]| newer);
            self.ends = Some([newer.min(peek.last_row), peek.last_row]);
        }
        if sweep {
            self.swept_at = now;
            self.cursor = peek
                .first_pending
                .map(|first| RowId(first.0.saturating_sub(1)));
            self.sweep_began = self.cursor.map(|_| took);
            if self.cursor.is_none() {
                self.sweep_cost.note(took);
            }
        } else {
            self.woken = true;
        }
        self.any_held = peek.any_held;
        self.tail_wanted = peek.any_held && !sweep && now >= self.tail_at;
        let known = self.discards.replace(peek.discards);
        self.sweep_wanted |= !sweep && known.is_some_and(|known| known != peek.discards);
        self.unsettled = peek.any_held || (self.unsettled && !sweep);
        if peek.any_held {
            self.want_retry(now.max(self.retried_at + self.retry_cost.times(ROUTINE_REST)));
        }
    }

    pub fn tailed(&mut self, first: Option<RowId>, took: Duration, now: Instant) {
        self.tail_at = now + took.saturating_mul(ROUTINE_REST).min(LONGEST_REST);
        self.cursor = first.map(|first| RowId(first.0.saturating_sub(1)));
    }

    /// The running scan has found rows.
    pub fn found_rows(&mut self) {
        self.has_found = true;
    }

    /// `resume` is where the pass goes on, unless it has found the end.
    pub fn scanned(&mut self, resume: Option<RowId>, took: Duration, now: Instant) {
        self.cursor = resume;
        if resume.is_none() {
            let (has_found, was_told) = (take(&mut self.has_found), take(&mut self.was_told));
            let pause = match has_found && !was_told {
                true => Some(ECHO),
                false => self.echo.map(|(_, pause)| pause * 2),
            };
            let pause = pause
                .filter(|pause| !self.following && *pause <= LONGEST_ECHO.min(self.poll_interval));
            self.echo = pause.map(|pause| (now + pause, pause));
        }
        match self.sweep_began.take() {
            Some(peek) => self.sweep_cost.note(peek + took),
            // Under a stream of commits, wake-ups then keep the database busy half the time at most.
            None if resume.is_none() => {
                self.pass_cost.note(took);
                self.pass_at = now + self.pass_cost.times(1);
            }
            None => {}
        }
    }

    pub fn retried(&mut self, all: bool, more: bool, took: Duration, now: Instant) {
        self.retried_at = now;
        if all {
            self.all_retried = (now, more);
            self.all_retry_cost.note(took);
        } else {
            self.retry_cost.note(took);
        }
        if more {
            self.want_retry(now);
        } else if self.poll_interval > HOLD_CHECK && self.unsettled {
            self.want_retry(now + HOLD_CHECK.max(self.retry_cost.times(ROUTINE_REST)));
        }
    }
}

#[cfg(test)]
mod tests;
