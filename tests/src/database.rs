//! A fresh, empty database for each test.

use std::thread;

use sea_orm::{ConnectOptions, ConnectionTrait, Database, DatabaseConnection, DbErr, Statement};
use tempfile::TempDir;

use crate::address::{fresh_name, shared, with_path};
use crate::{PATIENCE, Scalar, Server, ServerKind};

/// A kind of database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// PostgreSQL.
    Postgres,
    /// MariaDB, or MySQL under `tests/run --newest`.
    Mysql,
    /// SQLite, in a file.
    Sqlite,
}

/// Opens a pool of at most `pool_size` connections to any URL, such as a [`Proxy`](crate::Proxy)'s.
pub async fn connect(url: &str, pool_size: u32) -> DatabaseConnection {
    try_connect(url, pool_size)
        .await
        .unwrap_or_else(|error| panic!("cannot connect to {url}: {error}"))
}

async fn try_connect(url: &str, pool_size: u32) -> Result<DatabaseConnection, DbErr> {
    let mut options = ConnectOptions::new(url);
    options
        .max_connections(pool_size)
        .acquire_timeout(PATIENCE)
        .sqlx_logging(false);
    Database::connect(options).await
}

/// An empty database of one test's own. Dropping this value deletes it, so keep it in a variable.
///
/// The SQL helpers use a pool of their own, and never wait for a connection that the test holds.
#[derive(Debug)]
pub struct TestDb {
    engine: Engine,
    name: String,
    url: String,
    helpers: DatabaseConnection,
    home: Home,
}

#[derive(Debug)]
enum Home {
    SharedServer { admin_url: String },
    PrivateServer,
    Folder { _deleted_on_drop: TempDir },
}

impl TestDb {
    /// Creates a database on the shared server, or an SQLite file with SQLite's default settings.
    pub async fn new(engine: Engine) -> Self {
        let admin_url = match engine {
            Engine::Postgres => shared("OUTBOX_TEST_POSTGRES_URL"),
            Engine::Mysql => shared("OUTBOX_TEST_MYSQL_URL"),
            Engine::Sqlite => {
                let folder = TempDir::new().expect("a temporary folder");
                let url = format!("sqlite://{}/test.db?mode=rwc", folder.path().display());
                let home = Home::Folder {
                    _deleted_on_drop: folder,
                };
                return Self::open(engine, "test".to_owned(), url, home).await;
            }
        };
        Self::create(engine, &admin_url.clone(), Home::SharedServer { admin_url }).await
    }

    /// Creates a database on a private server. It keeps working after the server restarts.
    pub async fn on(server: &Server) -> Self {
        let engine = match server.kind() {
            ServerKind::Postgres => Engine::Postgres,
            ServerKind::Mysql => Engine::Mysql,
            other => panic!("{other:?} holds no databases"),
        };
        Self::create(engine, &server.trusting_url(), Home::PrivateServer).await
    }

    async fn create(engine: Engine, admin_url: &str, home: Home) -> Self {
        let name = fresh_name();
        let admin = connect(admin_url, 1).await;
        let created = admin
            .execute_unprepared(&format!("CREATE DATABASE {name}"))
            .await;
        created.expect("the server creates a database");
        admin.close().await.expect("the connection closes");
        let url = with_path(admin_url, &name);
        Self::open(engine, name, url, home).await
    }

    async fn open(engine: Engine, name: String, url: String, home: Home) -> Self {
        let helpers = connect(&url, 2).await;
        Self {
            engine,
            name,
            url,
            helpers,
            home,
        }
    }

    /// The kind of this database.
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// The name of this database on its server.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The URL of this database, with its password.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Opens a new pool of at most 8 connections.
    pub async fn connect(&self) -> DatabaseConnection {
        self.pool(8).await
    }

    /// Opens a new pool of at most `size` connections.
    pub async fn pool(&self, size: u32) -> DatabaseConnection {
        connect(&self.url, size).await
    }

    /// Runs one statement or several, and returns the number of rows affected.
    pub async fn execute(&self, sql: &str) -> u64 {
        let result = self.helpers.execute_unprepared(sql).await;
        result
            .unwrap_or_else(|error| panic!("{sql}: {error}"))
            .rows_affected()
    }

    /// The first column of each row of a query.
    pub async fn column<T: Scalar>(&self, sql: &str) -> Vec<T> {
        column(&self.helpers, sql)
            .await
            .unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// The first column of a query that returns exactly one row.
    pub async fn scalar<T: Scalar>(&self, sql: &str) -> T {
        let mut values = self.column(sql).await;
        assert_eq!(values.len(), 1, "{sql}: expected one row");
        values.remove(0)
    }

    /// Counts rows: `count("orders")`, or `count("orders WHERE total > 10")`.
    pub async fn count(&self, rows: &str) -> i64 {
        self.scalar(&format!("SELECT COUNT(*) FROM {rows}")).await
    }

    async fn delete(&self, admin_url: &str) -> Result<(), DbErr> {
        let name = &self.name;
        let admin = try_connect(admin_url, 1).await?;
        if self.engine == Engine::Postgres {
            admin
                .execute_unprepared(&format!("DROP DATABASE {name} WITH (FORCE)"))
                .await?;
        } else {
            // An open transaction would block the drop. While another test's session reads the
            // catalog, MariaDB lists it under the database whose trigger it is reading.
            let sessions = format!(
                "SELECT id FROM information_schema.processlist \
                 WHERE db = '{name}' AND COALESCE(info, '') NOT LIKE '%information_schema%'"
            );
            for id in column::<i64>(&admin, &sessions).await? {
                // The session may have ended since it was listed.
                let _ = admin.execute_unprepared(&format!("KILL {id}")).await;
            }
            admin
                .execute_unprepared(&format!("DROP DATABASE {name}"))
                .await?;
        }
        admin.close().await
    }
}

async fn column<T: Scalar>(db: &DatabaseConnection, sql: &str) -> Result<Vec<T>, DbErr> {
    let statement = Statement::from_string(db.get_database_backend(), sql);
    let null = || DbErr::Type("found NULL: read an Option".to_owned());
    let rows = db.query_all_raw(statement).await?;
    rows.iter()
        .map(|row| T::read(row)?.ok_or_else(null))
        .collect()
}

impl Drop for TestDb {
    fn drop(&mut self) {
        let Home::SharedServer { admin_url } = &self.home else {
            return;
        };
        // On another thread, because a runtime cannot be started from within the test's.
        thread::scope(|scope| {
            scope.spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build();
                let deleted = runtime.expect("a runtime starts").block_on(async {
                    tokio::time::timeout(PATIENCE, self.delete(admin_url)).await
                });
                if !matches!(deleted, Ok(Ok(()))) {
                    eprintln!("database {} is left behind: {deleted:?}", self.name);
                }
            });
        });
    }
}
