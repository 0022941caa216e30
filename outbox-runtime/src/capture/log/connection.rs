//! A replication connection with a temporary slot, made from the settings of the outbox's pool.

use std::io::{self, ErrorKind};

use chrono::Utc;
use futures_util::FutureExt;
use md5::{Digest, Md5};
use percent_encoding::percent_decode_str;
use pgwire_replication::auth::ScramClient;
use pgwire_replication::protocol::framing::{
    MessageReader, write_copy_data, write_password_message, write_query, write_startup_message,
};
use pgwire_replication::protocol::messages::auth;
use pgwire_replication::protocol::replication::unix_to_pg_timestamp;
use pgwire_replication::protocol::{
    BackendMessage, ErrorFields, ReplicationCopyData, encode_standby_status_update,
    parse_auth_request, parse_copy_data,
};
use pgwire_replication::{Lsn, PgWireError};
use sea_orm::{DbErr, RuntimeErr};
use sqlx::ConnectOptions;
use tokio::io::BufStream;
use uuid::Uuid;

use super::cannot_follow;
use super::socket::{self, Socket};
use crate::capture::replication::replication_remedy;
use crate::db::{DEADLINE, Db, within};
use crate::{Error, text};

const PROTOCOL_3: i32 = 3 << 16;

pub(super) struct Connection {
    socket: BufStream<Box<dyn Socket>>,
    reader: MessageReader,
    role: String,
}

impl Connection {
    pub async fn open(db: &Db) -> Result<Self, Error> {
        let pool = db.pool().get_postgres_connection_pool().connect_options();
        // Only the URL shows the password and the files. sqlx panics on a name that does not fit into one.
        let url = (*pool).clone().username("user").host("host").to_url_lossy();
        let open = async {
            let mut connection = Self {
                socket: BufStream::new(socket::connect(&pool, &url).await.map_err(from_io)?),
                reader: MessageReader::new(),
                role: pool.get_username().into(),
            };
            let settings = [
                ("user", pool.get_username()),
                (
                    "database",
                    pool.get_database().unwrap_or(pool.get_username()),
                ),
                ("replication", "database"),
                ("application_name", "outbox relay"),
                // The server ends the session of a paused relay, and frees its WAL, whatever its own default.
                ("options", "-c wal_sender_timeout=30s"),
            ];
            write_startup_message(&mut connection.socket, PROTOCOL_3, &settings)
                .await
                .map_err(from_wire)?;
            let password =
                percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy();
            connection.log_in(&password).await?;
            connection.await_message(b'Z').await?;
            Ok(connection)
        };
        within(DEADLINE, open.map(Ok)).await?
    }

    async fn log_in(&mut self, password: &str) -> Result<(), Error> {
        let (scram, mut proof) = (ScramClient::new(&self.role), None);
        let mut is_proving = false;
        loop {
            let request = self.await_message(b'R').await?.payload;
            let (kind, data) = parse_auth_request(&request).map_err(from_wire)?;
            let answer = match kind {
                // A server that began SCRAM must show that it knows the password too.
                auth::OK if !is_proving => return Ok(()),
                auth::CLEARTEXT_PASSWORD => format!("{password}\0").into_bytes(),
                auth::MD5_PASSWORD => {
                    let md5 = |one: &str, other: &[u8]| {
                        hex::encode(Md5::digest([one.as_bytes(), other].concat()))
                    };
                    format!("md5{}\0", md5(&md5(password, self.role.as_bytes()), data)).into_bytes()
                }
                auth::SASL => {
                    is_proving = true;
                    let first = scram.client_first.as_bytes();
                    [
                        b"SCRAM-SHA-256\0",
                        &(first.len() as u32).to_be_bytes()[..],
                        first,
                    ]
                    .concat()
                }
                auth::SASL_CONTINUE => {
                    let (last, said, salted) = scram
                        .client_final(password, &String::from_utf8_lossy(data))
                        .map_err(from_wire)?;
                    proof = Some((said, salted));
                    last.into_bytes()
                }
                auth::SASL_FINAL if proof.is_some() => {
                    let (said, salted) = proof.take().unwrap_or_default();
                    ScramClient::verify_server_final(
                        &String::from_utf8_lossy(data),
                        &salted,
                        &said,
                    )
                    .map_err(from_wire)?;
                    is_proving = false;
                    continue;
                }
                _ => {
                    return Err(cannot_follow(
                        "the server asks for a login other than SCRAM, MD5 or a password",
                    ));
                }
            };
            write_password_message(&mut self.socket, &answer)
                .await
                .map_err(from_wire)?;
        }
    }

    /// Every commit after this is heard of.
    pub async fn start(&mut self, publication: &str) -> Result<(), Error> {
        let slot = format!("{publication}_{}", Uuid::new_v4().simple());
        let create = format!(
            "CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput (SNAPSHOT 'nothing')"
        );
        let start = format!(
            "START_REPLICATION SLOT {slot} LOGICAL 0/0 (proto_version '1', publication_names '{publication}')"
        );
        for (command, answer) in [(create, b'Z'), (start, b'W')] {
            write_query(&mut self.socket, &command)
                .await
                .map_err(from_wire)?;
            self.await_message(answer).await?;
        }
        Ok(())
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Result<ReplicationCopyData, Error> {
        parse_copy_data(self.await_message(b'd').await?.payload).map_err(from_wire)
    }

    pub async fn acknowledge(&mut self, position: Lsn) -> Result<(), Error> {
        let status = encode_standby_status_update(
            position,
            unix_to_pg_timestamp(Utc::now().timestamp_micros()),
            false,
        );
        within(DEADLINE, write_copy_data(&mut self.socket, &status).map(Ok))
            .await?
            .map_err(from_wire)
    }

    /// Passes over any other message but an error.
    async fn await_message(&mut self, tag: u8) -> Result<BackendMessage, Error> {
        loop {
            let message = self
                .reader
                .read(&mut self.socket)
                .await
                .map_err(from_wire)?;
            match message.tag {
                found if found == tag => return Ok(message),
                b'E' => return Err(self.explain(&ErrorFields::parse(&message.payload))),
                b'c' | b'C' if tag == b'd' => {
                    return Err(cannot_follow("the server ended the stream"));
                }
                _ => {}
            }
        }
    }

    fn explain(&self, error: &ErrorFields) -> Error {
        let said = text::reason(&error.to_error_string());
        match error.code.as_deref().unwrap_or_default() {
            "42501" => cannot_follow(&replication_remedy(&self.role)),
            "53400" => cannot_follow(
                "no replication slot is free: raise max_replication_slots and restart PostgreSQL",
            ),
            "53300" if said.contains("max_wal_senders") => {
                cannot_follow("no WAL sender is free: raise max_wal_senders and restart PostgreSQL")
            }
            code if ["08", "53", "57P"]
                .iter()
                .any(|class| code.starts_with(class)) =>
            {
                from_io(io::Error::other(said))
            }
            _ => cannot_follow(&said),
        }
    }
}

fn from_wire(error: PgWireError) -> Error {
    let said = text::reason(&error.to_string());
    match error.is_io() {
        true => from_io(io::Error::other(said)),
        false => cannot_follow(&said),
    }
}

fn from_io(error: io::Error) -> Error {
    if error.kind() == ErrorKind::InvalidData {
        return cannot_follow(&text::reason_of(&error));
    }
    outbox_core::Error::Database(DbErr::Conn(RuntimeErr::SqlxError(
        sqlx::Error::Io(error).into(),
    )))
    .into()
}
