//! Retrying, and discarding after a page that shows what would go.

use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;
use uuid::Uuid;

use super::page::{self, Failure};
use crate::text::printable;
use crate::{Admin, Error, EventFilter, HeldFilter, Monitor, ParkedFilter, ParkedId};

#[derive(Clone, Copy)]
pub(super) enum Target {
    Held(Uuid),
    Parked(ParkedId),
}

impl Target {
    pub fn of(held: Option<Uuid>, parked: Option<ParkedId>) -> Option<Self> {
        held.map(Self::Held).or(parked.map(Self::Parked))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Done {
    Retried,
    Discarded,
    Gone,
}

impl Done {
    pub fn sentence(self) -> &'static str {
        match self {
            Self::Retried => "It is due for another attempt now.",
            Self::Discarded => "It is discarded, and its key goes on.",
            Self::Gone => "It is no longer held or parked, so nothing was changed.",
        }
    }

    fn redirect(self) -> Response {
        let to = match self {
            Self::Retried => "?done=retried",
            Self::Discarded => "?done=discarded",
            Self::Gone => "?done=gone",
        };
        Redirect::to(to).into_response()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Retry,
    Discard,
}

#[derive(Deserialize)]
pub(super) struct Request {
    action: Action,
    held: Option<Uuid>,
    parked: Option<ParkedId>,
    #[serde(default)]
    reason: String,
}

pub(super) async fn act(
    State(monitor): State<Monitor>,
    Form(request): Form<Request>,
) -> Result<Response, Failure> {
    let (admin, reason) = (&monitor.admin, &request.reason);
    let target = Target::of(request.held, request.parked);
    let target = target
        .ok_or_else(|| Error::setting("the request", "it names nothing `held` or `parked`"))?;
    let (found, done) = match (request.action, target) {
        (Action::Retry, Target::Held(id)) => (admin.retry_held(id).await?, Done::Retried),
        (Action::Retry, Target::Parked(id)) => (admin.retry_parked(id).await?, Done::Retried),
        (Action::Discard, Target::Held(id)) => {
            (admin.discard_held(id, reason).await?, Done::Discarded)
        }
        (Action::Discard, Target::Parked(id)) => {
            (admin.discard_parked(id, reason).await?, Done::Discarded)
        }
    };
    Ok(if found { done } else { Done::Gone }.redirect())
}

#[derive(Template)]
#[template(path = "discard.html")]
struct Confirmation {
    target: Target,
    event_id: Uuid,
    what: String,
    last_error: String,
    /// For a parked message, the handlers that have applied it.
    applied_by: Vec<String>,
    payload: Vec<u8>,
}

pub(super) async fn confirm(admin: &Admin, target: Target) -> Result<Response, Failure> {
    let found = describe(admin, target).await?;
    Ok(found.map_or_else(|| Done::Gone.redirect(), |page| page::render(&page)))
}

async fn describe(admin: &Admin, target: Target) -> Result<Option<Confirmation>, Error> {
    match target {
        Target::Held(event_id) => {
            let Some(held) = admin
                .held(&HeldFilter::new().event_id(event_id))
                .await?
                .keys
                .pop()
            else {
                return Ok(None);
            };
            let pending = EventFilter::new().pending().event_id(event_id);
            Ok(admin
                .events(&pending)
                .await?
                .events
                .pop()
                .map(|event| Confirmation {
                    target,
                    event_id,
                    what: format!(
                        "{} of {} {}",
                        held.event_type, held.aggregate_type, held.aggregate_id
                    ),
                    last_error: held.last_error,
                    applied_by: Vec::new(),
                    payload: event.payload,
                }))
        }
        Target::Parked(id) => {
            let message = admin
                .parked(&ParkedFilter::new().id(id))
                .await?
                .messages
                .pop();
            let Some((message, content)) = message.zip(admin.parked_content(id).await?) else {
                return Ok(None);
            };
            Ok(Some(Confirmation {
                applied_by: admin.applied_by(&message).await?,
                target,
                event_id: message.event_id,
                what: format!(
                    "{} of {} {}, in group {}",
                    message.event_type, message.aggregate_type, message.aggregate_id, message.group
                ),
                last_error: message.last_error.unwrap_or_default(),
                payload: content.payload,
            }))
        }
    }
}
