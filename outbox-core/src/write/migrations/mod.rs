//! The library's migrations: run here, printed for a DBA, or joined to an application's migrator.

#[cfg(feature = "migrator")]
mod migrator;
mod moving;

use sea_orm::DbBackend;

use crate::db::SchemaName;
use crate::schema::Plan;
use crate::{Error, Outbox, text};

/// The migrations of the outbox's tables, with settings. [`Outbox::migrate`] runs them with none.
///
/// ```no_run
/// # async fn start(outbox: outbox_core::Outbox) -> Result<(), outbox_core::Error> {
/// outbox_core::Migrations::new().service("orders").run(&outbox).await
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Migrations {
    service: Option<String>,
    schema: Option<String>,
}

impl Migrations {
    /// With no settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the service's name, which is the `source` of its events. It starts as the database's name.
    pub fn service(mut self, name: impl Into<String>) -> Self {
        self.service = Some(name.into());
        self
    }

    /// Puts the tables in this PostgreSQL schema, which is created if need be. Every connection
    /// that uses them needs the schema in its `search_path`.
    pub fn schema(mut self, name: impl Into<String>) -> Self {
        self.schema = Some(name.into());
        self
    }

    /// Creates or upgrades the tables. Any number of instances can call it at once.
    ///
    /// A hand-made `outbox_events` is adopted in place while its writers go on, or left untouched
    /// with [`Error::CannotAdopt`]. A hand-made `processed_events` is always left alone. Any
    /// other table with "outbox" in its name is named in the log, since it may need to [move in](Self::move_in).
    pub async fn run(&self, outbox: &Outbox) -> Result<(), Error> {
        self.plan()?.run(outbox.database()).await
    }

    /// For the `outbox` program, which prints what [`run`](Self::run) logs, and waits for every index.
    #[doc(hidden)]
    pub async fn run_with_notices(&self, outbox: &Outbox) -> Result<Vec<String>, Error> {
        self.plan()?
            .run_with_notices(outbox.database(), std::time::Duration::MAX)
            .await
    }

    /// The SQL that creates or upgrades the tables, for someone else to review and apply. It fails
    /// on a hand-made table, which only [`run`](Self::run) adopts.
    pub fn sql(&self, backend: DbBackend) -> Result<String, Error> {
        self.plan()?.print(backend)
    }

    fn plan(&self) -> Result<Plan<'_>, Error> {
        let service = self.service.as_deref();
        if let Some(name) = service {
            text::check_name("the service name", name)?;
        }
        let schema = self.schema.as_deref().map(SchemaName::new).transpose()?;
        Ok(Plan { service, schema })
    }
}
