//! Text from outside, made fit to store and to show.

use std::error::Error as StdError;

use crate::Error;

/// The most bytes in a name or an id: AMQP's short string.
pub(crate) const NAME_LIMIT: usize = 255;

/// The most bytes of a stored reason.
const REASON_LIMIT: usize = 2000;

/// An error and its causes on one line, leaving out causes that the message already quotes.
pub fn with_causes(error: &dyn StdError) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).take(16) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Text with control characters escaped, so that it cannot drive a terminal or forge a log line.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// The start of a reason, short and printable enough for any database and log.
pub fn reason(text: &str) -> String {
    let end = text.floor_char_boundary(REASON_LIMIT);
    let mut reason = printable(&text[..end]);
    if end < text.len() {
        reason += &format!("… ({} more bytes)", text.len() - end);
    }
    reason
}

/// The same for an error and its causes.
pub fn reason_of(error: &dyn StdError) -> String {
    reason(&with_causes(error))
}

/// Why the name of a service, group or handler could not be stored or sent.
pub fn name_problem(name: &str) -> Option<String> {
    if name.trim().is_empty() {
        Some("it is empty".into())
    } else if name.len() > NAME_LIMIT {
        Some(format!(
            "it is {} bytes, over the limit of {NAME_LIMIT}",
            name.len()
        ))
    } else {
        (name.contains(char::is_control)).then(|| "it holds a control character".into())
    }
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let shown = &name[..name.floor_char_boundary(60)];
    let refuse = |problem| Err(Error::invalid(format!("{what} {shown:?}"), problem));
    name_problem(name).map_or(Ok(()), refuse)
}
