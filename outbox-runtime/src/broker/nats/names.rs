//! The names of the stream, its subjects and a group's durable consumers. Users store them, so they never change.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::group::{Shard, Shards};
use crate::{BrokerError, Error};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// After a durable consumer's name, it names one that stands in while that is made again.
pub(super) const STAND_IN: &str = "~";

/// NATS names a folder after each.
const LONGEST: usize = 255 - STAND_IN.len();

#[derive(Clone)]
pub(super) struct Names {
    prefix: String,
    pub stream: String,
}

impl Names {
    /// No two prefixes give one stream.
    pub fn new(prefix: &str) -> Result<Self, Error> {
        let is_plain =
            |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        if !(prefix.split('.')).all(|word| !word.is_empty() && word.bytes().all(is_plain)) {
            let reason = "on NATS it begins each subject, so it must be words of a to z, 0 to 9 and `-`, with dots between them";
            return Err(Error::setting("the exchange name", reason));
        }
        Ok(Self {
            prefix: prefix.into(),
            stream: prefix.replace('.', "_").to_ascii_uppercase(),
        })
    }

    pub fn subject(&self, topic: &str) -> String {
        [&self.prefix, topic].join(".")
    }

    /// The subjects of one aggregate's events.
    pub fn filter(&self, aggregate: &str) -> String {
        self.subject(&format!("{aggregate}.*"))
    }

    pub fn is_event(&self, subject: &str) -> bool {
        (subject.strip_prefix(&self.prefix)).is_some_and(|rest| rest.starts_with('.'))
    }

    /// Where the member that reads a shard answers.
    pub fn reading_seat(&self, group: &str, shards: Shards, Shard(shard): Shard) -> String {
        let (stream, group) = (&self.stream, escape(group));
        format!("_OUTBOX.{stream}.{group}.{shard}-of-{shards}")
    }

    /// Where the member that trims the stream answers.
    pub fn trimming_seat(&self) -> String {
        format!("_OUTBOX.{}", self.stream)
    }
}

/// Whether every subject of the second pattern is one of the first.
pub(super) fn covers(pattern: &str, subject: &str) -> bool {
    let mut words = subject.split('.');
    for wanted in pattern.split('.') {
        match (wanted, words.next()) {
            (">", Some(_)) => return true,
            (_, Some(word)) if wanted == "*" || wanted == word => {}
            _ => return false,
        }
    }
    words.next().is_none()
}

/// One durable consumer: a group's place in one aggregate's events, for one shard.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Durable {
    pub name: String,
    pub aggregate: String,
    pub shards: Shards,
}

impl Durable {
    pub fn new(
        group: &str,
        aggregate: &str,
        shards: Shards,
        Shard(shard): Shard,
    ) -> Result<Self, BrokerError> {
        let mut name = format!("{}~{}", escape(group), escape(aggregate));
        if shards != Shards::ONE {
            name += &format!("~{shard}-of-{shards}");
        }
        if name.len() > LONGEST {
            return Err(BrokerError::refusal(format!(
                "the names of group {group:?} and aggregate {aggregate:?} make a consumer's name of {} bytes, and at most {LONGEST} fit on NATS",
                name.len()
            )));
        }
        Ok(Self {
            name,
            aggregate: aggregate.into(),
            shards,
        })
    }

    /// `None` unless the name is one of this group's.
    pub fn parse(group: &str, name: &str) -> Option<Self> {
        let rest = name.strip_prefix(&escape(group))?.strip_prefix('~')?;
        let (aggregate, shards) = match rest.split_once('~') {
            Some((aggregate, shard)) => {
                let count: u8 = shard.split_once("-of-")?.1.parse().ok()?;
                (aggregate, Shards::new(count)?)
            }
            None => (rest, Shards::ONE),
        };
        let aggregate = aggregate.replace('=', "%");
        let aggregate = percent_encoding::percent_decode_str(&aggregate).decode_utf8();
        Some(Self {
            name: name.into(),
            aggregate: aggregate.ok()?.into(),
            shards,
        })
    }
}

/// NATS 2.9 takes a `%` in a name for a format.
fn escape(name: &str) -> String {
    let encoded = utf8_percent_encode(name, ESCAPED).to_string();
    encoded.replace('%', "=")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_durables_name_reads_back_for_its_own_group_only() {
        let shards = Shards::new(3).unwrap();
        let durable = Durable::new("a.b~c", "café", shards, Shard(2)).unwrap();
        assert_eq!(durable.name, "a=2Eb=7Ec~caf=C3=A9~2-of-3");
        assert_eq!(Durable::parse("a.b", &durable.name), None);
        assert_eq!(Durable::parse("a.b~c", &durable.name), Some(durable));
    }

    #[test]
    fn wildcards_cover_as_the_server_has_them() {
        for pattern in ["a.b.c", "a.*.c", "a.>", ">"] {
            assert!(covers(pattern, "a.b.c"), "{pattern}");
        }
        for pattern in ["a.b", "a.*", "a.b.c.>", "a.b.d"] {
            assert!(!covers(pattern, "a.b.c"), "{pattern}");
        }
        assert!(covers("a.>", "a.b.*") && !covers("a.b.c", "a.b.*"));
    }
}
