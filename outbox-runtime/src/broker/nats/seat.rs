//! Letting one member at a time do a job, with nothing stored: its holder answers on a subject.
//!
//! The server says at once when nothing is subscribed there, as after a crash. Two can hold a seat for a
//! moment. That costs only work, since each [reader](super::reader) keeps the order by itself.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::sleep;
use uuid::Uuid;

use super::link::{Answer, Link, lost};
use crate::BrokerError;

/// How often a member that stands by asks, and so how soon it takes over.
const STANDBY_LOOK: Duration = Duration::from_millis(250);

/// How often a holder asks whether there is another.
const LOOK: Duration = Duration::from_secs(1);

/// A holder that takes longer to answer is paused or cut off.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holder {
    Nobody,
    Silent,
    /// The ids rise with the time at which they sat down.
    Member(Uuid),
}

/// A link does not hear its own requests, so this is always another.
pub(super) async fn holder(link: &Link, seat: String) -> Result<Holder, BrokerError> {
    Ok(match link.ask(seat, String::new(), PATIENCE).await? {
        Answer::Reply(reply) => {
            Uuid::try_parse_ascii(&reply.payload).map_or(Holder::Silent, Holder::Member)
        }
        Answer::Silence => Holder::Silent,
        Answer::Nobody | Answer::TooLarge => Holder::Nobody,
    })
}

/// Runs the job whenever this link has the seat, until the job fails. It is dropped when another has it.
pub(super) async fn whenever_seated<F>(
    link: &Link,
    seat: &str,
    job: impl Fn() -> F,
) -> Result<Infallible, BrokerError>
where
    F: Future<Output = Result<Infallible, BrokerError>>,
{
    loop {
        while let Holder::Member(_) = holder(link, seat.into()).await? {
            sleep(STANDBY_LOOK).await;
        }
        let (own, subscribed) = (Uuid::now_v7(), link.client.subscribe(seat.to_owned()));
        let mut questions = subscribed.await.map_err(lost)?;
        let answer = async {
            while let Some(question) = questions.next().await {
                if let Some(asker) = question.reply {
                    let answering = link.client.publish(asker, own.to_string().into());
                    answering.await.map_err(lost)?;
                }
            }
            Err::<Infallible, _>(lost(()))
        };
        let find_senior = async {
            while !matches!(holder(link, seat.into()).await?, Holder::Member(other) if other < own)
            {
                sleep(LOOK).await;
            }
            Ok::<_, BrokerError>(())
        };
        tokio::select! {
            failed = answer => return failed,
            failed = job() => return failed,
            found = find_senior => found?,
        }
    }
}
