//! A hand-made table that has the name of ours, in a database with no schemas to keep them apart.
//!
//! Its rows move to a table of our shape under another name, which also has their other columns.
//! One rename then puts that in its place, and from then on the old writers insert into ours,
//! where triggers keep their marks.

use super::Moved;
use super::checks::refuse;
use super::rows::Rows;
use super::session::Session;
use crate::Error;
use crate::db::Row;
use crate::db::moving::{FILLED, KEEPING, MARKING, Marking, OldColumn, OldTable};
use crate::schema::other_tables::RETIRED;

pub(super) const EVENTS: &str = "outbox_events";

/// Ours that no mapping fills.
const OTHERS: [&str; 9] = [
    "id",
    "created_at",
    "published_at",
    "event_version",
    "aggregate_version",
    "causation_id",
    "traceparent",
    "tracestate",
    "exact_payload",
];

const TIMES: [&str; 2] = ["created_at", "published_at"];

/// The name of our table until it takes the old one's.
pub(super) fn heir_of(family: &str) -> String {
    format!("{family}_heir")
}

/// Whether our table has no column of this name.
fn is_extra(column: &str) -> bool {
    !(FILLED.iter().chain(&OTHERS)).any(|ours| ours.eq_ignore_ascii_case(column))
}

impl Rows<'_> {
    pub(super) fn must_swap(&self) -> bool {
        self.table.name == EVENTS && !self.dialect.has_schemas()
    }

    /// Why an old writer's INSERT would not mean the same in our table.
    fn obstacle_to_sharing(&self) -> Option<String> {
        let columns = &self.table.columns;
        let is_as_it_is = |part: &str| {
            let sql = self.mapping.part(part).unwrap_or_default();
            sql.trim_matches(['"', '`']).eq_ignore_ascii_case(part)
        };
        let is_counter =
            |it: &OldColumn| it.name == "id" && it.is_key && it.type_name.contains("int");
        let means_the_same = |column: &OldColumn| match column.name.to_lowercase().as_str() {
            "id" | "created_at" => true,
            "published_at" => {
                self.mapping.marks().any(|(it, _)| it == column.name) && !column.has_default
            }
            name => is_extra(name) || (is_as_it_is(name) && !column.has_default),
        };
        let is_changed = |part: &&&str| self.mapping.part(part).is_some() && !is_as_it_is(part);
        let is_null = |(_, mark): (&str, &str)| mark.eq_ignore_ascii_case("NULL");
        let named = |name: &str| columns.iter().find(|it| it.name.eq_ignore_ascii_case(name));
        let is_number = |name: &&str| named(name).is_some_and(|it| it.type_name.contains("int"));
        let sent = self.sent_in_lower_case().replace(['"', '`', '(', ')'], " ");
        let is_ours = sent
            .split_whitespace()
            .eq(["published_at", "is", "not", "null"]);
        if !columns.iter().any(is_counter) {
            Some("its id is not a counter".into())
        } else if let Some(part) = FILLED.iter().find(is_changed) {
            Some(format!("{part} is not simply the column of that name"))
        } else if let Some(name) = TIMES.into_iter().find(is_number) {
            Some(format!("its column {name} holds numbers, and no times"))
        } else if named("published_at").is_some() && !is_ours {
            Some("it has a published_at, and sent is not `published_at IS NOT NULL`".into())
        } else if self.mapping.has_mark() && self.mapping.marks().all(is_null) {
            Some("its mark is NULL, which the rows of new writers have too".into())
        } else {
            let name = &columns.iter().find(|it| !means_the_same(it))?.name;
            Some(format!(
                "its column {name} has a default, or is not mapped to ours of that name"
            ))
        }
    }

    fn sent_in_lower_case(&self) -> String {
        self.mapping.part("sent").unwrap_or_default().to_lowercase()
    }

    /// Nothing, if they have no mark apart from our own `published_at`.
    fn marking(&self) -> Option<Marking> {
        let marks = self.mapping.marks().zip(self.marks());
        let marks =
            Vec::from_iter(marks.filter_map(|((name, _), it)| is_extra(name).then_some(it)));
        // Their columns have no defaults here, and `sent` may be true of a row that leaves them out.
        let is_given = |name: &str| format!("{name} IS NOT NULL");
        let any_mark = Vec::from_iter(marks.iter().map(|(name, _)| is_given(name))).join(" OR ");
        let sent = self.sent_in_lower_case();
        let defaults = (self.table.columns.iter())
            .filter(|it| it.has_default && sent.contains(&it.name.to_lowercase()))
            .map(|it| format!(" AND {}", is_given(&self.dialect.name(&it.name))));
        let defaults = String::from_iter(defaults);
        (!marks.is_empty()).then(|| Marking {
            new_row: self.new_row(),
            is_sent: format!("(({any_mark}){defaults} AND NOT {})", self.is_unsent()),
            marks,
        })
    }

    /// Creates our table under another name, with their other columns.
    fn create_heir(&self, name: &str) -> String {
        let script = self.dialect.migrations()[0].tables;
        let start = format!("CREATE TABLE IF NOT EXISTS {EVENTS} (");
        let rest = script.split_once(&start).unwrap_or_default().1;
        let body = rest.split_once(";\n").unwrap_or_default().0;
        let extra = self.table.columns.iter().filter(|it| is_extra(&it.name));
        let extra =
            extra.map(|it| format!("{} {} NULL, ", self.dialect.name(&it.name), it.type_name));
        let extra = String::from_iter(extra) + "exact_payload";
        let body = body.replacen("exact_payload", &extra, 1);
        format!("CREATE TABLE IF NOT EXISTS {name} ({body}")
    }
}

impl Session<'_> {
    /// Fails unless the old writers can insert into our table as they do into theirs.
    pub(super) async fn check_sharing(&mut self, rows: &Rows<'_>) -> Result<(), Error> {
        let obstacle = match rows.obstacle_to_sharing() {
            None => self.find_stored_obstacle(rows).await?,
            found => found,
        };
        obstacle.map_or(Ok(()), |obstacle| {
            let reason = format!(
                "the table has the name of ours, which its writers would go on inserting into, but {obstacle}. \
                 Give it another name first, as docs/adoption.md shows"
            );
            Err(refuse(rows.mapping, reason))
        })
    }

    async fn find_stored_obstacle(&mut self, rows: &Rows<'_>) -> Result<Option<String>, Error> {
        for OldColumn { name, .. } in &rows.table.columns {
            if TIMES.contains(&&*name.to_lowercase())
                && let Some(value) = self.find_no_time(rows, name, "1 = 1").await?
            {
                return Ok(Some(format!(
                    "its column {name} has {value:?}, which is not a time"
                )));
            }
        }
        let Some(select) = self.dialect.find_unique_index(&rows.table) else {
            return Ok(None);
        };
        let index = self
            .query(&select.literal(self.dialect), Row::text)
            .await?
            .pop();
        Ok(index.map(|name| format!("ours would not have its unique index {name}")))
    }

    /// Moves the rows to a table of ours that then takes the old one's name.
    pub(super) async fn swap(&mut self, rows: &Rows<'_>) -> Result<Moved, Error> {
        let (heir, marking) = (heir_of(&rows.family()), rows.marking());
        self.run_patiently(&rows.create_heir(&heir)).await?;
        let moved = async {
            for statement in self.dialect.guard_before_rename(&heir, marking.as_ref()) {
                self.run_patiently(&statement).await?;
            }
            self.forward(rows, &heir).await
        };
        let moved = moved.await;
        if moved.is_ok() {
            let mut rename =
                vec![(self.dialect).retire(&rows.table, &rows.retired_name(), Some(&heir))];
            rename.extend(self.dialect.guard_after_rename(marking.as_ref()));
            let retired = self.retire(rows, &rename.join("; ")).await;
            // On SQLite instances do not take turns, so another may have been first.
            if retired.is_err() && !self.tables_named(EVENTS).await?.is_empty() {
                retired?;
            }
        } else {
            // The first error says more, and the next run can use a table that is left.
            let dropped = self.drop_idle_heir(&rows.family()).await;
            let _ = self.end(dropped).await;
        }
        moved
    }

    /// While a trigger fills it, it has the only unsent copy of its rows.
    async fn drop_idle_heir(&mut self, family: &str) -> Result<(), Error> {
        self.run("BEGIN").await?;
        if self.trigger(family).await?.is_none() {
            let heir = heir_of(family);
            self.run(&format!("DROP TABLE IF EXISTS {heir}")).await?;
        }
        Ok(())
    }

    /// Takes their columns off our table, if that has taken this one's name.
    pub(super) async fn drop_extra_columns(&mut self, retired: &OldTable) -> Result<(), Error> {
        if self.dialect.has_schemas() || retired.name.strip_suffix(RETIRED) != Some(EVENTS) {
            return Ok(());
        }
        self.run_patiently(&format!("DROP TRIGGER IF EXISTS {MARKING}"))
            .await?;
        let ours = OldTable {
            schema: String::new(),
            name: EVENTS.into(),
            columns: Vec::new(),
        };
        for OldColumn { name, .. } in self.columns_of(&ours).await? {
            if is_extra(&name) && retired.columns.iter().any(|it| it.name == name) {
                let name = self.dialect.name(&name);
                self.run_patiently(&format!("ALTER TABLE {EVENTS} DROP COLUMN {name}"))
                    .await?;
            }
        }
        self.run_patiently(&format!("DROP TRIGGER IF EXISTS {KEEPING}"))
            .await
    }
}
