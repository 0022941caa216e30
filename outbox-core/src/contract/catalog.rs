//! The events of a crate or service, and their schemas.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{env, fs};

use heck::ToSnakeCase;

use super::folder::{self, SchemaId};
use super::registry::RegisteredEvent;
use super::{ContractError, schema};
use crate::event::check_names;
use crate::{DomainEvent, Error, EventInfo};

/// Some event types. Usually made by [`events_in!`](crate::events_in).
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// Each event, and how to point it out in an error.
    events: Vec<(EventInfo, String)>,
    /// The macro calls that found nothing.
    empty_places: Vec<String>,
}

impl Catalog {
    /// No events.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds one event: the way to list a generic one, or one that implements the trait by hand.
    #[must_use]
    pub fn with<E: DomainEvent>(mut self) -> Self {
        let origin = format!("`{}`", std::any::type_name::<E>());
        self.events.push((EventInfo::of::<E>(), origin));
        self
    }

    /// Adds all of the other events.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.events.extend(other.events);
        self.empty_places.extend(other.empty_places);
        self
    }

    /// Writes one JSON Schema per event and version, as `<topic>.v<N>.json`, creating the folder.
    ///
    /// Cargo keeps `OUT_DIR` between builds, where the schema of a deleted event would hide that it is
    /// gone. So inside `OUT_DIR`, and nowhere else, such files are removed.
    pub fn write_to(&self, dir: impl AsRef<Path>) -> Result<(), ContractError> {
        let dir = dir.as_ref();
        let events = self.checked()?;
        for (id, event) in &events {
            folder::write(dir, id, &schema::of(event))?;
        }
        if is_build_output(dir) {
            // The same script may write other events here with another call.
            let linked =
                inventory::iter::<RegisteredEvent>().map(|event| SchemaId::of(&event.info));
            let known: BTreeSet<_> = linked.chain(events.into_keys()).collect();
            for path in folder::entries(dir)? {
                if SchemaId::of_file(&path).is_some_and(|id| !known.contains(&id)) {
                    fs::remove_file(&path).map_err(ContractError::io("remove", &path))?;
                }
            }
        }
        Ok(())
    }

    fn found(events: Vec<&RegisteredEvent>, empty_paths: &[&str]) -> Self {
        let described = |event: &RegisteredEvent| {
            let origin = format!("{} in `{}`", event.info.event_type(), event.module);
            (event.info, origin)
        };
        let mut events: Vec<_> = events.into_iter().map(described).collect();
        events.sort_by(|a, b| a.1.cmp(&b.1));
        Self {
            events,
            empty_places: empty_paths
                .iter()
                .map(|path| format!("`events_in!({path})`"))
                .collect(),
        }
    }

    /// The events in order, unless there are none, or two that a consumer could not tell apart.
    pub(super) fn checked(&self) -> Result<BTreeMap<SchemaId, EventInfo>, ContractError> {
        if let Some(place) = self.empty_places.first().cloned() {
            return Err(ContractError::NoEvents { place });
        }
        if self.events.is_empty() {
            let place = "the catalog".to_owned();
            return Err(ContractError::NoEvents { place });
        }
        let mut claims = BTreeMap::new();
        let mut events = BTreeMap::new();
        for (event, origin) in &self.events {
            check_names(event)?;
            let id = SchemaId::of(event);
            check_file_name(&id, origin)?;
            let names = [event.aggregate_type(), event.event_type()].map(str::to_snake_case);
            // Some file systems ignore case.
            for (claim, name) in [
                (id.topic.to_lowercase(), id.topic.as_str()),
                (names.join("/"), event.event_type()),
            ] {
                if let Some(first) = claims.insert((claim, id.version), origin) {
                    return Err(ContractError::Duplicate {
                        name: name.to_owned(),
                        version: id.version,
                        first: first.clone(),
                        second: origin.clone(),
                    });
                }
            }
            events.insert(id, *event);
        }
        Ok(events)
    }
}

/// The events that the handlers take.
#[cfg(feature = "orm")]
impl From<&crate::Handlers> for Catalog {
    fn from(handlers: &crate::Handlers) -> Self {
        // Several handlers may take one event, each with a type of its own. The first stands for all.
        let mut events = BTreeMap::new();
        for handler in handlers.iter() {
            for event in handler.accepts() {
                let origin = format!("{} of handler {}", event.event_type(), handler.name());
                events
                    .entry(SchemaId::of(&event))
                    .or_insert((event, origin));
            }
        }
        let empty_path = handlers.empty_paths().first();
        Self {
            events: events.into_values().collect(),
            empty_places: Vec::from_iter(empty_path.map(|path| format!("`handlers_in!({path})`"))),
        }
    }
}

#[cfg(feature = "orm")]
impl From<crate::Handlers> for Catalog {
    fn from(handlers: crate::Handlers) -> Self {
        Self::from(&handlers)
    }
}

fn check_file_name(id: &SchemaId, origin: &str) -> Result<(), Error> {
    let unfit = |c: &char| c.is_control() || r#"/\:*?"<>|"#.contains(*c);
    match id.topic.chars().find(unfit) {
        Some(c) => Err(Error::invalid(
            format!("the topic of {origin}"),
            format!("it names the schema's file, so it cannot hold {c:?}"),
        )),
        None => Ok(()),
    }
}

fn is_build_output(dir: &Path) -> bool {
    let out_dir = env::var_os("OUT_DIR").and_then(|out_dir| fs::canonicalize(out_dir).ok());
    out_dir.is_some_and(|out_dir| fs::canonicalize(dir).is_ok_and(|dir| dir.starts_with(out_dir)))
}

/// The events under the paths, as they were written in the module `caller`.
pub fn find_events(caller: &str, paths: &[&'static str]) -> Catalog {
    let (found, empty_paths) =
        crate::module_path::find::<RegisteredEvent>(caller, paths, |it| it.module);
    Catalog::found(found, &empty_paths)
}
