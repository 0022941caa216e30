//! The events of one correlation, each under its cause.

use std::collections::{HashMap, HashSet};

use askama::Template;
use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::failure::Failure;
use super::link::Link;
use super::rows::{Label, Note};
use super::show;
use super::states::Stuck;
use super::tables::{self, StoredCopy};
use crate::{Admin, EventFilter, EventRecord};

/// The most events of the outbox, and of each table of messages, in one tree.
const SIZE: u32 = 100;

#[derive(Template)]
#[template(path = "tree.html")]
pub(super) struct Tree {
    correlation: String,
    /// Each after its cause, with the number of levels that end after it.
    nodes: Vec<(Node, usize)>,
    current: Option<Uuid>,
    links: Vec<(&'static str, Link)>,
    lacks_messages: bool,
}

#[derive(Clone, Default)]
struct Node {
    id: Uuid,
    cause: Option<Uuid>,
    written_at: Option<DateTime<Utc>>,
    title: Label,
    key: Label,
    states: Vec<Label>,
}

fn badges(notes: Vec<Note>) -> Vec<Label> {
    notes.into_iter().map(|note| note.state).collect()
}

impl Node {
    fn of_event(event: &EventRecord, stuck: &Stuck) -> Self {
        Self {
            id: event.event_id,
            cause: event.causation_id.as_ref().and_then(|id| id.parse().ok()),
            written_at: Some(event.created_at),
            title: Label::event(&event.event_type, event.event_id),
            key: Label::key(&event.aggregate_type, &event.aggregate_id),
            states: badges(stuck.notes(event)),
        }
    }

    fn of_copy(copy: &StoredCopy, stuck: &Stuck) -> Self {
        Self {
            id: copy.event_id,
            cause: copy.attribute("causationid").and_then(|id| id.parse().ok()),
            written_at: copy.written_at(),
            title: Label::event(&copy.event_type, copy.event_id),
            key: Label::key(&copy.key.aggregate_type, &copy.key.aggregate_id),
            states: badges(stuck.receiving(copy.event_id)),
        }
    }

    /// A cause that is known only by its id, as an event of another service is.
    fn unknown(id: Uuid) -> Self {
        Self {
            id,
            title: Label::event(&format!("Event {id}"), id),
            ..Self::default()
        }
    }

    fn time(&self) -> String {
        self.written_at.map(show::exact_time).unwrap_or_default()
    }
}

impl Tree {
    /// `link` is the page of the correlation that it shows. Gives `None` if no event has this correlation id.
    pub async fn read(
        admin: &Admin,
        correlation: &str,
        current: Option<Uuid>,
        link: &Link,
    ) -> Result<Option<Self>, Failure> {
        let (db, filter) = (
            admin.outbox.database(),
            EventFilter::new().correlation_id(correlation).limit(SIZE),
        );
        let page = admin
            .events(&link.after()?.into_iter().fold(filter, EventFilter::after))
            .await?;
        let (mut events, (mut copies, lacks_messages)) = match link.has("after") {
            true => (page.events, Default::default()),
            false => (
                page.events,
                tables::correlated_copies(db, correlation, SIZE as usize).await?,
            ),
        };
        if events.is_empty() && copies.is_empty() {
            return Ok(None);
        }
        // An event with no correlation id gives its own id to its follow-ups as theirs.
        if let Ok(first) = correlation.parse::<Uuid>()
            && events
                .iter()
                .any(|event| event.causation_id.as_deref() == Some(correlation))
                | copies
                    .iter()
                    .any(|copy| copy.attribute("causationid") == Some(correlation))
        {
            copies.extend(tables::stored_copy(db, first, None).await?);
            events.splice(
                ..0,
                admin
                    .events(&EventFilter::new().event_id(first))
                    .await?
                    .events,
            );
        }
        let stuck = Stuck::read(
            admin,
            &events,
            copies.iter().map(|copy| copy.event_id).collect(),
        )
        .await?;
        let nodes = events.iter().map(|event| Node::of_event(event, &stuck));
        Ok(Some(Self {
            correlation: correlation.into(),
            nodes: arrange(
                nodes
                    .chain(copies.iter().map(|copy| Node::of_copy(copy, &stuck)))
                    .collect(),
            ),
            current,
            links: link.pager(page.next),
            lacks_messages,
        }))
    }

    fn is_current(&self, node: &Node) -> bool {
        self.current == Some(node.id)
    }
}

/// Puts each event after its cause. Any program can write these ids, so causes may form a circle.
fn arrange(mut nodes: Vec<Node>) -> Vec<(Node, usize)> {
    let mut known = HashSet::new();
    nodes.retain(|node| known.insert(node.id));
    nodes.sort_by_key(|node| node.written_at);
    let causes = Vec::from_iter(nodes.iter().filter_map(|node| node.cause));
    nodes.splice(
        ..0,
        causes
            .into_iter()
            .filter(|id| known.insert(*id))
            .map(Node::unknown),
    );

    let mut effects = HashMap::<_, Vec<&Node>>::new();
    for node in &nodes {
        effects.entry(node.cause).or_default().push(node);
    }
    let roots = effects.get(&None).into_iter().flatten().copied();
    let mut stack = Vec::from_iter(roots.chain(&nodes).map(|node| (node, 0)).rev());
    let (mut placed, mut order) = (HashSet::new(), Vec::new());
    while let Some((node, depth)) = stack.pop() {
        if placed.insert(node.id) {
            order.push((node, depth));
            let below = effects.get(&Some(node.id)).into_iter().flatten().rev();
            stack.extend(below.map(|effect| (*effect, depth + 1)));
        }
    }
    let next_depths = order.iter().skip(1).map(|(_, depth)| *depth).chain([0]);
    let ends = order.iter().zip(next_depths);
    ends.map(|((node, depth), next)| ((*node).clone(), depth + 1 - next))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_event_is_placed_once_whatever_its_cause() {
        let node = |(id, cause): (u128, Option<u128>)| Node {
            id: Uuid::from_u128(id),
            cause: cause.map(Uuid::from_u128),
            ..Node::default()
        };
        let circle = [(7, Some(8)), (8, Some(7))];
        let others = [
            (3, Some(2)),
            (1, None),
            (2, Some(1)),
            (4, Some(1)),
            (6, Some(5)),
            (1, None),
        ];
        let arranged = arrange(circle.into_iter().chain(others).map(node).collect());
        let shape = Vec::from_iter(
            arranged
                .iter()
                .map(|(node, ends)| (node.id.as_u128(), *ends)),
        );
        assert_eq!(
            shape,
            [
                (5, 0),
                (6, 2),
                (1, 0),
                (2, 0),
                (3, 2),
                (4, 2),
                (7, 0),
                (8, 2)
            ]
        );
    }
}
