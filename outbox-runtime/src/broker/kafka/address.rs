//! A `kafka://` or `kafkas://` URL, as librdkafka's settings and the names of topics and groups.

use std::collections::BTreeSet;
use std::fmt;

use percent_encoding::percent_decode_str;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::metadata::Metadata;
use rdkafka::types::RDKafkaConfRes;

use super::spellings::Spellings;
use crate::Error;
use crate::broker::seam::Subscription;
use crate::broker::{bad_url, check_at_signs, kafka_names};
use crate::text::printable;

const LOSS: &str = "events could be lost";
const DISORDER: &str = "a key's events could change places";

/// Settings that the promises rest on, under each of their names, and what another value would do.
const FIXED: [(&[&str], &str, &str); 12] = [
    (
        &["allow.auto.create.topics"],
        "false",
        "an event could count as published in a topic with one replica and no reader",
    ),
    (
        &["group.protocol"],
        "classic",
        "the group's members could not be counted",
    ),
    (&["acks", "request.required.acks"], "all", LOSS),
    (&["enable.idempotence"], "true", DISORDER),
    (&["partitioner"], "murmur2_random", DISORDER),
    (
        &["delivery.report.only.error"],
        "false",
        "no event would count as published",
    ),
    (
        &["enable.gapless.guarantee"],
        "false",
        "one refused event would stop all keys",
    ),
    (&["enable.auto.offset.store"], "false", LOSS),
    (
        &["enable.auto.commit"],
        "true",
        "the group's progress would not be kept",
    ),
    (&["auto.offset.reset"], "earliest", LOSS),
    (
        &["isolation.level"],
        "read_committed",
        "aborted messages would be handled",
    ),
    (
        &["enable.partition.eof"],
        "false",
        "each idle partition would be an error",
    ),
];

/// Settings that have no value to choose, and why.
const REFUSED: [(&[&str], &str); 6] = [
    (
        &["topic.metadata.propagation.max.ms"],
        "a new topic could pass for a missing one",
    ),
    (
        &["bootstrap.servers", "metadata.broker.list"],
        "the servers go after kafka://",
    ),
    (&["group.id"], "it is the consumer's group"),
    (&["transactional.id"], "relays would lock each other out"),
    (&["auto.commit.enable"], LOSS),
    (
        &["message.timeout.ms", "delivery.timeout.ms"],
        "the relay retries by itself, and must learn of an outage",
    ),
];

/// Which client the settings are for.
#[derive(Clone, Copy)]
pub(super) enum Side<'a> {
    Producer,
    Group(&'a str),
    /// Looks at a group's offsets, and reads no message.
    Observer(&'a str),
}

pub(super) struct Address {
    servers: String,
    prefix: String,
    settings: Vec<(String, String)>,
    spellings: Spellings,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, Error> {
        check_at_signs(url)?;
        // `Url` takes only one host.
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, namespace) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
        if !servers.split(',').all(is_server) || namespace.contains(':') {
            return Err(bad_url(
                "write it as kafka://HOST:PORT, with commas between several servers",
            ));
        }

        let tls = scheme.eq_ignore_ascii_case("kafkas");
        let protocol = match (login.is_empty(), tls) {
            (true, false) => "plaintext",
            (true, true) => "ssl",
            (false, false) => "sasl_plaintext",
            (false, true) => "sasl_ssl",
        };
        let mut settings = vec![("security.protocol".into(), protocol.into())];
        if !login.is_empty() {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            settings.push(("sasl.mechanisms".into(), "SCRAM-SHA-512".into()));
            settings.push(("sasl.username".into(), decode(user)));
            settings.push(("sasl.password".into(), decode(password)));
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let Some((name, value)) = pair.split_once('=') else {
                return Err(bad_url(
                    "each setting after `?` must be NAME=VALUE, with `&` in a value as %26",
                ));
            };
            settings.extend(allowed(decode(name), decode(value), tls)?);
        }

        let address = Self {
            servers: servers.to_owned(),
            prefix: kafka_names::prefix(namespace)?,
            settings,
            spellings: Spellings::default(),
        };
        address.check_settings()?;
        Ok(address)
    }

    fn check_settings(&self) -> Result<(), Error> {
        let setting = |name: &str| self.settings.iter().rfind(|(known, _)| known == name);
        let encrypts = setting("security.protocol")
            .is_some_and(|(_, value)| value.to_ascii_lowercase().ends_with("ssl"));
        if !encrypts
            && self
                .settings
                .iter()
                .any(|(name, _)| name.starts_with("ssl."))
        {
            return Err(bad_url(
                "it has TLS settings, so it must start with kafkas://",
            ));
        }
        match self.config(Side::Producer).create_native_config() {
            Ok(_) => Ok(()),
            // librdkafka's own words would quote what was typed, in which a password may have slipped.
            Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, _, name, _)) => {
                let plain = name.contains('.')
                    && name
                        .bytes()
                        .all(|byte| matches!(byte, b'a'..=b'z' | b'.' | b'_'));
                Err(bad_url(match plain {
                    true => format!("librdkafka has no setting {name}"),
                    false => "it has a setting that librdkafka does not know: write NAME=VALUE, with `&` in a value as %26".into(),
                }))
            }
            Err(KafkaError::ClientConfig(_, _, name, _)) => Err(bad_url(format!(
                "this build of librdkafka does not take the value of {name}"
            ))),
            Err(_) => Err(bad_url("it holds a NUL character")),
        }
    }

    pub fn config(&self, side: Side<'_>) -> ClientConfig {
        let defaults: &[_] = match side {
            Side::Producer => &[
                // The relay hands over whole batches.
                ("linger.ms", "0"),
                ("message.timeout.ms", "10000"),
                // The topic's own limit decides, up to what fits a request.
                ("message.max.bytes", "67108864"),
                // Long enough for a broker to hear of a new topic. Its batch waits meanwhile.
                ("topic.metadata.propagation.max.ms", "2000"),
            ],
            Side::Group(_) | Side::Observer(_) => &[
                ("session.timeout.ms", "10000"),
                ("heartbeat.interval.ms", "1000"),
                ("auto.commit.interval.ms", "200"),
                ("queued.max.messages.kbytes", "16384"),
                ("fetch.queue.backoff.ms", "50"),
            ],
        };
        let shared = [
            ("bootstrap.servers", self.servers.as_str()),
            ("client.id", "outbox"),
            ("socket.timeout.ms", "10000"),
            ("socket.nagle.disable", "true"),
            ("reconnect.backoff.max.ms", "2000"),
            // How soon a new topic is noticed.
            ("topic.metadata.refresh.interval.ms", "3000"),
            ("metadata.max.age.ms", "900000"),
        ];
        let fixed = FIXED.map(|(names, value, _)| (names[0], value));
        let chosen = self
            .settings
            .iter()
            .map(|(name, value)| (&**name, &**value));
        let mut config = ClientConfig::new();
        // A warning is the only sign of messages that were deleted unread.
        if (config.log_level as i32) < RDKafkaLogLevel::Warning as i32 {
            config.set_log_level(RDKafkaLogLevel::Warning);
        }
        for (name, value) in defaults
            .iter()
            .copied()
            .chain(shared)
            .chain(fixed)
            .chain(chosen)
        {
            config.set(name, value);
        }
        if let Side::Group(group) | Side::Observer(group) = side {
            config.set("group.id", self.group(group));
        }
        if let Side::Observer(_) = side {
            // Otherwise a partition would seem to end at another producer's open transaction.
            config.set("isolation.level", "read_uncommitted");
        }
        config
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn topic(&self, aggregate_type: &str) -> String {
        kafka_names::topic(&self.prefix, aggregate_type)
    }

    pub fn topics(&self, aggregate_types: &BTreeSet<String>) -> BTreeSet<String> {
        aggregate_types
            .iter()
            .map(|name| self.topic(name))
            .collect()
    }

    /// Another program's rows may spell `Order` as `order`, and then have a topic of their own.
    pub fn optional_topics(&self, group: &Subscription) -> BTreeSet<String> {
        self.topics(&self.spellings.of(group))
    }

    /// Adds to the group's optional topics, from a list of all that the cluster has.
    pub fn learn_spellings(&self, group: &Subscription, cluster: &Metadata) {
        let types = cluster.topics().iter().filter_map(|topic| {
            (topic.name().strip_prefix(&self.prefix)?).strip_suffix(kafka_names::SUFFIX)
        });
        self.spellings.learn(group, types);
    }

    pub fn is_our_topic(&self, topic: &str) -> bool {
        topic.starts_with(&self.prefix) && topic.ends_with(kafka_names::SUFFIX)
    }

    pub fn group(&self, group: &str) -> String {
        format!("{}{group}", self.prefix)
    }
}

/// The setting under its main name, or `None` if it only repeats a fixed one.
fn allowed(name: String, value: String, tls: bool) -> Result<Option<(String, String)>, Error> {
    // librdkafka also takes a topic's settings with this prefix.
    let names = [name.as_str(), name.strip_prefix("topic.").unwrap_or(&name)];
    let is_among = |known: &[&str]| names.iter().any(|name| known.contains(name));
    if let Some((_, fixed, harm)) = FIXED.iter().find(|(known, ..)| is_among(known)) {
        let same = value.eq_ignore_ascii_case(fixed) || (*fixed, &*value) == ("all", "-1");
        return match same {
            true => Ok(None),
            false => Err(bad_url(format!("{name} must stay {fixed}, or {harm}"))),
        };
    }
    if let Some((_, reason)) = REFUSED.iter().find(|(known, _)| is_among(known)) {
        return Err(bad_url(format!("{name} cannot be set: {reason}")));
    }
    if name.starts_with("test.") {
        return Err(bad_url(format!(
            "librdkafka's test settings cannot be set, or {LOSS}"
        )));
    }
    if tls && name == "security.protocol" && !value.to_ascii_lowercase().ends_with("ssl") {
        return Err(bad_url(
            "it starts with kafkas://, and security.protocol turns TLS off",
        ));
    }
    // Two names for one setting would be applied in no particular order.
    let name = match name.as_str() {
        "sasl.mechanism" => "sasl.mechanisms".into(),
        "queue.buffering.max.ms" => "linger.ms".into(),
        _ => name,
    };
    Ok(Some((name, value)))
}

fn is_server(server: &str) -> bool {
    let url = url::Url::parse(&format!("kafka://{server}"));
    url.is_ok_and(|url| url.has_host() && url.fragment().is_none())
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kafka at {}", printable(&self.servers))
    }
}
