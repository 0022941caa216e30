//! The one stream: making it, its subjects, its limits, and reading a message by its number.
//!
//! The stream has a subject for each aggregate that some group takes, so an event that none takes stays pending.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::link::{Code, Link};
use super::names::covers;
use crate::BrokerError;

/// How often a change of the subjects is tried. Another group's change can undo it.
const TRIES: usize = 5;

/// Those of a new stream in a cluster.
const REPLICAS: u8 = 3;

#[derive(Deserialize)]
pub(super) struct Stream {
    /// Whole, since an update must repeat the settings that we do not know.
    config: Map<String, Value>,
    pub state: Extent,
    /// Its server can take a message that does not fit into `max_bytes`, and then drops the oldest.
    #[serde(skip)]
    miscounts_bytes: bool,
}

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Extent {
    pub messages: u64,
    pub first_seq: u64,
    pub last_seq: u64,
}

impl Stream {
    pub async fn find(link: &Link) -> Result<Option<Self>, BrokerError> {
        match link.call(("STREAM.INFO", None), Value::Null).await? {
            Ok(stream) => Ok(Some(Self {
                miscounts_bytes: !link.client.is_server_compatible(2, 10, 29),
                ..stream
            })),
            Err(error) if error.code == Code::NO_STREAM => Ok(None),
            Err(error) => Err(error.during("look at the stream")),
        }
    }

    fn setting(&self, name: &str) -> &Value {
        self.config.get(name).unwrap_or(&Value::Null)
    }

    /// One that has none shows its own name in their place.
    pub fn subjects(&self) -> impl Iterator<Item = &str> {
        let all = self.setting("subjects").as_array().into_iter().flatten();
        (all.filter(|subject| *subject != self.setting("name"))).filter_map(Value::as_str)
    }

    pub fn takes(&self, subject: &str) -> bool {
        self.subjects().any(|pattern| covers(pattern, subject))
    }

    /// Whether one more message could keep it from taking the next.
    pub fn may_be_full(&self) -> bool {
        let limit = |name| self.setting(name).as_u64().filter(|limit| *limit > 0);
        limit("max_bytes").is_some()
            || limit("max_msgs_per_subject").is_some()
            || limit("max_msgs").is_some_and(|most| self.state.messages >= most)
    }

    pub fn is_replicated(&self) -> bool {
        self.setting("num_replicas").as_u64() > Some(1)
    }

    /// It has a random part if we made the stream.
    pub fn description(&self) -> Option<&str> {
        self.setting("description").as_str()
    }

    /// How its settings could drop a message that a group has not read, and the remedy.
    pub fn hazard(&self) -> Option<String> {
        let is_set = |name| self.setting(name).as_i64().is_some_and(|limit| limit > 0);
        let drops_old = self.setting("discard") != "new";
        let (cause, remedy) = if self.setting("storage") != "file" {
            ("it is kept in memory", "make it again on file storage")
        } else if self.setting("retention") != "limits" {
            (
                "its retention is not `limits`",
                "make it again with that retention",
            )
        } else if self.setting("no_ack") == true {
            ("it acknowledges nothing", "turn off no_ack")
        } else if is_set("max_age") {
            ("it has a max_age", "set that to 0")
        } else if drops_old && (is_set("max_msgs") || is_set("max_bytes")) {
            (
                "it discards old messages when it is full",
                "set its discard policy to `new`",
            )
        } else if is_set("max_bytes") && self.miscounts_bytes {
            (
                "a server before 2.10.29 counts max_bytes wrongly",
                "use max_msgs in its place, or upgrade the server",
            )
        } else if !self.setting("subject_transform").is_null() {
            ("it changes their subjects", "remove its subject_transform")
        } else if self.setting("consumer_limits")["inactive_threshold"].as_i64() > Some(0) {
            (
                "it deletes the consumers of a stopped group",
                "remove inactive_threshold from its consumer_limits",
            )
        } else if is_set("max_msgs_per_subject")
            && (drops_old || self.setting("discard_new_per_subject") != true)
        {
            ("it has a max_msgs_per_subject", "set that to -1")
        } else {
            return None;
        };
        let name = self.setting("name");
        Some(format!(
            "the NATS stream {name} can drop unread events, since {cause}: {remedy}"
        ))
    }

    pub fn check_limits(&self) -> Result<(), BrokerError> {
        self.hazard()
            .map_or(Ok(()), |hazard| Err(BrokerError::refusal(hazard)))
    }

    /// Makes sure that the stream exists, and takes these subjects.
    pub async fn extend(
        link: &Link,
        wanted: &BTreeSet<String>,
        replicas: Option<u8>,
    ) -> Result<Self, BrokerError> {
        let mut count = replicas.unwrap_or(REPLICAS);
        for _ in 0..TRIES {
            let (operation, config) = match Self::find(link).await? {
                Some(stream) if wanted.iter().all(|it| stream.takes(it)) => return Ok(stream),
                Some(stream) => {
                    let missing = wanted.iter().filter(|it| !stream.takes(it));
                    let subjects = stream.subjects().chain(missing.map(String::as_str));
                    ("STREAM.UPDATE", stream.with_subjects(subjects))
                }
                None => ("STREAM.CREATE", new_config(link, wanted, count)),
            };
            let Err(error) = link.call::<IgnoredAny>((operation, None), config).await? else {
                continue;
            };
            match error.code {
                Code::NAME_IN_USE => {}
                Code::NOT_CLUSTERED if replicas.is_none() => count = 1,
                // The rival may be our own stream, which another group has just made.
                Code::SUBJECT_IN_USE => {
                    for subject in wanted {
                        if let Some(taken) = taken_by_another(link, subject).await? {
                            return Err(BrokerError::refusal(taken));
                        }
                    }
                }
                _ => return Err(error.during("set up the stream")),
            }
        }
        Err(BrokerError::outage(
            "NATS did not keep the subjects that were added to the stream",
        ))
    }

    /// Stops taking these subjects.
    pub async fn narrow(link: &Link, unwanted: &BTreeSet<String>) -> Result<(), BrokerError> {
        let found = Self::find(link).await?;
        let Some(stream) = found.filter(|it| it.subjects().any(|it| unwanted.contains(it))) else {
            return Ok(());
        };
        let config = stream.with_subjects(stream.subjects().filter(|it| !unwanted.contains(*it)));
        let updated = link.call(("STREAM.UPDATE", None), config).await?;
        (updated.map(|IgnoredAny| ())).map_err(|error| error.during("remove the stream's subjects"))
    }

    fn with_subjects<'a>(&self, subjects: impl Iterator<Item = &'a str>) -> Value {
        let mut config = self.config.clone();
        config.insert("subjects".into(), Value::from_iter(subjects));
        config.into()
    }
}

fn new_config(link: &Link, subjects: &BTreeSet<String>, replicas: u8) -> Value {
    json!({
        "name": link.names.stream,
        "description": format!("Outbox events {}", uuid::Uuid::new_v4()),
        "subjects": subjects,
        "storage": "file",
        "retention": "limits",
        "discard": "new",
        "num_replicas": replicas,
    })
}

/// If a stream that is not ours has the subject, says so.
pub(super) async fn taken_by_another(
    link: &Link,
    subject: &str,
) -> Result<Option<String>, BrokerError> {
    #[derive(Deserialize)]
    struct Found {
        streams: Option<Vec<String>>,
    }
    let found = link.call_at("STREAM.NAMES", json!({ "subject": subject }));
    let Found { streams } = (found.await?).map_err(|it| it.during("list the streams"))?;
    let mut owners = streams.into_iter().flatten();
    Ok(owners.find(|it| *it != link.names.stream).map(|owner| {
        format!(
            "the NATS stream {owner:?} owns the subject {subject:?}: take it from that stream, or begin our subjects otherwise with `--exchange`"
        )
    }))
}

/// A message as the stream has it.
pub(super) struct Stored {
    pub seq: u64,
    pub headers: Vec<u8>,
    pub payload: Vec<u8>,
}

/// The first message of these subjects after `after`, if it is no later than `last`.
pub(super) async fn next_stored(
    link: &Link,
    filter: &str,
    (after, last): (u64, u64),
) -> Result<Option<Stored>, BrokerError> {
    if after >= last {
        return Ok(None);
    }
    let mut found = get(link, filter, after).await?;
    // A new leader may not have applied all that the old one stored.
    if found.is_none() {
        let stream = Stream::find(link).await?;
        if stream.is_none_or(|stream| stream.state.last_seq < last) {
            return Err(BrokerError::outage(format!(
                "the NATS stream lacks its message {last}"
            )));
        }
        found = get(link, filter, after).await?;
    }
    Ok(found.filter(|stored| stored.seq <= last))
}

async fn get(link: &Link, filter: &str, after: u64) -> Result<Option<Stored>, BrokerError> {
    #[derive(Deserialize)]
    struct Found {
        message: Encoded,
    }
    #[derive(Deserialize)]
    struct Encoded {
        seq: u64,
        hdrs: Option<String>,
        data: Option<String>,
    }
    let decode = |text: Option<String>| {
        (BASE64_STANDARD.decode(text.unwrap_or_default()))
            .map_err(|error| BrokerError::outage(format!("NATS's answer cannot be read: {error}")))
    };
    let request = json!({ "seq": after + 1, "next_by_subj": filter });
    match link.call(("STREAM.MSG.GET", None), request).await? {
        Ok(Found { message }) => Ok(Some(Stored {
            seq: message.seq,
            headers: decode(message.hdrs)?,
            payload: decode(message.data)?,
        })),
        Err(error) if error.code == Code::NO_MESSAGE => Ok(None),
        Err(error) => Err(error.during("read a message")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server of 2.9 does not know these, so the suite cannot set them there.
    #[test]
    fn the_settings_of_later_servers_that_drop_events_are_named() {
        let hazard = |name: &str, value: Value| {
            let mut stream = json!({
                "config": { "storage": "file", "retention": "limits", "discard": "new" },
                "state": { "messages": 0, "first_seq": 0, "last_seq": 0 },
            });
            stream["config"][name] = value;
            Stream::deserialize(stream).unwrap().hazard()
        };
        assert_eq!(hazard("consumer_limits", json!({})), None);
        let expiring = hazard("consumer_limits", json!({ "inactive_threshold": 5 }));
        assert!(expiring.unwrap().contains("remove inactive_threshold"));
        let renaming = hazard("subject_transform", json!({ "src": ">", "dest": "a.>" }));
        assert!(renaming.unwrap().contains("remove its subject_transform"));
    }
}
