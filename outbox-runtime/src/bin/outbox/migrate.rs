//! `outbox migrate`.

use std::io::{Write, stdout};

use clap::Args;
use outbox_core::Migrations;
use outbox_runtime::db::Schema;

use crate::connect::DatabaseFlags;

/// Creates or upgrades the outbox tables
///
/// A hand-made outbox_events is adopted in place while its writers go on. It is safe to run again,
/// and from many places at once.
#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    database: DatabaseFlags,

    /// Prints the SQL for the URL's kind of database, without connecting
    #[arg(long)]
    print: bool,

    /// Sets the service's name, which is the `source` of its events [default: the database's name]
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut migrations = Migrations::new();
        if let Some(service) = &self.service {
            migrations = migrations.service(service.trim());
        }
        if let Some(schema) = self.database.schema() {
            migrations = migrations.schema(schema);
        }
        if self.print {
            writeln!(stdout(), "{}", migrations.sql(self.database.backend()?)?)?;
            return Ok(());
        }
        let outbox = self.database.open_with(create_if_missing).await?;
        migrations.run(&outbox).await?;
        let service = Schema::of(outbox.database()).service().await?;
        writeln!(
            stdout(),
            "The outbox tables of service {service:?} are up to date."
        )?;
        Ok(())
    }
}

fn create_if_missing(_options: &mut sea_orm::ConnectOptions) {
    #[cfg(feature = "sqlite")]
    _options.map_sqlx_sqlite_opts(|sqlite| sqlite.create_if_missing(true));
}
