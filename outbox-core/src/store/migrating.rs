//! Bringing a database to this program's version.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use sea_orm::DbBackend;

use super::schema::{Origin, REVISION, Shared};
use super::{Plan, SchemaName, Sql, Store, Trouble};
use crate::Error;

/// How long a script may take, and how long it is tried again while a table is in use.
const PATIENCE: Duration = Duration::from_secs(600);

impl Store {
    pub(crate) async fn migrate(&self, plan: &Plan<'_>) -> Result<(), Error> {
        let backend = self.dialect()?.backend();
        plan.check(backend)?;
        (|| self.migrate_once(plan, backend))
            .retry(patiently())
            .when(|error| self.trouble_in(error) == Trouble::Contention)
            .await
    }

    async fn migrate_once(&self, plan: &Plan<'_>, backend: DbBackend) -> Result<(), Error> {
        let prelude = match backend {
            // Writers queue behind a statement that waits for their table, so it soon gives up.
            DbBackend::Postgres => format!(
                "SELECT set_config('search_path', {}, true); SET LOCAL lock_timeout = 250; ",
                plan.home()
            ),
            _ => String::new(),
        };
        let name = match self.service_after(&prelude).await {
            Err(Error::SchemaMissing) => None,
            Err(Error::SchemaVersion { found, needed }) if found < needed => None,
            name => Some(name?),
        };
        let done = match self.format_after(&prelude).await {
            Ok(_) => REVISION,
            Err(_) if name.is_none() => 0,
            Err(Error::SchemaVersion { found, needed }) if found < needed => found,
            Err(error) => return Err(error),
        };
        let named = name.is_some_and(|name| plan.service.is_none_or(|wanted| wanted == name));
        let events = self.origin(&prelude, Shared::Events).await?;
        let inbox = match self.origin(&prelude, Shared::Inbox).await {
            // A writer's or a relay's role, which has no use for the inbox.
            Err(error) if named && self.trouble_in(&error) == Trouble::Denied => Origin::Ours,
            Err(Error::UnsafeTables { .. }) if named => Origin::Ours,
            origin => origin?,
        };
        // Whoever misses a table is told to migrate, so that must bring it back.
        let whole = events == Origin::Ours && inbox != Origin::Missing;
        if whole && named && done == REVISION {
            return self.check_safety_after(&prelude).await;
        }
        if done == 0 && backend == DbBackend::Postgres {
            self.check_other_schemas(plan).await?;
        }
        if self.origin(&prelude, Shared::Archive).await? == Origin::HandMade {
            let difference =
                "outbox_events_archive is hand-made, and cleanup would delete its rows: rename it";
            return Err(Error::CannotAdopt {
                differences: vec![difference.into()],
            });
        }
        if events == Origin::HandMade {
            self.adopt(&plan.home()).await?;
        }
        let script = |sql: &Sql| {
            let create = plan.schema.map(SchemaName::create).unwrap_or_default();
            create + &prelude + &plan.script(sql, if whole { done } else { 0 }, inbox)
        };
        self.run(PATIENCE, script).await?;
        if backend == DbBackend::MySql && (1..REVISION).contains(&done) {
            self.extend_mysql_grants().await?;
        }
        if inbox == Origin::HandMade {
            tracing::warn!("{}", Error::HandMadeInbox);
        }
        // A newer program may have been migrating at the same time.
        self.format_after(&prelude).await?;
        self.check_safety_after(&prelude).await
    }

    /// A forgotten `--schema` would make a second outbox in `public`, which hides the first.
    async fn check_other_schemas(&self, plan: &Plan<'_>) -> Result<(), Error> {
        let home = plan.home();
        let other = |_: &Sql| {
            format!(
                "SELECT nspname::text, ({home} = 'public')::int::int8 FROM pg_class \
                 JOIN pg_namespace n ON n.oid = relnamespace \
                 WHERE relname = 'outbox_schema' AND n.oid IS DISTINCT FROM to_regnamespace({home}) ORDER BY 1 LIMIT 1"
            )
        };
        let found = self.query(other, |row| Ok((row.text()?, row.count()? > 0)));
        match found.await?.pop() {
            // `home` is a bare `public` only if no schema was named.
            Some((other, true)) => Err(Error::invalid(
                "this migration",
                format!(
                    "the outbox tables are in the schema {other:?}: name that with `--schema` or \
                     `Migrations::schema`, or name `public` for a second outbox there"
                ),
            )),
            Some((other, false)) => {
                tracing::warn!(
                    "this makes a second outbox, beside the one in the schema {other:?}"
                );
                Ok(())
            }
            None => Ok(()),
        }
    }
}

/// The pauses between tries of a statement that found its table in use.
pub(super) fn patiently() -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(10))
        .with_max_delay(Duration::from_secs(2))
        .with_total_delay(Some(PATIENCE))
        .without_max_times()
        .with_jitter()
}
