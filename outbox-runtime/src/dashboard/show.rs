//! The forms in which values are shown.

use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::text::printable;

/// The most bytes of a payload that a page shows.
pub(super) const PAYLOAD_SHOWN: usize = 64 << 10;

/// Text from outside. The templates escape its markup.
pub(super) fn text(text: impl AsRef<str>) -> String {
    printable(text.as_ref())
}

/// In its largest unit, such as `3 min`.
pub(super) fn span(time: Duration) -> String {
    match time.as_secs() {
        0..10 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub(super) fn since(time: DateTime<Utc>) -> String {
    span((Utc::now() - time).to_std().unwrap_or_default())
}

pub(super) fn time(time: DateTime<Utc>) -> String {
    time.format("%Y-%m-%d %H:%M:%S UTC").to_string()
}

pub(super) fn exact_time(time: DateTime<Utc>) -> String {
    time.format("%Y-%m-%d %H:%M:%S%.3f UTC").to_string()
}

/// Such as `12,500`.
pub(super) fn number(number: u64) -> String {
    match (number / 1000, number % 1000) {
        (0, units) => units.to_string(),
        (thousands, units) => format!("{},{units:03}", self::number(thousands)),
    }
}

/// Such as `1 key` and `2 keys`.
pub(super) fn count(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{} {noun}s", number(count)),
    }
}

/// `start` is the payload, or as much of it as was read.
pub(super) fn payload(start: &[u8], size: Option<u64>) -> String {
    let shown = &start[..start.len().min(PAYLOAD_SHOWN)];
    let text = Vec::from_iter(String::from_utf8_lossy(shown).lines().map(printable)).join("\n");
    match size
        .unwrap_or(start.len() as u64)
        .saturating_sub(shown.len() as u64)
    {
        0 => text,
        size if shown.is_empty() => format!("({} bytes: too large to show)", number(size)),
        more => format!("{text}… ({} more bytes)", number(more)),
    }
}
