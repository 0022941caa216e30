//! `outbox migrate`.

use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::Args;
use outbox_core::Outbox;

use crate::connect::DatabaseFlags;

/// Creates or upgrades the outbox tables
///
/// It is safe to run again, and from many places at once.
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
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let service = self.service.as_deref().map(str::trim);
        if self.print {
            let sql = Outbox::migration_sql(self.database.backend()?, service)?;
            writeln!(stdout(), "{sql}")?;
            return Ok(ExitCode::SUCCESS);
        }
        let outbox = self.database.open_with(create_if_missing).await?;
        match service {
            Some(service) => outbox.migrate_as(service).await?,
            None => outbox.migrate().await?,
        }
        let service = outbox.store().service().await?;
        writeln!(
            stdout(),
            "The outbox tables of service {service:?} are up to date."
        )?;
        Ok(ExitCode::SUCCESS)
    }
}

fn create_if_missing(_options: &mut sea_orm::ConnectOptions) {
    #[cfg(feature = "sqlite")]
    _options.map_sqlx_sqlite_opts(|sqlite| sqlite.create_if_missing(true));
}
