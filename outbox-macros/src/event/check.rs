//! The rules on an event's names and version.

use heck::ToSnakeCase;
use syn::{Generics, LitStr};

use super::ast::Event;
use crate::mistakes::Mistakes;
use crate::options::check_name;

/// What the rules worked out.
pub(super) struct Checked {
    pub aggregate: String,
    pub version: u32,
}

pub(super) fn event(event: &Event<'_>, mistakes: &mut Mistakes) -> Option<Checked> {
    let aggregate = aggregate(event, mistakes);
    if let Some(topic) = &event.topic {
        check_topic(topic, aggregate.as_deref(), mistakes);
    }
    let version = version(event, mistakes);
    if let (Some(old), Some(1), false) = (&event.upgrades, version, event.garbled) {
        let message = "version 1 has nothing to upgrade from: add `version = 2`";
        mistakes.add(old, message);
    }
    Some(Checked {
        aggregate: aggregate?,
        version: version?,
    })
}

pub(super) fn owns_its_data(generics: &Generics, mistakes: &mut Mistakes) {
    if let Some(lifetime) = generics.lifetimes().next() {
        let message =
            "an event outlives its writer and cannot borrow: use owned types, such as `String`";
        mistakes.add(lifetime, message);
    }
}

fn aggregate(event: &Event<'_>, mistakes: &mut Mistakes) -> Option<String> {
    let name_is_good = check_name("the event's name", &event.name, mistakes);
    if let Some(given) = &event.aggregate {
        return check_name("the aggregate's name", given, mistakes).then(|| given.value());
    }
    if !name_is_good || event.garbled {
        return None;
    }
    let name = event.name.value();
    let aggregate = first_of_two_words(&name);
    let unnumbered = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let newest = unnumbered.strip_suffix('V').filter(|_| unnumbered != name);
    if let (None, Some(newest)) = (&aggregate, newest) {
        let message = format!(
            "for a version of `{newest}`, add `#[event(name = \"{newest}\")]` to `{name}`. \
             For an event of its own, add `#[event(aggregate = \"..\")]`"
        );
        mistakes.add(&event.name, message);
    } else if aggregate.is_none() {
        let message = format!(
            "only a two-word name, such as `OrderCreated`, gives the aggregate: \
             add `#[event(aggregate = \"..\")]` to `{name}`"
        );
        mistakes.add(&event.name, message);
    }
    aggregate
}

/// The first word as it is spelled in the name, so that `SKUAdded` gives `SKU`.
fn first_of_two_words(name: &str) -> Option<String> {
    let snake = name.to_snake_case();
    let (first, second) = snake.split_once('_')?;
    let letters = name.chars().skip_while(|letter| !letter.is_alphanumeric());
    (!second.contains('_')).then(|| letters.take(first.chars().count()).collect())
}

fn check_topic(topic: &LitStr, aggregate: Option<&str>, mistakes: &mut Mistakes) {
    if !check_name("the topic", topic, mistakes) {
        return;
    }
    let text = topic.value();
    if let Some(prefix) = aggregate.map(|name| format!("{}.", name.to_snake_case()))
        && !text.starts_with(&prefix)
    {
        let message = format!("the topic must start with `{prefix}`, which consumers bind");
        mistakes.add(topic, message);
    }
    if text.contains(['*', '#']) || text.contains(char::is_whitespace) {
        mistakes.add(topic, "a topic cannot hold `*`, `#` or a space");
    }
    if text.split('.').any(str::is_empty) {
        mistakes.add(topic, "a topic needs a word on each side of every dot");
    }
}

fn version(event: &Event<'_>, mistakes: &mut Mistakes) -> Option<u32> {
    let Some(given) = &event.version else {
        return Some(1);
    };
    // The column that stores it is a signed 32-bit integer.
    let version = given
        .base10_parse::<i32>()
        .ok()
        .filter(|&number| number > 0);
    if version.is_none() {
        mistakes.add(given, format!("a version is from 1 to {}", i32::MAX));
    }
    version.map(i32::unsigned_abs)
}
