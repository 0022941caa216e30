//! Moving from a hand-made table of any shape to ours, by a mapping.
//!
//! A trigger copies each new row in its writer's own transaction. So no cursor can pass a late
//! commit by, a row that is deleted at once is still seen, and a key's rows get our ids in the
//! order of their inserts. The rows that were unsent before are copied by the one transaction that
//! switches the trigger on, while writers wait. The trigger's name is the only state.

mod checks;
mod mapping;
mod rows;
mod same_name;
mod session;

pub use checks::{MappedRow, MovePreview};
pub use mapping::Mapping;

use super::migrate::Plan;
use super::other_tables::{RETIRED, our_names};
use crate::Error;
use crate::db::moving::{FILLED, Forwarding, OldTable, assignments};
use crate::db::{Db, Row};
use checks::{MARK_FAILS, ON_A_ROW, Unsent, refuse};
use rows::{Rows, family};
use same_name::{EVENTS, heir_of};
use session::Session;

/// PostgreSQL cuts a longer name short.
const LONGEST_NAME: usize = 63;

/// What [`Migrations::move_in`](crate::Migrations::move_in) did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Moved {
    /// The unsent rows were copied, and new ones are from now on.
    #[non_exhaustive]
    Started {
        /// How many rows were copied.
        copied: u64,
        /// How many of those cannot become events, and hold their keys.
        held: u64,
    },
    /// The table was moving by another mapping. New rows follow this one.
    Remapped,
    /// The table is moving by this mapping already, or has moved.
    Unchanged,
}

enum Found<'a> {
    InUse(Rows<'a>),
    /// Under the name that it got when it was finished.
    Retired(OldTable),
}

impl Plan<'_> {
    pub async fn preview_move(&self, db: &Db, mapping: &Mapping) -> Result<MovePreview, Error> {
        let mut session = Session::open(db, self.schema).await?;
        match session.find(mapping).await? {
            Found::InUse(rows) => {
                let unsent = self.check(&mut session, &rows).await?;
                session.preview(&rows, unsent).await
            }
            Found::Retired(table) => Err(refuse(
                mapping,
                format!("the table has moved already, and is now {}", table.name),
            )),
        }
    }

    pub async fn move_in(&self, db: &Db, mapping: &Mapping) -> Result<Moved, Error> {
        let moved = self.try_move(db, mapping).await;
        // Another instance may have put our table in the old one's place meanwhile.
        if moved.is_err() && matches!(self.has_moved(db, mapping).await, Ok(true)) {
            return self.try_move(db, mapping).await;
        }
        moved
    }

    async fn has_moved(&self, db: &Db, mapping: &Mapping) -> Result<bool, Error> {
        let mut session = Session::open(db, self.schema).await?;
        Ok(matches!(session.find(mapping).await?, Found::Retired(_)))
    }

    async fn try_move(&self, db: &Db, mapping: &Mapping) -> Result<Moved, Error> {
        // The migration needs a connection too, and the pool may have only one.
        let mut session = Session::open(db, self.schema).await?;
        let mut must_swap = false;
        if let Found::InUse(rows) = session.find(mapping).await? {
            must_swap = rows.must_swap();
            if session.trigger(&rows.family()).await? != Some(rows.trigger()) {
                self.check(&mut session, &rows).await?;
            }
            drop(session);
            if !must_swap {
                self.migrate(db).await?;
            }
        } else {
            drop(session);
        }

        let mut session = Session::open(db, self.schema).await?;
        session.take_turn().await?;
        let moved = match session.find(mapping).await? {
            Found::InUse(rows) if must_swap => session.swap(&rows).await?,
            Found::InUse(rows) => session.forward(&rows, EVENTS).await?,
            Found::Retired(table) => {
                session.tidy_retired(&table).await?;
                Moved::Unchanged
            }
        };
        drop(session);
        self.migrate(db).await?;
        super::indexes::build_lacking(db, self.schema).await?;
        Ok(moved)
    }

    /// Gives the old table's new name.
    pub async fn finish_move(&self, db: &Db, mapping: &Mapping) -> Result<String, Error> {
        let mut session = Session::open(db, self.schema).await?;
        session.take_turn().await?;
        match session.find(mapping).await? {
            Found::InUse(rows) => {
                if rows.must_swap() || session.trigger(&rows.family()).await?.is_none() {
                    let reason = "the table is not moving in, so there is nothing to finish: run `outbox move-in` first";
                    return Err(refuse(mapping, reason));
                }
                if session.has_unmarked(&rows).await? {
                    let reason = "the table has rows that are not marked as sent, so they may not have been copied: \
                                  insert each again to send it, and mark or delete the old one";
                    return Err(refuse(mapping, reason));
                }
                let name = rows.retired_name();
                let rename = session.dialect.retire(&rows.table, &name, None);
                session.retire(&rows, &rename).await?;
                Ok(name)
            }
            Found::Retired(table) => {
                session.tidy_retired(&table).await?;
                session.drop_extra_columns(&table).await?;
                Ok(table.name)
            }
        }
    }

    async fn check(&self, session: &mut Session<'_>, rows: &Rows<'_>) -> Result<Unsent, Error> {
        let table = &rows.table;
        if rows.must_swap() {
            session.check_sharing(rows).await?;
        }
        let clash = session.dialect.find_name_clash(table, self.schema);
        if let Some(select) = clash.filter(|_| table.name == EVENTS) {
            let select = select.literal(session.dialect);
            if let Some(clash) = session.query(&select, Row::text).await?.pop() {
                let reason = format!("the table has the name of ours, so {clash}");
                return Err(refuse(rows.mapping, reason));
            }
        }
        session.check(rows).await
    }
}

impl Rows<'_> {
    fn retired_name(&self) -> String {
        let name = &self.table.name;
        format!("{name}{RETIRED}")
    }
}

impl Session<'_> {
    async fn find<'a>(&mut self, mapping: &'a Mapping) -> Result<Found<'a>, Error> {
        if let Some(problem) = mapping.problem() {
            return Err(refuse(mapping, problem));
        }
        let mut tables = self.tables_named(mapping.table()).await?;
        let mut retired = (self.tables_named(&format!("{}{RETIRED}", mapping.table()))).await?;
        if let [first, second, ..] = &tables[..] {
            let (one, other, name) = (&first.schema, &second.schema, &first.name);
            let reason = format!("several schemas have it: write {one}.{name} or {other}.{name}");
            return Err(refuse(mapping, reason));
        }
        let Some(table) = tables.pop() else {
            let reason = "there is no hand-made table of that name. Write it without quotes, and in the database's own case";
            let retired = retired.pop().map(Found::Retired);
            return retired.ok_or_else(|| refuse(mapping, reason));
        };
        if table.name.len() + RETIRED.len() > LONGEST_NAME
            || retired.iter().any(|it| it.schema == table.schema)
        {
            let name = &table.name;
            let reason = format!("its name at the end, {name}{RETIRED}, is taken or too long");
            return Err(refuse(mapping, reason));
        }
        if self.is_ours(&table.name) {
            return Err(refuse(mapping, "that is the name of another table of ours"));
        }
        self.run_any(self.dialect.enter_move(&table)).await?;
        Ok(Found::InUse(Rows {
            dialect: self.dialect,
            mapping,
            table,
        }))
    }

    fn is_ours(&self, name: &str) -> bool {
        name != EVENTS && our_names(self.dialect).any(|ours| ours == name)
    }

    /// Has the table's rows copied to `target` from now on.
    async fn forward(&mut self, rows: &Rows<'_>, target: &str) -> Result<Moved, Error> {
        let (family, name) = (rows.family(), rows.trigger());
        let forwarding = rows.forwarding(&family, &name, target);
        let preparing = self.dialect.prepare(&forwarding);
        // Where triggers are made outside the transaction, a run can leave idle ones behind.
        let may_leave_some = !preparing.is_empty();
        if may_leave_some {
            self.tidy(&family).await?;
        }
        if self.trigger(&family).await?.as_ref() == Some(&name) {
            return Ok(Moved::Unchanged);
        }
        let moved = self.prepare_and_switch(rows, &forwarding, preparing).await;
        if moved.is_err() && may_leave_some {
            // The first error says more, and the next run tidies up too.
            let _ = self.tidy(&family).await;
        }
        moved
    }

    async fn prepare_and_switch(
        &mut self,
        rows: &Rows<'_>,
        forwarding: &Forwarding<'_>,
        preparing: Vec<String>,
    ) -> Result<Moved, Error> {
        for statement in preparing {
            self.run_patiently(&statement).await?;
        }
        let mut retries = self.retries();
        loop {
            let switched = self.switch(rows, forwarding).await;
            match self.end(switched).await {
                Ok(moved) => return Ok(moved),
                Err(error) => retries.after(error).await?,
            }
        }
    }

    /// The transaction between the last row that is not forwarded and the first that is.
    async fn switch(
        &mut self,
        rows: &Rows<'_>,
        forwarding: &Forwarding<'_>,
    ) -> Result<Moved, Error> {
        let Forwarding { family, name, .. } = *forwarding;
        self.run(&self.dialect.pause_writers(&rows.table, family))
            .await?;
        // On SQLite instances do not take turns.
        if self.tables_named(rows.mapping.table()).await?.is_empty() {
            return Err(refuse(rows.mapping, "the table was renamed meanwhile"));
        }
        let before = self.trigger(family).await?;
        let mut moved = Moved::Unchanged;
        if before.as_deref() != Some(name) {
            for statement in self.dialect.switch_on(forwarding) {
                self.try_part(rows.mapping, "its trigger", &statement)
                    .await?;
            }
            moved = match before {
                Some(_) => Moved::Remapped,
                None => self.copy_unsent(rows, forwarding).await?,
            };
        }
        for statement in self.leftovers(family, Some(name)).await? {
            self.run(&statement).await?;
        }
        Ok(moved)
    }

    async fn copy_unsent(
        &mut self,
        rows: &Rows<'_>,
        forwarding: &Forwarding<'_>,
    ) -> Result<Moved, Error> {
        let (mapping, table, is_unsent) = (rows.mapping, rows.quoted_table(), rows.is_unsent());
        let json_check = format!("{}_json", forwarding.name);
        self.run_any(self.dialect.await_poller(&rows.table, &is_unsent))
            .await?;
        let Unsent { rows: copied, held } = self.count_unsent(rows, &json_check).await?;
        if copied == 0 {
            return Ok(Moved::Started { copied, held });
        }
        let (target, columns) = (forwarding.target, FILLED.join(", "));
        let insert = format!(
            "INSERT INTO {target} ({columns}, created_at) SELECT {columns}, created_at FROM ({}) AS events ORDER BY place",
            rows.unsent(&json_check)
        );
        self.try_part(mapping, ON_A_ROW, &insert).await?;
        if mapping.has_mark() {
            let marks = assignments(&forwarding.marks);
            let update = format!("UPDATE {table} SET {marks} WHERE {is_unsent}");
            self.try_part(mapping, "mark_sent", &update).await?;
        }
        match self.has_unmarked(rows).await? {
            true => Err(refuse(mapping, MARK_FAILS)),
            false => Ok(Moved::Started { copied, held }),
        }
    }

    async fn has_unmarked(&mut self, rows: &Rows<'_>) -> Result<bool, Error> {
        let (table, is_unsent) = (rows.quoted_table(), rows.is_unsent());
        let select = format!("SELECT 1 FROM {table} WHERE {is_unsent} LIMIT 1");
        Ok(rows.mapping.has_mark()
            && !self
                .try_part(rows.mapping, "sent", &select)
                .await?
                .is_empty())
    }

    /// Renames the old table before its triggers go, so that a forgotten writer fails and loses nothing.
    async fn retire(&mut self, rows: &Rows<'_>, rename: &str) -> Result<(), Error> {
        let (family, mut retries) = (rows.family(), self.retries());
        let pause = self.dialect.pause_writers(&rows.table, &family);
        loop {
            let renamed = self.run(&format!("{pause}; {rename}")).await;
            match self.end(renamed).await {
                Ok(_) => return self.drop_objects(&family, None).await,
                Err(error) => retries.after(error).await?,
            }
        }
    }

    /// Drops what is not in use.
    async fn tidy(&mut self, family: &str) -> Result<(), Error> {
        let kept = self.trigger(family).await?;
        self.drop_objects(family, kept.as_deref()).await
    }

    /// For a run that was cut short after its rename.
    async fn tidy_retired(&mut self, table: &OldTable) -> Result<(), Error> {
        let name = table.name.strip_suffix(RETIRED).unwrap_or_default();
        let family = family(&table.schema, name);
        self.drop_objects(&family, None).await?;
        self.run_patiently(&format!("DROP TABLE IF EXISTS {}", heir_of(&family)))
            .await
    }

    async fn drop_objects(&mut self, family: &str, kept: Option<&str>) -> Result<(), Error> {
        for statement in self.leftovers(family, kept).await? {
            self.run_patiently(&statement).await?;
        }
        Ok(())
    }
}
