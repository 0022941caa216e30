//! Declaring a queue, and finding all that differs in one that exists.
//!
//! RabbitMQ names only the first argument that differs. So each is set to what the queue has, and
//! the queue is declared again, until that works.

use std::collections::BTreeMap;

use lapin::options::QueueDeclareOptions;
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use super::link::{DEADLINE, Link, closed_for};
use crate::broker::BrokerError;
use crate::text::reason;

/// A queue of the first release lacks it, and serves all the same.
pub(super) const OVERFLOW: &str = "x-overflow";

const DECLARING: &str = "declare the group's queue";

pub(super) async fn declare_queue(
    link: &Link,
    queue: &ShortString,
    arguments: FieldTable,
) -> Result<(), BrokerError> {
    let (mut options, mut arguments) = (QueueDeclareOptions::durable(), arguments.inner().clone());
    let mut differences = BTreeMap::new();
    loop {
        // A refusal closes its channel.
        let channel = link.channel().await?;
        let declaring = channel.queue_declare(queue.clone(), options, arguments.clone().into());
        let Err(error) = link.within(DEADLINE, DECLARING, declaring).await? else {
            link.ask("close a channel", channel.close(200, "OK".into()))
                .await?;
            break;
        };
        let said = closed_for(&error, AMQPSoftError::PRECONDITIONFAILED);
        let Some((name, wanted, has)) = said.and_then(difference) else {
            match differences.keys().any(|name| name != OVERFLOW) {
                true => break,
                false => return Err(link.explain(DECLARING, &error)),
            }
        };
        if differences
            .insert(
                name.to_owned(),
                [has, wanted].map(|it| it.map(str::to_owned)),
            )
            .is_some()
        {
            break;
        }
        match (name, has) {
            ("durable", _) => options.durable = false,
            ("auto_delete", _) => options.auto_delete = true,
            (_, Some(has)) => _ = arguments.insert(name.into(), typed(has)),
            (_, None) => _ = arguments.remove(name),
        }
    }
    differences.retain(|name, [has, _]| name != OVERFLOW || has.is_some());
    if differences.is_empty() {
        return Ok(());
    }
    let listed = differences.iter().map(|(name, values)| {
        let [has, wanted] = values.each_ref().map(|it| it.as_deref().unwrap_or("unset"));
        format!("{name} is {has} and must be {wanted}")
    });
    Err(BrokerError::refusal(format!(
        "the queue {:?} exists with other arguments: {}. RabbitMQ cannot change them. Give the group another name, \
         or empty that queue and delete it (`outbox group remove`)",
        queue.as_str(),
        reason(&Vec::from_iter(listed).join(", "))
    )))
}

/// Reads "inequivalent arg 'NAME' for queue …: received none but current is the value '7' of type 'long'".
fn difference(said: &str) -> Option<(&str, Option<&str>, Option<&str>)> {
    let quoted = |text| str::split(text, '\'').nth(1);
    let (about, values) = said
        .split_once("inequivalent arg")?
        .1
        .rsplit_once(": received ")?;
    let (wanted, has) = values.split_once(" but current is ")?;
    Some((quoted(about)?, quoted(wanted), quoted(has)))
}

fn typed(text: &str) -> AMQPValue {
    match (text.parse::<bool>(), text.parse::<i64>()) {
        (Ok(flag), _) => flag.into(),
        (_, Ok(number)) => number.into(),
        _ => AMQPValue::LongString(text.into()),
    }
}
