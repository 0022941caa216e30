//! A hand-made table that has the name of ours, in a database with no schemas to keep them apart.
//!
//! Its rows move to a table of our shape under another name, which also has their other columns.
//! One rename then puts that in its place, and from then on the old writers insert into ours,
//! where a trigger keeps their marks.

use super::Moved;
use super::checks::refuse;
use super::rows::Rows;
use super::session::Session;
use crate::Error;
use crate::db::moving::{FILLED, MARKING, Marking, OldColumn, OldTable};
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
            "published_at" => self.mapping.marks().any(|(it, _)| it == column.name),
            name => is_extra(name) || (is_as_it_is(name) && !column.has_default),
        };
        let is_changed = |part: &&&str| self.mapping.part(part).is_some() && !is_as_it_is(part);
        let is_null = |(_, mark): (&str, &str)| mark.eq_ignore_ascii_case("NULL");
        if !columns.iter().any(is_counter) {
            Some("its id is not a counter".into())
        } else if let Some(part) = FILLED.iter().find(is_changed) {
            Some(format!("{part} is not simply the column of that name"))
        } else if self.mapping.has_mark() && self.mapping.marks().all(is_null) {
            Some("its mark is NULL, which the rows of new writers have too".into())
        } else {
            let name = &columns.iter().find(|it| !means_the_same(it))?.name;
            Some(format!(
                "its column {name} has a default, or is not mapped to ours of that name"
            ))
        }
    }

    /// Nothing, if they have no mark apart from our own `published_at`.
    fn marking(&self) -> Option<Marking> {
        let marks = self.mapping.marks().zip(self.marks());
        let marks =
            Vec::from_iter(marks.filter_map(|((name, _), it)| is_extra(name).then_some(it)));
        // `sent` may be true of a new writer's row, which has NULL in all of their columns.
        let given = Vec::from_iter(marks.iter().map(|(name, _)| format!("{name} IS NOT NULL")));
        (!marks.is_empty()).then(|| Marking {
            new_row: self.new_row(),
            is_sent: format!("(({}) AND NOT {})", given.join(" OR "), self.is_unsent()),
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
        let mut obstacle = rows.obstacle_to_sharing();
        let has_time = |it: &OldColumn| it.name.eq_ignore_ascii_case("created_at");
        if obstacle.is_none() && rows.table.columns.iter().any(has_time) {
            let found = self.find_no_time(rows, "created_at", "1 = 1").await?;
            obstacle =
                found.map(|it| format!("its column created_at has {it:?}, which is not a time"));
        }
        obstacle.map_or(Ok(()), |obstacle| {
            let reason = format!(
                "the table has the name of ours, which its writers would go on inserting into, but {obstacle}. \
                 Give it another name first, as docs/adoption.md shows"
            );
            Err(refuse(rows.mapping, reason))
        })
    }

    /// Moves the rows to a table of ours that then takes the old one's name.
    pub(super) async fn swap(&mut self, rows: &Rows<'_>) -> Result<Moved, Error> {
        let (heir, marking) = (heir_of(&rows.family()), rows.marking());
        self.run_patiently(&rows.create_heir(&heir)).await?;
        let moved = async {
            if let Some(marking) = &marking {
                for statement in self.dialect.mark_before_rename(&heir, marking) {
                    self.run_patiently(&statement).await?;
                }
            }
            self.forward(rows, &heir).await
        };
        let moved = moved.await;
        if moved.is_ok() {
            let mut rename =
                vec![(self.dialect).retire(&rows.table, &rows.retired_name(), Some(&heir))];
            rename.extend(
                marking
                    .iter()
                    .flat_map(|it| self.dialect.mark_after_rename(it)),
            );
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
        Ok(())
    }
}
