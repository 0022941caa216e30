//! Retrying, and discarding after a page that shows what would go.
//!
//! A form is posted to the address of the page that it is on, and the answer leads back there.

use askama::Template;
use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::Redirect;
use uuid::Uuid;

use super::done::{Done, Outcome};
use super::failure::Failure;
use super::link::Link;
use super::page::Page;
use super::target::Target;
use super::{lists, show, tables};
use crate::group::GroupRecord;
use crate::{
    Admin, Error, EventFilter, HeldFilter, Monitor, ParkedFilter, ParkedId, ParkedMessage,
};

pub(super) async fn act(
    State(monitor): State<Monitor>,
    RawQuery(query): RawQuery,
    body: Bytes,
) -> Result<Redirect, Failure> {
    let (from, form) = (
        Link::parse(query.unwrap_or_default().as_bytes())?,
        Link::parse(&body)?,
    );
    let (admin, reason) = (&monitor.admin, form.text("reason").unwrap_or_default());
    let discarded = |found: bool| Done(Outcome::Discarded, found.into());
    let done = match (
        form.text("action").unwrap_or_default(),
        Target::named_in(&form)?,
    ) {
        ("retry", Some(Target::Held(id))) => retry_held(admin, id).await?,
        ("retry", Some(Target::Parked(id))) => retry_parked(admin, id).await?,
        ("discard", Some(Target::Held(id))) => discarded(admin.discard_held(id, reason).await?),
        ("discard", Some(Target::Parked(id))) => discarded(admin.discard_parked(id, reason).await?),
        ("retry" | "discard", None) => {
            return Err(Failure::bad_link("It names nothing `held` or `parked`."));
        }
        ("retry_dead", None) => retry_dead(admin, &form).await?,
        (other, _) => {
            return Err(Failure::bad_value(
                "action",
                other,
                "retry or discard, or retry_dead with a filter",
            ));
        }
    };
    Ok(Redirect::to(&done.add_to(from).to_string()))
}

async fn retry_held(admin: &Admin, id: Uuid) -> Result<Done, Error> {
    let outcome = match admin.relays().await?.iter().any(|relay| relay.ready) {
        true => Outcome::Retried,
        false => Outcome::NoRelay,
    };
    Ok(Done(outcome, admin.retry_held(id).await?.into()))
}

async fn retry_parked(admin: &Admin, id: ParkedId) -> Result<Done, Error> {
    let Some(message) = parked(admin, id).await? else {
        return Ok(Done(Outcome::Gone, 0));
    };
    let outcome = outlook(admin, [message.group]).await?;
    Ok(Done(outcome, admin.retry_parked(id).await?.into()))
}

async fn retry_dead(admin: &Admin, form: &Link) -> Result<Done, Failure> {
    // A misspelt filter must not widen the retry.
    let is_known = |name: &str| name == "action" || lists::PARKED_FILTERS.contains(&name);
    if let Some((name, _)) = form.pairs().find(|(name, _)| !is_known(name)) {
        return Err(Failure::bad_link(format!(
            "`{name}` is no filter of dead messages."
        )));
    }
    let groups = match form.text("group") {
        Some(group) => vec![group.trim().to_owned()],
        None => {
            let groups = admin.status().await?.groups.into_iter();
            Vec::from_iter(groups.filter(|it| it.dead > 0).map(|it| it.group))
        }
    };
    let (filter, outcome) = (lists::parked_filter(form)?, outlook(admin, groups).await?);
    Ok(Done(outcome, admin.retry_dead(&filter).await?))
}

/// What becomes of a retry in these groups.
async fn outlook(
    admin: &Admin,
    groups: impl IntoIterator<Item = String>,
) -> Result<Outcome, Error> {
    for group in groups {
        let row = GroupRecord(admin.outbox.database(), &group).row().await?;
        if row.is_none_or(|row| row.instances == 0) {
            return Ok(Outcome::NoConsumer);
        }
    }
    Ok(Outcome::Retried)
}

async fn parked(admin: &Admin, id: ParkedId) -> Result<Option<ParkedMessage>, Error> {
    Ok(admin
        .parked(&ParkedFilter::new().id(id))
        .await?
        .messages
        .pop())
}

#[derive(Template)]
#[template(path = "discard.html")]
struct Confirmation {
    target: Target,
    /// The page that it was asked from.
    from: Link,
    event_id: Uuid,
    what: String,
    last_error: String,
    /// For a parked message, the handlers that have applied it.
    applied_by: Vec<String>,
    payload: String,
}

pub(super) async fn confirm(admin: &Admin, target: Target, link: &Link) -> Result<Page, Failure> {
    let from = link
        .text("from")
        .unwrap_or_default()
        .trim_start_matches('?');
    let Some(question) = describe(admin, target, Link::parse(from.as_bytes())?).await? else {
        let reason = "It is no longer held or parked, so nothing was changed.";
        return Err(Failure::new(
            StatusCode::NOT_FOUND,
            "There is nothing to discard.",
            reason,
        ));
    };
    let mut page = Page::new("Discard", &question);
    page.is_live = false;
    Ok(page)
}

async fn describe(
    admin: &Admin,
    target: Target,
    from: Link,
) -> Result<Option<Confirmation>, Error> {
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
            let of_key = EventFilter::new()
                .aggregate_type(&held.aggregate_type)
                .aggregate_id(&held.aggregate_id);
            let event = admin
                .events(&of_key.pending().event_id(event_id))
                .await?
                .events
                .pop();
            Ok(event.map(|event| Confirmation {
                target,
                from,
                event_id,
                what: format!(
                    "{} of {} {}",
                    held.event_type, held.aggregate_type, held.aggregate_id
                ),
                last_error: held.last_error,
                applied_by: Vec::new(),
                payload: show::payload(&event.payload, event.payload_omitted),
            }))
        }
        Target::Parked(id) => {
            let Some(message) = parked(admin, id).await? else {
                return Ok(None);
            };
            let copy = tables::stored_copy(
                admin.outbox.database(),
                message.event_id,
                Some(&message.group),
            )
            .await?;
            Ok(Some(Confirmation {
                applied_by: admin.applied_by(&message).await?,
                target,
                from,
                event_id: message.event_id,
                what: format!(
                    "{} of {} {}, in group {}",
                    message.event_type, message.aggregate_type, message.aggregate_id, message.group
                ),
                last_error: message.last_error.unwrap_or_default(),
                payload: copy.map(|copy| copy.payload).unwrap_or_default(),
            }))
        }
    }
}
