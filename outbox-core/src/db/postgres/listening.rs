//! Listening for the notifications that wake relays.

use std::time::Duration;

use sea_orm::DatabaseConnection;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use tokio::time::{Instant, timeout, timeout_at};

use crate::db::dialect::OnNotify;
use crate::db::pool::DEADLINE;

pub(super) const CHANNEL: &str = "outbox_events";

/// How often a listener shows that it is alive, and sees that its link is.
const CHECK: Duration = Duration::from_secs(10);

/// The server ends the session of a listener that has been silent for this long. If nobody read the
/// notifications, it would wait for ever inside a transaction, and so hold back vacuum.
const SILENCE: &str = "30s";

pub(super) async fn listen(
    db: &DatabaseConnection,
    notified: &OnNotify<'_>,
) -> Result<(), sqlx::Error> {
    let plain = (*db.get_postgres_connection_pool().connect_options()).clone();
    // Given at the start, they cannot spread over a pooler's sessions, as a SET would.
    let limits = [
        ("idle_session_timeout", SILENCE),
        ("tcp_user_timeout", SILENCE),
    ];
    let mut listener = match connect(plain.clone().options(limits)).await {
        // A pooler takes no settings, and PostgreSQL 13 lacks the first.
        Err(sqlx::Error::Database(_)) => connect(plain).await?,
        connected => connected?,
    };
    listener.eager_reconnect(false);
    answered(listener.listen(CHANNEL)).await?;
    // Whatever was committed while nobody listened.
    notified("");
    loop {
        let check_at = Instant::now() + CHECK;
        while let Ok(next) = timeout_at(check_at, listener.try_recv()).await {
            match next? {
                Some(notification) => notified(notification.payload()),
                None => return Ok(()),
            }
        }
        answered(sqlx::raw_sql("SELECT 1").execute(&mut listener)).await?;
    }
}

/// A listener keeps its connection, so it must not take one of the application's.
async fn connect(options: PgConnectOptions) -> Result<PgListener, sqlx::Error> {
    let own = PgPoolOptions::new()
        .max_connections(1)
        .acquire_timeout(DEADLINE);
    PgListener::connect_with(&own.connect_lazy_with(options)).await
}

async fn answered<T>(
    request: impl Future<Output = Result<T, sqlx::Error>>,
) -> Result<T, sqlx::Error> {
    (timeout(DEADLINE, request).await).map_err(|_| sqlx::Error::PoolTimedOut)?
}
