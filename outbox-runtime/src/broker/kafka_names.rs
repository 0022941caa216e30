//! Kafka's topics and headers, on which the relay and Debezium's connector must agree.

use crate::Error;

pub(crate) const SUFFIX: &str = ".events";

/// What goes before the name of each topic and group. The namespace may be empty.
pub(crate) fn prefix(namespace: &str) -> Result<String, Error> {
    match namespace.trim().trim_end_matches(['/', '.']) {
        "" => Ok(String::new()),
        name if is_legal(name) => Ok(format!("{name}.")),
        _ => Err(Error::setting(
            "the namespace",
            format!("it may hold only {LEGAL}"),
        )),
    }
}

pub(crate) fn topic(prefix: &str, aggregate_type: &str) -> String {
    format!("{prefix}{aggregate_type}{SUFFIX}")
}

/// What a new topic gets, if the cluster has as many brokers.
pub(crate) const MOST_REPLICAS: i32 = 3;

/// The settings of a new topic. With three replicas, two must have an event before it is confirmed.
pub(crate) fn topic_settings<'a>(replicas: i32) -> impl Iterator<Item = (&'a str, &'a str)> {
    let in_sync = (replicas == MOST_REPLICAS).then_some(("min.insync.replicas", "2"));
    in_sync.into_iter().chain([("cleanup.policy", "delete")])
}

pub(crate) const LEGAL: &str = "ASCII letters, digits, `.`, `_` and `-`, and at most 249 of them";

pub(crate) fn is_legal(topic: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    topic.len() <= 249 && topic.bytes().all(legal)
}

/// Goes before the name of each CloudEvents attribute.
pub(crate) const PREFIX: &str = "ce_";

/// Debezium cannot spread a column over headers, so it sends the user's as one JSON object.
pub(crate) const PACKED_HEADERS: &str = "ce_outboxheaders";
