//! Where the databases and the broker are. A real service is simply given its two URLs.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use outbox_core::{Migrations, Outbox};
use outbox_runtime::Broker;
use sea_orm::{
    ConnectOptions, ConnectionTrait, Database, DatabaseConnection, DbBackend, Statement,
};
use tempfile::TempDir;
use tokio::process::Command;
use url::{Position, Url};

/// The default, which the services use.
pub const EXCHANGE: &str = "outbox.events";

#[derive(Args)]
pub struct ServerFlags {
    /// A PostgreSQL server, on which `shop_<service>` databases are created [default: SQLite]
    #[arg(long, env, global = true, hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,

    /// amqp://USER:PASSWORD@HOST/VHOST, kafka://HOST:PORT or nats://HOST [default: local:, inside this process]
    #[arg(long, env, global = true, hide_env_values = true, value_name = "URL")]
    broker_url: Option<String>,

    /// Where SQLite's files are kept [default: a folder that is removed at the end]
    #[arg(long, global = true)]
    folder: Option<PathBuf>,
}

pub struct Servers {
    databases: Databases,
    broker_url: String,
}

enum Databases {
    Postgres(Url),
    Sqlite {
        folder: PathBuf,
        _temporary: Option<TempDir>,
    },
}

impl Servers {
    pub fn new(flags: ServerFlags) -> Result<Self> {
        let given = |url: Option<String>| {
            url.map(|url| url.trim().to_owned())
                .filter(|url| !url.is_empty())
        };
        let databases = match (given(flags.database_url), flags.folder) {
            (Some(url), _) => Databases::Postgres(postgres_url(&url)?),
            (None, Some(folder)) => {
                std::fs::create_dir_all(&folder)
                    .with_context(|| format!("cannot create the folder {folder:?}"))?;
                Databases::Sqlite {
                    folder,
                    _temporary: None,
                }
            }
            (None, None) => {
                let temporary = TempDir::with_prefix("shop-")?;
                Databases::Sqlite {
                    folder: temporary.path().to_owned(),
                    _temporary: Some(temporary),
                }
            }
        };
        let broker_url = given(flags.broker_url).unwrap_or_else(|| "local:".into());
        Ok(Self {
            databases,
            broker_url,
        })
    }

    /// Opens the database `shop_<service>`, which it creates if need be, with the outbox's tables.
    pub async fn outbox(&self, service: &str) -> Result<Outbox> {
        let db = self.database(&format!("shop_{service}")).await?;
        let outbox = Outbox::new(db);
        Migrations::new().service(service).run(&outbox).await?;
        Ok(outbox)
    }

    async fn database(&self, name: &str) -> Result<DatabaseConnection> {
        match &self.databases {
            Databases::Postgres(server) => {
                let admin = connect(ConnectOptions::new(server.as_str())).await?;
                let find = "SELECT 1 FROM pg_database WHERE datname = $1";
                let find = Statement::from_sql_and_values(DbBackend::Postgres, find, [name.into()]);
                if admin.query_one_raw(find).await?.is_none() {
                    let created = admin
                        .execute_unprepared(&format!("CREATE DATABASE {name}"))
                        .await;
                    created
                        .map_err(|error| anyhow!("cannot create the database {name}: {error}"))?;
                }
                admin.close().await?;
                let mut url = server.clone();
                url.set_path(name);
                connect(ConnectOptions::new(url)).await
            }
            Databases::Sqlite { folder, .. } => {
                let file = folder.join(name).with_extension("db");
                let mut options = ConnectOptions::new("sqlite://shop.db?mode=rwc");
                // A path can hold characters that a URL cannot.
                options.map_sqlx_sqlite_opts(move |sqlite| sqlite.filename(&file));
                connect(options).await
            }
        }
    }

    /// Connects to the broker. A service would wait out an outage, but a person wants to be told.
    pub async fn broker(&self, exchange: &str) -> Result<Broker> {
        // Kafka has no exchanges, so there a namespace keeps a demonstration apart.
        let mut url = self.broker_url.clone();
        if self.broker_is("kafka") && exchange != EXCHANGE {
            let end = url.find('?').unwrap_or(url.len());
            let has_namespace = url[..end].matches('/').count() > 2;
            url.insert_str(
                end,
                &format!("{}{exchange}", if has_namespace { "" } else { "/" }),
            );
        }
        let broker = Broker::builder(&url).exchange(exchange).connect().await?;
        broker.check().await?;
        Ok(broker)
    }

    pub fn rabbitmq_url(&self) -> Option<&str> {
        self.broker_is("amqp").then_some(&self.broker_url)
    }

    fn broker_is(&self, scheme: &str) -> bool {
        self.broker_url.to_lowercase().starts_with(scheme)
    }

    /// This program once more, on the same servers.
    pub fn child(&self) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        match &self.databases {
            Databases::Postgres(url) => command.env("DATABASE_URL", url.as_str()),
            Databases::Sqlite { folder, .. } => command
                .env_remove("DATABASE_URL")
                .arg("--folder")
                .arg(folder),
        };
        command.env("BROKER_URL", &self.broker_url);
        Ok(command)
    }
}

/// Names the kinds of server, and no password.
impl fmt::Display for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let database = match self.databases {
            Databases::Postgres(_) => "PostgreSQL",
            Databases::Sqlite { .. } => "SQLite",
        };
        let broker = match self.rabbitmq_url() {
            Some(_) => "RabbitMQ",
            None if self.broker_is("kafka") => "Kafka",
            None if self.broker_is("nats") || self.broker_is("tls") => "NATS",
            None => "the local: broker",
        };
        write!(f, "{database} and {broker}")
    }
}

fn postgres_url(text: &str) -> Result<Url> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "postgres" | "postgresql"))
        // An `@` after the host means that a piece of the password was taken for the host.
        .filter(|url| !url[Position::BeforePath..].contains('@'))
        .context(
            "DATABASE_URL must be postgres://USER:PASSWORD@HOST/NAME, with no quotes around it \
             and a percent-encoded password. Unset it to use SQLite",
        )
}

async fn connect(mut options: ConnectOptions) -> Result<DatabaseConnection> {
    options
        .max_connections(5)
        .acquire_timeout(Duration::from_secs(10))
        .sqlx_logging(false);
    let url = options.get_url().to_owned();
    // SeaORM quotes a URL that it cannot use, password and all.
    let without_url = |error: sea_orm::DbErr| error.to_string().replace(&url, "DATABASE_URL");
    Database::connect(options)
        .await
        .map_err(|error| anyhow!("cannot connect to the database: {}", without_url(error)))
}
