//! `outbox migrate`.

use std::io::{Write, stdout};

use clap::Args;
use outbox_core::Migrations;
use outbox_runtime::db::Schema;

use crate::connect::DatabaseFlags;
use crate::output::say;

/// Creates or upgrades the outbox tables
///
/// A hand-made outbox_events is adopted in place while its writers go on. It is safe to run again,
/// and from many places at once.
#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    target: Target,

    /// Prints the SQL for the URL's kind of database, without connecting
    #[arg(long)]
    print: bool,
}

/// The flags of each command that migrates.
#[derive(Args)]
pub struct Target {
    #[command(flatten)]
    pub database: DatabaseFlags,

    /// Sets the service's name, which is the `source` of its events [default: the database's name]
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
}

impl Target {
    pub fn migrations(&self) -> Migrations {
        let mut migrations = Migrations::new();
        if let Some(service) = &self.service {
            migrations = migrations.service(service.trim());
        }
        if let Some(schema) = self.database.schema() {
            migrations = migrations.schema(schema);
        }
        migrations
    }
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<()> {
        let (migrations, database) = (self.target.migrations(), &self.target.database);
        if self.print {
            writeln!(stdout(), "{}", migrations.sql(database.backend()?)?)?;
            return Ok(());
        }
        let outbox = database.open_with(create_if_missing).await?;
        let notices = migrations.run_with_notices(&outbox).await?;
        let service = Schema::of(outbox.database()).service().await?;
        writeln!(
            stdout(),
            "The outbox tables of service {service:?} are up to date."
        )?;
        notices.iter().try_for_each(|notice| say(notice))
    }
}

fn create_if_missing(_options: &mut sea_orm::ConnectOptions) {
    #[cfg(feature = "sqlite")]
    _options.map_sqlx_sqlite_opts(|sqlite| sqlite.create_if_missing(true));
}
