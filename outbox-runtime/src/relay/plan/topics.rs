//! Topics that no queue takes: those where that is allowed, and those whose events wait.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::Error;

/// Other programs can insert any number of topics.
const REMEMBERED: usize = 4096;

/// A topic pattern as RabbitMQ's bindings have it: `*` is one word, and `#` any number.
#[derive(Clone, Debug)]
pub(crate) struct Pattern(Vec<String>);

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let words: Vec<_> = text.trim().split('.').map(str::to_owned).collect();
        let is_wrong = |word: &String| {
            word.is_empty()
                || word.contains([' ', ','])
                || (word.len() > 1 && word.contains(['*', '#']))
        };
        if text.len() > 255 || words.iter().any(is_wrong) {
            let shown = &text[..text.floor_char_boundary(255)];
            let reason = format!(
                "{shown:?} is not words with dots between them, where `*` is one whole word and `#` any number"
            );
            return Err(Error::setting(
                "the pattern of allowed unrouted topics",
                reason,
            ));
        }
        Ok(Self(words))
    }

    fn matches(&self, topic: &str) -> bool {
        let words: Vec<_> = topic.split('.').collect();
        // For each number of the topic's words, whether the pattern so far matches that many.
        let mut matched = vec![false; words.len() + 1];
        matched[0] = true;
        for part in &self.0 {
            if part == "#" {
                let fewest = matched.iter().position(|&yes| yes).unwrap_or(matched.len());
                matched[fewest..].fill(true);
                continue;
            }
            for (count, word) in words.iter().enumerate().rev() {
                matched[count + 1] = matched[count] && (part == "*" || part == word);
            }
            matched[0] = false;
        }
        matched[words.len()]
    }
}

#[derive(Debug)]
pub(crate) struct Topics {
    allowed: Vec<Pattern>,
    /// When each waiting topic was last returned as unroutable.
    waiting: HashMap<String, Instant>,
    /// How long that is believed. Probes renew it, so it runs out only if the holds have gone.
    memory: Duration,
}

impl Topics {
    pub fn new(allowed: Vec<Pattern>, memory: Duration) -> Self {
        Self {
            allowed,
            waiting: HashMap::new(),
            memory,
        }
    }

    pub fn may_go_unrouted(&self, topic: &str) -> bool {
        self.allowed.iter().any(|pattern| pattern.matches(topic))
    }

    /// Whether an event of this topic can be held without trying it.
    pub fn is_waiting(&self, topic: &str, now: Instant) -> bool {
        self.waiting
            .get(topic)
            .is_some_and(|last| now - *last < self.memory)
    }

    /// Returns true the first time this topic is unroutable.
    pub fn note_unrouted(&mut self, topic: &str, now: Instant) -> bool {
        if self.waiting.len() >= REMEMBERED && !self.waiting.contains_key(topic) {
            self.waiting.clear();
        }
        self.waiting.insert(topic.to_owned(), now).is_none()
    }

    /// Returns true if this topic was unroutable until now.
    pub fn note_routed(&mut self, topic: &str) -> bool {
        !self.waiting.is_empty() && self.waiting.remove(topic).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn patterns_match_as_bindings_do() {
        let cases = [
            ("#", "order.created", true),
            ("order.*", "order.created", true),
            ("order.*", "order.item.added", false),
            ("order.#", "order.item.added", true),
            ("order.#.created", "order.created", true),
            ("*.created", "order.paid", false),
            ("#.paid", "order.paid", true),
            ("order", "order.paid", false),
            (" order.paid ", "order.paid", true),
        ];
        for (pattern, topic, expected) in cases {
            assert_eq!(
                Pattern::parse(pattern).unwrap().matches(topic),
                expected,
                "{pattern} on {topic}"
            );
        }
    }

    #[test]
    fn a_pattern_that_could_never_match_is_refused() {
        for pattern in ["", "order.", "order*", "order.a, order.b"] {
            let error = Pattern::parse(pattern).unwrap_err().to_string();
            assert!(error.contains("one whole word"), "{error}");
        }
    }
}
