//! The flags that name the database and the broker.

use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use outbox_core::Outbox;
use outbox_runtime::db::{Schema, SchemaName};
use outbox_runtime::message::DEFAULT_EXCHANGE;
use outbox_runtime::{Admin, Broker};
use sea_orm::{ConnectOptions, Database, DbBackend, DbErr, RuntimeErr};
use url::Url;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct DatabaseFlags {
    /// The service's database: postgres://USER:PASSWORD@HOST/NAME, mysql://... or sqlite://FILE
    #[arg(long, env = "DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: String,

    /// The PostgreSQL schema of the outbox tables [default: where the search path finds them]
    #[arg(long, value_name = "NAME")]
    schema: Option<String>,

    /// Lets `sslmode=require` encrypt without checking the database's certificate
    #[arg(long)]
    trust_any_database: bool,
}

impl DatabaseFlags {
    pub fn backend(&self) -> anyhow::Result<DbBackend> {
        let (scheme, _) = self.database_url.trim().split_once(':').unwrap_or_default();
        let (backend, feature, built_in) = match scheme {
            "postgres" | "postgresql" => {
                (DbBackend::Postgres, "postgres", cfg!(feature = "postgres"))
            }
            "mysql" | "mariadb" => (DbBackend::MySql, "mysql", cfg!(feature = "mysql")),
            "sqlite" => (DbBackend::Sqlite, "sqlite", cfg!(feature = "sqlite")),
            _ => bail!(
                "the database URL must start with postgres://, mysql:// or sqlite:, with no quotes around it"
            ),
        };
        if !built_in {
            bail!(
                "this program was built without the feature `{feature}`: install it with --features cli,{feature}"
            );
        }
        Ok(backend)
    }

    pub fn is_named(&self) -> bool {
        !self.database_url.trim().is_empty()
    }

    /// Another database, which is trusted as this one is.
    pub fn other(&self, url: &str, schema: Option<&str>) -> Self {
        Self {
            database_url: url.into(),
            schema: schema.map(Into::into),
            trust_any_database: self.trust_any_database,
        }
    }

    /// An empty variable counts as unset.
    pub fn schema(&self) -> Option<&str> {
        let name = self.schema.as_deref().map(str::trim);
        name.filter(|name| !name.is_empty())
    }

    /// Connects, and fails if the database is out of reach.
    pub async fn open(&self) -> anyhow::Result<Outbox> {
        self.open_with(|_| {}).await
    }

    /// Connects, and fails unless the tables are current.
    pub async fn admin(&self) -> anyhow::Result<Admin> {
        let outbox = self.open().await?;
        Schema::of(outbox.database()).format().await?;
        Ok(Admin::new(&outbox))
    }

    /// Connects, after a change to the pool's options.
    pub async fn open_with(
        &self,
        adjust: impl FnOnce(&mut ConnectOptions),
    ) -> anyhow::Result<Outbox> {
        let (outbox, (_, place)) = (self.open_lazily(adjust).await?, self.checked_url()?);
        match outbox.database().ping().await {
            Ok(()) => Ok(outbox),
            Err(error) if timed_out(&error) => {
                bail!(
                    "the database at {place} refuses connections, or did not answer within {CONNECT_DEADLINE:?}"
                )
            }
            Err(error) => {
                Err(error).with_context(|| format!("cannot open the database at {place}"))
            }
        }
    }

    /// Makes a pool that connects when it is first used.
    pub async fn open_lazily(
        &self,
        adjust: impl FnOnce(&mut ConnectOptions),
    ) -> anyhow::Result<Outbox> {
        let (url, place) = self.checked_url()?;
        let mut options = ConnectOptions::new(url);
        options
            .max_connections(6)
            .connect_lazy(true)
            .acquire_timeout(CONNECT_DEADLINE)
            .sqlx_logging(false);
        if let Some(schema) = self.schema() {
            let name = SchemaName::new(schema)?;
            anyhow::ensure!(self.backend()? == DbBackend::Postgres, name.unsupported());
            options.set_schema_search_path(schema);
        }
        adjust(&mut options);
        let db = Database::connect(options).await;
        Ok(Outbox::new(db.with_context(|| {
            format!("cannot open the database at {place}")
        })?))
    }

    /// The URL, and its part without the password. SeaORM would quote a bad one whole.
    fn checked_url(&self) -> anyhow::Result<(String, String)> {
        let (backend, text) = (self.backend()?, self.database_url.trim());
        if backend == DbBackend::Sqlite {
            Url::parse(text).context("the database URL is not valid")?;
            return Ok((
                text.into(),
                text.split('?').next().unwrap_or_default().into(),
            ));
        }
        const ENCODE: &str = "percent-encode `/`, `?` and `#` in a password (%2F, %3F, %23), and `@` after the host (%40)";
        let mut url = Url::parse(text)
            .with_context(|| format!("the database URL is not valid ({ENCODE})"))?;
        // Otherwise a piece of the password would be taken for the host, and shown in errors.
        if url[url::Position::BeforePath..].contains('@') {
            bail!("the database URL is not valid: {ENCODE}");
        }
        if backend == DbBackend::MySql {
            let _ = url.set_scheme("mysql");
        }
        if !self.trust_any_database {
            verify_certificates(&mut url, backend);
        }
        let place = url[url::Position::BeforeHost..url::Position::AfterPath].to_owned();
        Ok((url.into(), place))
    }
}

/// The drivers check nothing unless the mode says `verify`, even when they are given an authority.
fn verify_certificates(url: &mut Url, backend: DbBackend) {
    let (mut wants_tls, mut is_decided) = (false, false);
    for (name, value) in url.query_pairs() {
        let value = value.to_ascii_lowercase();
        match &*name {
            "sslmode" | "ssl-mode" if value.starts_with("require") => wants_tls = true,
            "sslmode" | "ssl-mode" => {
                is_decided = value.starts_with("verify") || value.starts_with("disable")
            }
            name => wants_tls |= name.starts_with("ssl"),
        }
    }
    if wants_tls && !is_decided {
        let mode = if backend == DbBackend::MySql {
            "verify_identity"
        } else {
            "verify-full"
        };
        url.query_pairs_mut().append_pair("sslmode", mode);
    }
}

fn timed_out(error: &outbox_core::Error) -> bool {
    match error {
        outbox_core::Error::Database(DbErr::Query(RuntimeErr::SqlxError(cause))) => {
            matches!(**cause, sqlx::Error::PoolTimedOut)
        }
        other => matches!(other, outbox_core::Error::Timeout { .. }),
    }
}

#[derive(Args)]
pub struct BrokerFlags {
    /// The broker: amqp://USER:PASSWORD@HOST/VHOST, with commas between a cluster's
    /// hosts, or amqps://... with an optional
    /// ?cacertfile=FILE&certfile=FILE&keyfile=FILE. Or kafka://HOST:PORT, or
    /// kafkas://USER:PASSWORD@HOST:PORT/NAMESPACE?SETTING=VALUE. Or
    /// nats://USER:PASSWORD@HOST:PORT, or tls://... with those files or ?creds=FILE
    #[arg(long, env = "BROKER_URL", hide_env_values = true, value_name = "URL")]
    broker_url: Option<String>,

    /// RabbitMQ's topic exchange, or how each subject begins on NATS
    #[arg(long, default_value = DEFAULT_EXCHANGE, value_name = "NAME")]
    exchange: String,
}

impl BrokerFlags {
    /// For a command that can do without one, as a group on `local:` must.
    pub async fn open_if_named(&self) -> anyhow::Result<Option<Broker>> {
        let url = self.broker_url.as_deref().unwrap_or_default().trim();
        match url.is_empty() || url.to_ascii_lowercase().starts_with("local:") {
            true => Ok(None),
            false => self.open().await.map(Some),
        }
    }

    pub async fn open(&self) -> anyhow::Result<Broker> {
        let url = self.broker_url.as_deref();
        let url = url.context("name the broker with --broker-url or BROKER_URL")?;
        if url.trim().to_ascii_lowercase().starts_with("local:") {
            bail!(
                "`local:` lives inside one service's process, where this program cannot reach it"
            );
        }
        Ok(Broker::builder(url)
            .exchange(self.exchange.trim())
            .connect()
            .await?)
    }
}
