//! An event-sourced aggregate's state, as the fold of its events. No database is involved.

use std::any::{Any, TypeId};
use std::cell::Cell;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::CommandOutput;
use crate::event::derived::Decoded;
use crate::event::{Action, Encoded};
use crate::{Error, RawEvent};

/// The most bytes in a snapshot. It must fit into a statement on every database.
const SNAPSHOT_LIMIT: usize = 4 << 20;

/// What `#[aggregate(events = ..)]` implements.
pub trait EventSourced:
    Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static
{
    /// The aggregate type of its events.
    const NAME: &'static str;
    /// New at each compilation. A snapshot is used only by the one that made it.
    const BUILD: i64;

    /// Reads the event and calls the `#[apply]` method, or gives `None` if it is not one of its events.
    fn apply_event(state: &mut Self, event: &RawEvent<'_>) -> Decoded<()>;
}

/// Applies one event as it is stored, or says why it cannot.
pub(super) fn apply<A: EventSourced>(state: &mut A, event: &RawEvent<'_>) -> Result<(), String> {
    let applied = A::apply_event(state, event)
        .ok_or("it is not one of those that `#[aggregate(events = ..)]` names")?;
    applied.map_err(|error| error.to_string())
}

/// Applies a command's events from their JSON, so that the state is the one that a load will give.
pub(crate) fn fold<A: EventSourced>(mut state: A, events: &[Encoded]) -> Result<A, Error> {
    for event in events
        .iter()
        .filter(|event| event.action == Action::Publish)
    {
        let what = || format!("event {} of {}", event.info.event_type(), A::NAME);
        let applied = apply(&mut state, &event.info.raw(event.payload.as_bytes()));
        applied.map_err(|reason| Error::invalid(what(), reason))?;
    }
    Ok(state)
}

thread_local! {
    /// How deep this thread is in event-sourced commands, and how many it has begun from outside any.
    static DECIDING: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// Each command of an event-sourced aggregate holds one while it runs.
pub struct Deciding(());

impl Deciding {
    /// The command begins.
    pub fn begin() -> Self {
        let (depth, calls) = DECIDING.get();
        DECIDING.set((depth + 1, calls.wrapping_add(usize::from(depth == 0))));
        Self(())
    }
}

impl Drop for Deciding {
    fn drop(&mut self) {
        let (depth, calls) = DECIDING.get();
        DECIDING.set((depth - 1, calls));
    }
}

/// Runs a closure that calls commands, and gives its events unless it failed.
///
/// Events are applied only afterwards. So of two event-sourced commands, the second has decided on a
/// state without the first one's events, and they are refused.
pub(crate) fn decide<R: CommandOutput>(
    commands: impl FnOnce() -> R,
) -> (R, Option<Result<Vec<Encoded>, Error>>) {
    let (_, before) = DECIDING.get();
    let output = commands();
    let calls = DECIDING.get().1.wrapping_sub(before);
    let events = output.events().map(|events| {
        let events = Encoded::all(events)?;
        if calls > 1 && events.iter().filter(|it| it.action == Action::Publish).count() > 1 {
            return Err(Error::invalid(
                "a closure with several commands of an event-sourced aggregate",
                "each has decided without the events of the others; load the aggregate, and call them on that",
            ));
        }
        Ok(events)
    });
    (output, events)
}

/// The state after its first events. Whatever else the constructor put there would be lost.
pub(super) fn fold_new<A: EventSourced>(given: &A, events: &[Encoded]) -> Result<A, Error> {
    let state = fold(A::default(), events)?;
    if *given != state && *given != A::default() {
        let reason = "its state must come from its events: return `Self::default()` with them";
        return Err(Error::invalid(format!("the new {}", A::NAME), reason));
    }
    Ok(state)
}

/// The state as JSON, if that gives it back.
pub(super) fn snapshot<A: EventSourced>(state: &A) -> Result<String, String> {
    let json = serde_json::to_string(state).map_err(|error| error.to_string())?;
    if json.len() > SNAPSHOT_LIMIT {
        return Err(format!(
            "it is {} bytes, over the limit of {SNAPSHOT_LIMIT}",
            json.len()
        ));
    }
    match serde_json::from_str::<A>(&json) {
        Ok(read) if read == *state => Ok(json),
        _ => Err("its JSON does not read back as the same state".into()),
    }
}

/// Lets the test kit, which takes any state, find out that one is event-sourced.
pub struct Folding {
    aggregate: fn() -> TypeId,
    fold: Fold,
}

type Fold = fn(&mut dyn Any, &[Encoded], Start) -> Result<(), Error>;

/// What events are applied to.
#[derive(Clone, Copy)]
pub(crate) enum Start {
    New,
    Existing,
}

inventory::collect!(Folding);

impl Folding {
    /// For `inventory::submit!`.
    pub const fn of<A: EventSourced>() -> Self {
        Self {
            aggregate: TypeId::of::<A>,
            fold: |state, events, start| {
                if let Some(state) = state.downcast_mut::<A>() {
                    *state = match start {
                        Start::New => fold_new(state, events)?,
                        Start::Existing => fold(state.clone(), events)?,
                    };
                }
                Ok(())
            },
        }
    }

    pub(crate) fn find<A: 'static>() -> Option<Fold> {
        let mut all = inventory::iter::<Self>.into_iter();
        Some(all.find(|it| (it.aggregate)() == TypeId::of::<A>())?.fold)
    }
}
