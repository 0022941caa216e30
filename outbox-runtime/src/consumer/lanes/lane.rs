//! One key's deliveries, and what is under way for it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Job, Line, SLOW};
use crate::group::parked::{Due, Pace};
use crate::message::Key;
use crate::task::Backoff;

/// A shorter lane is not worth parking while it moves.
pub(super) const OVERFLOW: usize = 32;

/// If a full prefetch takes this long, parking costs little beside the handler's own time.
const LONG_WAIT: Duration = Duration::from_secs(5);

/// After a message could not be stored.
const RESTS: Backoff = Backoff {
    first: Duration::from_secs(1),
    longest: Duration::from_secs(30),
};

/// What the lanes need to know of a delivery.
pub(in crate::consumer) trait Delivered: Clone {
    /// Whether it is parked without being tried here.
    fn must_park(&self) -> bool;

    fn size(&self) -> usize;
}

pub(super) struct Lane<M> {
    /// Each with the time of its arrival.
    waiting: VecDeque<(M, Instant)>,
    /// With the time of its start.
    running: Option<(Running<M>, Instant)>,
    due: Option<Due>,
    /// What waits goes to the database, and not to the handlers.
    must_park: bool,
    parking: bool,
    /// How often in a row its messages could not be stored, and until when they rest.
    unstored: u32,
    rests_until: Option<Instant>,
    pub in_line: [bool; Line::ALL.len()],
    pub in_to_park: bool,
}

enum Running<M> {
    Delivered(M),
    /// A delivery that was parked while it ran.
    Overflowed,
    Retry(Pace),
}

impl<M: Delivered> Lane<M> {
    pub fn new() -> Self {
        Self {
            waiting: VecDeque::new(),
            running: None,
            due: None,
            must_park: false,
            parking: false,
            unstored: 0,
            rests_until: None,
            in_line: Default::default(),
            in_to_park: false,
        }
    }

    pub fn push(&mut self, message: M, now: Instant) {
        self.must_park |= message.must_park();
        self.waiting.push_back((message, now));
    }

    pub fn due(&self) -> Option<&Due> {
        self.due.as_ref()
    }

    pub fn set_due(&mut self, due: Due) {
        // A running retry reports its key's next message itself.
        if !matches!(self.running, Some((Running::Retry(_), _))) {
            self.due = Some(due);
        }
    }

    pub fn ran(&mut self, held: bool) {
        let was_retry = matches!(self.running.take(), Some((Running::Retry(_), _)));
        self.must_park |= held && !self.waiting.is_empty();
        if !was_retry && self.rests_until.is_none() {
            self.unstored = 0;
        }
    }

    pub fn parked(&mut self) {
        self.parking = false;
        if self.rests_until.is_none() {
            self.unstored = 0;
        }
    }

    /// They are run again where they can be, since what has been applied needs no storing.
    pub fn take_back(&mut self, messages: Vec<M>, now: Instant) {
        for message in messages.into_iter().rev() {
            self.waiting.push_front((message, now));
        }
        self.must_park = self.waiting.iter().any(|(message, _)| message.must_park());
        self.unstored += 1;
        self.rests_until = Some(now + RESTS.after(self.unstored));
    }

    pub fn has_unstored(&self) -> bool {
        self.unstored > 0
    }

    pub fn has_rested(&self, now: Instant) -> bool {
        self.rests_until.is_some_and(|until| now >= until)
    }

    pub fn wake(&mut self) {
        self.rests_until = None;
    }

    pub fn forget_deliveries(&mut self) {
        self.waiting.clear();
        self.must_park = false;
    }

    pub fn overflow(&mut self) {
        self.must_park = true;
    }

    /// Those that take room in the prefetch.
    pub fn deliveries(&self) -> impl Iterator<Item = &M> {
        let running = match &self.running {
            Some((Running::Delivered(message), _)) => Some(message),
            _ => None,
        };
        (running.into_iter()).chain(self.waiting.iter().map(|(message, _)| message))
    }

    /// Whether parking it would help, given that the prefetch is full and a slot is free.
    pub fn is_in_the_way(&self, others_come: bool, now: Instant) -> bool {
        let Some((_, arrived)) = self.waiting.front().filter(|_| self.unstored == 0) else {
            return false;
        };
        let is_stuck = (self.running.as_ref()).is_some_and(|(_, began)| now >= *began + SLOW);
        let is_long = others_come && self.waiting.len() >= OVERFLOW;
        is_stuck || now >= *arrived + if is_long { SLOW } else { LONG_WAIT }
    }

    fn can_pass_on(&self) -> bool {
        !self.parking && !self.waiting.is_empty() && self.rests_until.is_none()
    }

    /// Behind parked messages that move at the usual pace, deliveries just wait.
    pub fn wants_to_park(&self) -> bool {
        let pace = match &self.running {
            Some((Running::Retry(pace), _)) => Some(*pace),
            _ => self.due.as_ref().map(|due| due.pace),
        };
        self.can_pass_on() && (self.must_park || pace.is_some_and(|pace| pace != Pace::Usual))
    }

    /// Where it waits for a slot, if it wants one.
    pub fn line(&self) -> Option<Line> {
        match (&self.running, &self.due) {
            (Some(_), _) => None,
            (None, Some(due)) => Some(Line::of(due)),
            (None, None) => (self.can_pass_on() && !self.must_park).then_some(Line::Usual),
        }
    }

    pub fn is_idle(&self) -> bool {
        let is_queued = self.in_to_park || self.in_line.contains(&true);
        !is_queued && !self.parking && self.running.is_none() && self.waiting.is_empty()
    }

    pub fn start_parking(&mut self) -> Vec<M> {
        // What runs may yet fail, and must then be in front of the others.
        let batch = self.deliveries().cloned().collect();
        if let Some((running @ Running::Delivered(_), _)) = &mut self.running {
            *running = Running::Overflowed;
        }
        self.waiting.clear();
        (self.parking, self.must_park) = (true, false);
        batch
    }

    pub fn start_running(&mut self, key: &Key, now: Instant) -> Option<Job<M>> {
        if let Some(due) = self.due.take() {
            self.running = Some((Running::Retry(due.pace), now));
            return Some(Job::Retry(due));
        }
        let (message, _) = self.waiting.pop_front()?;
        self.running = Some((Running::Delivered(message.clone()), now));
        Some(Job::Apply(key.clone(), message))
    }
}
