//! Servers of one test's own, for faults and settings that would disturb other tests.
//!
//! The scripts in `tests/servers` do the work.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::address::{fresh_name, parse};
use crate::process::{output_of, unblock};
use crate::{Certificates, Engine, TestDb};

/// A program that a [`Server`] runs. An [`Engine`] other than SQLite converts into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerKind {
    /// PostgreSQL.
    Postgres,
    /// MariaDB, or MySQL under `tests/run --newest`.
    Mysql,
    /// RabbitMQ.
    Rabbitmq,
    /// PgBouncer, which [`Server::pgbouncer`] starts.
    Pgbouncer,
    /// Kafka.
    Kafka,
    /// NATS, with JetStream. It starts so quickly that no test shares one.
    Nats,
    /// Kafka Connect, which [`Connect::start`](crate::Connect::start) starts.
    Connect,
}

impl From<Engine> for ServerKind {
    fn from(engine: Engine) -> Self {
        match engine {
            Engine::Postgres => Self::Postgres,
            Engine::Mysql => Self::Mysql,
            Engine::Sqlite => panic!("SQLite has no server"),
        }
    }
}

/// Whether a TLS server refuses clients without a certificate. It always asks for the password.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientCertificate {
    /// A client may connect without one.
    Optional,
    /// A client must present one from the server's authority.
    Required,
}

/// A private server, removed when dropped. Use it through [`TestDb::on`] or
/// [`TestRabbit::on`](crate::TestRabbit::on).
///
/// Starting one takes seconds of CPU: where a [`Proxy`](crate::Proxy) can make the fault, prefer it.
#[derive(Debug)]
pub struct Server {
    kind: ServerKind,
    folder: PathBuf,
    url: String,
    certificates: Option<Certificates>,
}

impl Server {
    /// Starts a server, and waits until it answers.
    pub async fn start(kind: impl Into<ServerKind>) -> Self {
        Self::launch(kind.into(), |_| {}).await
    }

    /// Starts a server that accepts only TLS. Its URL has the host `localhost` and no TLS settings.
    pub async fn start_tls(
        kind: impl Into<ServerKind>,
        certificates: &Certificates,
        client: ClientCertificate,
    ) -> Self {
        let mut server = Self::launch(kind.into(), |start| {
            start.env("OUTBOX_TEST_TLS", certificates.folder());
            if client == ClientCertificate::Required {
                start.env("OUTBOX_TEST_CLIENT_CERTS", "required");
            }
        })
        .await;
        server.certificates = Some(certificates.clone());
        server
    }

    /// Starts three Kafka brokers with Kafka's own defaults for topics: made on first use, with one
    /// partition and one replica.
    pub async fn stock_kafka() -> Self {
        Self::launch(ServerKind::Kafka, |start| {
            start.env("OUTBOX_TEST_STOCK", "1");
        })
        .await
    }

    /// Starts NATS with these lines in place of its settings for JetStream and the login.
    pub async fn nats_with(config: &str) -> Self {
        Self::launch(ServerKind::Nats, |start| {
            start.env("OUTBOX_TEST_CONFIG", config);
        })
        .await
    }

    /// Starts MariaDB, or MySQL under `tests/run --newest`, with these lines in its `my.cnf`.
    pub async fn mysql_with(options: &[&str]) -> Self {
        Self::launch(ServerKind::Mysql, |start| {
            start.env("OUTBOX_TEST_MYSQL_OPTIONS", options.join("\n"));
        })
        .await
    }

    /// Starts PgBouncer in transaction mode. Its URL leads to the PostgreSQL database `db`.
    pub async fn pgbouncer(db: &TestDb) -> Self {
        Self::launch(ServerKind::Pgbouncer, |start| {
            start.env("OUTBOX_TEST_UPSTREAM", db.url());
        })
        .await
    }

    pub(crate) async fn launch(kind: ServerKind, configure: impl FnOnce(&mut Command)) -> Self {
        let mut server = Self::planned(kind);
        server.first_start(configure).await;
        server
    }

    /// It exists before its start, so that a start that fails is cleaned up too.
    pub(crate) fn planned(kind: ServerKind) -> Self {
        Self {
            kind,
            folder: std::env::temp_dir().join(fresh_name()),
            url: String::new(),
            certificates: None,
        }
    }

    pub(crate) async fn first_start(&mut self, configure: impl FnOnce(&mut Command)) {
        let mut start = self.command("start");
        configure(&mut start);
        self.url = unblock(start).await;
    }

    /// Runs a command of its script that takes the folders of other servers.
    pub(crate) async fn tell(&self, verb: &str, others: &[Self]) {
        let mut command = self.command(verb);
        command.args(others.iter().map(|other| &other.folder));
        unblock(command).await;
    }

    /// The program that this server runs.
    pub fn kind(&self) -> ServerKind {
        self.kind
    }

    /// The URL of the default database or virtual host, with its password.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Kills the server with SIGKILL, and waits until it is gone.
    pub async fn kill(&self) {
        unblock(self.command("kill")).await;
    }

    /// Shuts the server down cleanly, and waits until it is gone.
    pub async fn stop(&self) {
        unblock(self.command("stop")).await;
    }

    /// Starts the server on the same port and data, after killing it if it still runs.
    pub async fn restart(&self) {
        self.kill().await;
        unblock(self.command("start")).await;
    }

    /// Freezes the server. Its sockets stay open, and nothing answers.
    pub async fn pause(&self) {
        self.tell("pause", &[]).await;
    }

    /// Ends a [`pause`](Self::pause).
    pub async fn resume(&self) {
        self.tell("resume", &[]).await;
    }

    /// Gives PostgreSQL a synchronous standby, or waits until the one that it has is in step.
    pub async fn standby(&self) {
        self.tell("standby", &[]).await;
    }

    /// Stops the standby, so that commits wait for it.
    pub async fn stop_standby(&self) {
        self.tell("stop_standby", &[]).await;
    }

    /// Kills PostgreSQL and deletes its data. The standby takes its address, and is then promoted.
    pub async fn fail_over(&self) {
        self.tell("fail_over", &[]).await;
    }

    /// Raises RabbitMQ's memory alarm, which blocks every connection that publishes.
    pub async fn raise_memory_alarm(&self) {
        self.rabbitmqctl(&["set_vm_memory_high_watermark", "absolute", "1MB"])
            .await;
    }

    /// Clears RabbitMQ's memory alarm.
    pub async fn clear_memory_alarm(&self) {
        self.rabbitmqctl(&["set_vm_memory_high_watermark", "0.4"])
            .await;
    }

    /// Runs `rabbitmqctl` against this server, and returns its output.
    pub async fn rabbitmqctl(&self, arguments: &[&str]) -> String {
        let mut command = self.command("ctl");
        command.args(arguments);
        unblock(command).await
    }

    /// Runs a class of `org.apache.kafka.tools` against this server, and returns its output.
    pub async fn kafka_tool(&self, class: &str, arguments: &[&str]) -> String {
        let mut command = self.command("tool");
        command.arg(class).args(arguments);
        unblock(command).await
    }

    /// What the server has logged.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.join("log")).expect("it has started")
    }

    /// The id of the server's main process.
    pub fn process_id(&self) -> u32 {
        let ids = std::fs::read_to_string(self.folder.join("pids")).expect("it runs");
        ids.lines()
            .last()
            .and_then(|id| id.parse().ok())
            .expect("a number")
    }

    pub(crate) async fn api_url(&self) -> String {
        unblock(self.command("api")).await
    }

    pub(crate) fn certificates(&self) -> Option<&Certificates> {
        self.certificates.as_ref()
    }

    /// A database server's URL, with the settings that a verified TLS connection needs.
    pub(crate) fn trusting_url(&self) -> String {
        let mut url = parse(&self.url);
        if let Some(files) = &self.certificates {
            let mode = match self.kind {
                ServerKind::Mysql => "verify_identity",
                _ => "verify-full",
            };
            url.query_pairs_mut()
                .append_pair("ssl-mode", mode)
                .append_pair("ssl-ca", &files.ca().to_string_lossy())
                .append_pair("ssl-cert", &files.client_cert().to_string_lossy())
                .append_pair("ssl-key", &files.client_key().to_string_lossy());
        }
        url.into()
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = script(match self.kind {
            ServerKind::Postgres => "postgres",
            ServerKind::Mysql => "mysql",
            ServerKind::Rabbitmq => "rabbitmq",
            ServerKind::Pgbouncer => "pgbouncer",
            ServerKind::Kafka => "kafka",
            ServerKind::Nats => "nats",
            ServerKind::Connect => "connect",
        });
        command.arg(verb).arg(&self.folder);
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = output_of(self.command("remove")) {
            eprintln!("a server is left behind: {error}");
        }
    }
}

pub(crate) fn script(name: &str) -> Command {
    Command::new(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("servers")
            .join(name),
    )
}
