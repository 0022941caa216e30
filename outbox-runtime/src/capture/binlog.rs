//! The binlog of MySQL and MariaDB: its settings, its files, and who may read it.

#![cfg_attr(not(feature = "mysql"), allow(dead_code))]

use outbox_core::Error;
use sea_orm::{DbBackend, DbErr};

use super::replication::has_code;
use crate::db::{Db, Row, Sql, sql};
use crate::text::printable;

const NO_PRIVILEGE: &str = "42000";

/// Lets a user list the files. Each privilege comes with MariaDB's name for it.
const TO_LIST: [&str; 2] = ["REPLICATION CLIENT", "BINLOG MONITOR"];
const TO_READ: [[&str; 2]; 3] = [
    ["RELOAD", "RELOAD"],
    ["REPLICATION SLAVE", "REPLICATION REPLICA"],
    TO_LIST,
];

/// The server's settings that bear on a reader of its binlog.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    version: String,
    is_on: bool,
    format: String,
    row_image: String,
    is_compressed: bool,
    /// The outbox's.
    pub database: String,
    /// Whether two databases' names can differ in case alone.
    pub tells_case_apart: bool,
}

impl Settings {
    pub fn is_mariadb(&self) -> bool {
        self.version.contains("MariaDB")
    }

    /// Fails unless each insert is logged as whole rows.
    pub fn check(&self) -> Result<(), Error> {
        let (cause, remedy) = if !self.is_on {
            (
                "the binlog is off".into(),
                "`log_bin` and `binlog_format = ROW`",
            )
        } else if self.format != "ROW" {
            (
                format!("binlog_format is {}", self.format),
                "`binlog_format = ROW`",
            )
        } else if self.row_image != "FULL" {
            (
                format!("binlog_row_image is {}", self.row_image),
                "`binlog_row_image = FULL`",
            )
        } else if self.is_compressed {
            ("log_bin_compress is on".into(), "`log_bin_compress = OFF`")
        } else {
            return Ok(());
        };
        // `SET GLOBAL` would leave the writers' open sessions as they are.
        Err(Error::change_capture(format!(
            "{cause}: put {remedy} in the server's configuration, and restart it"
        )))
    }

    /// MySQL 8.2 renamed it, and 8.4 has only the new name.
    fn show_status(&self) -> &'static str {
        let old = ["8.0.", "8.1."].map(|it| self.version.starts_with(it));
        match self.is_mariadb() || old.contains(&true) {
            true => "SHOW MASTER STATUS",
            false => "SHOW BINARY LOG STATUS",
        }
    }
}

/// Where the server writes, and for which databases.
struct Head {
    file: String,
    /// Names with commas between them.
    only: String,
    ignored: String,
}

impl Head {
    /// The server looks at `ignored` only if `only` is empty.
    fn check_filters(&self, database: &str) -> Result<(), Error> {
        let has = |names: &str| names.split(',').any(|name| name == database);
        let remedy = match self.only.is_empty() {
            true if has(&self.ignored) => format!("take `binlog-ignore-db = {database}` out of"),
            false if !has(&self.only) => format!("add `binlog-do-db = {database}` to"),
            _ => return Ok(()),
        };
        Err(Error::change_capture(format!(
            "the binlog leaves this database out: {remedy} the server's configuration, and restart it"
        )))
    }
}

/// The server's statements about its binlog.
#[derive(Clone, Copy)]
pub struct Binlog<'a>(pub &'a Db);

impl Binlog<'_> {
    /// It takes no privilege.
    pub async fn settings(self) -> Result<Settings, Error> {
        let select = "SELECT @@version, CAST(@@log_bin AS SIGNED), @@global.binlog_format, @@global.binlog_row_image, \
             CAST(/*M! @@global.log_bin_compress + */ 0 AS SIGNED), DATABASE(), CAST(@@lower_case_table_names = 0 AS SIGNED)";
        let read = |row: &mut Row| {
            Ok(Settings {
                version: row.text()?,
                is_on: row.flag()?,
                format: row.text()?,
                row_image: row.text()?,
                is_compressed: row.flag()?,
                database: row.text()?,
                tells_case_apart: row.flag()?,
            })
        };
        let settings = self.0.query_one(Sql::raw(select), read).await?;
        Ok(settings.unwrap_or_default())
    }

    /// Fails unless this user could read the outbox's inserts in the binlog, and says what an
    /// administrator must do.
    pub async fn check_can_read(self, settings: &Settings) -> Result<(), Error> {
        settings.check()?;
        self.check_privileges(&TO_READ).await?;
        match self.head(settings).await? {
            Some(head) => head.check_filters(&settings.database),
            None => Ok(()),
        }
    }

    pub async fn check_can_list(self) -> Result<(), Error> {
        self.check_privileges(&[TO_LIST]).await
    }

    async fn check_privileges(self, needed: &[[&str; 2]]) -> Result<(), Error> {
        // Unlike the catalog, this has what the session's roles give. It can hold a password's hash.
        let grants = self.0.query(sql!("SHOW GRANTS"), Row::text).await?;
        let lacking = lacking(needed, &grants);
        if lacking.is_empty() {
            return Ok(());
        }
        let account = self.0.query_one(sql!("SELECT CURRENT_USER()"), Row::text);
        let account = account.await?.unwrap_or_default().replace('`', "``");
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        Err(Error::change_capture(printable(&format!(
            "this user lacks privileges on the binlog. As an administrator, run: GRANT {} ON *.* TO `{user}`@`{host}`",
            lacking.join(", ")
        ))))
    }

    /// `None` if this user may not know.
    pub async fn newest_file(self, settings: &Settings) -> Result<Option<String>, Error> {
        Ok(self.head(settings).await?.map(|head| head.file))
    }

    /// `None` if this user may not know.
    pub async fn is_purged(self, file: &str) -> Result<Option<bool>, Error> {
        let files = self.show("SHOW BINARY LOGS", Row::text).await?;
        Ok(files.map(|files| !files.iter().any(|kept| kept == file)))
    }

    /// Whether the connector of this name holds the lock that its heartbeat takes.
    pub async fn is_read_by(self, connector: &str) -> Result<bool, Error> {
        let select = sql!("SELECT 1 FROM DUAL WHERE IS_USED_LOCK({connector}) IS NOT NULL");
        self.0.exists(select).await
    }

    async fn head(self, settings: &Settings) -> Result<Option<Head>, Error> {
        let read = |row: &mut Row| {
            let file = row.text()?;
            // The position.
            row.skip(1);
            Ok(Head {
                file,
                only: row.text()?,
                ignored: row.text()?,
            })
        };
        let heads = self.show(settings.show_status(), read).await?;
        Ok(heads.and_then(|mut heads| heads.pop()))
    }

    async fn show<T>(
        self,
        statement: &'static str,
        read: impl FnMut(&mut Row) -> Result<T, DbErr>,
    ) -> Result<Option<Vec<T>>, Error> {
        match self.0.query(Sql::raw(statement), read).await {
            Err(error) if has_code(&error, NO_PRIVILEGE) => Ok(None),
            rows => rows.map(Some),
        }
    }
}

/// Those of the privileges that no line of `SHOW GRANTS` gives on the whole server.
fn lacking<'a>(needed: &[[&'a str; 2]], grants: &[String]) -> Vec<&'a str> {
    let global = grants.iter().filter_map(|grant| {
        let (privileges, on) = grant.strip_prefix("GRANT ")?.split_once(" ON ")?;
        on.starts_with("*.* ").then_some(privileges)
    });
    let held = Vec::from_iter(global.flat_map(|list| list.split(',').map(str::trim)));
    let is_held =
        |names: &[&str; 2]| (held.iter()).any(|it| names.contains(it) || *it == "ALL PRIVILEGES");
    let lacking = needed.iter().filter(|names| !is_held(names));
    lacking.map(|[name, _]| *name).collect()
}

pub(super) fn is_mysql(db: &Db) -> bool {
    db.backend() == Some(DbBackend::MySql)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_databases_to_log_overrides_those_to_ignore() {
        let check = |only: &str, ignored: &str| {
            let head = Head {
                file: String::new(),
                only: only.into(),
                ignored: ignored.into(),
            };
            head.check_filters("shop").map_err(|it| it.to_string())
        };
        assert_eq!(check("", "shops,other"), Ok(()));
        assert_eq!(check("other,shop", "shop"), Ok(()));
        let refusal = check("shops", "").unwrap_err();
        assert!(refusal.contains("add `binlog-do-db = shop`"), "{refusal}");
    }

    #[test]
    fn only_whole_names_on_the_whole_server_count_as_privileges() {
        let grants = [
            "GRANT REPLICATION SLAVE ADMIN, BINLOG MONITOR ON *.* TO `a`@`%`".into(),
            "GRANT ALL PRIVILEGES ON `shop`.* TO `a`@`%`".into(),
        ];
        assert_eq!(lacking(&TO_READ, &grants), ["RELOAD", "REPLICATION SLAVE"]);
    }
}
