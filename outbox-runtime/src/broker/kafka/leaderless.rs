//! Partitions that have no leader. A message for one would keep its whole batch waiting for its time-out.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use rdkafka::metadata::Metadata;

/// How long such a finding holds before the cluster is asked again.
const MEMORY: Duration = Duration::from_secs(1);

struct Topic {
    partitions: usize,
    leaderless: BTreeSet<usize>,
    asked_at: Instant,
}

#[derive(Default)]
pub(super) struct Leaderless(HashMap<String, Topic>);

impl Leaderless {
    pub fn learn(&mut self, cluster: &Metadata) {
        for topic in cluster.topics() {
            let without = topic.partitions().iter().filter(|it| it.leader() < 0);
            let found = Topic {
                partitions: topic.partitions().len(),
                leaderless: without.filter_map(|it| it.id().try_into().ok()).collect(),
                asked_at: Instant::now(),
            };
            match found.leaderless.is_empty() {
                true => self.0.remove(topic.name()),
                false => self.0.insert(topic.name().into(), found),
            };
        }
    }

    /// A topic to ask about again. No other caller gets it meanwhile.
    pub fn take_stale(&mut self) -> Option<String> {
        let mut topics = self.0.iter_mut();
        let (name, topic) = topics.find(|(_, topic)| topic.asked_at.elapsed() > MEMORY)?;
        topic.asked_at = Instant::now();
        Some(name.clone())
    }

    pub fn has(&self, topic: &str, key: &str) -> bool {
        self.0.get(topic).is_some_and(|topic| {
            let hash = murmur2(key.as_bytes()) & 0x7fff_ffff;
            topic
                .leaderless
                .contains(&(hash as usize % topic.partitions))
        })
    }
}

/// The hash by which Kafka's clients choose a key's partition.
fn murmur2(key: &[u8]) -> u32 {
    const MIX: u32 = 0x5bd1_e995;
    let number = |bytes: &[u8]| {
        bytes
            .iter()
            .rfold(0, |word, byte| word << 8 | u32::from(*byte))
    };
    let hash = key
        .chunks(4)
        .fold(0x9747_b28c ^ key.len() as u32, |hash: u32, chunk| {
            let word = number(chunk).wrapping_mul(MIX);
            match chunk.len() {
                4 => hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX),
                _ => (hash ^ number(chunk)).wrapping_mul(MIX),
            }
        });
    let hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    hash ^ hash >> 15
}
