//! All that the service knows of tenants. Every id begins with its tenant's name.

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use outbox_core::{HandlerError, Metadata, Next, Outbox, UnitOfWork};
use sea_orm::{ConnectionTrait, DatabaseConnection, DbBackend, DbErr, Statement};

use crate::api::App;

pub const HEADER: &str = "tenant";

/// On PostgreSQL, a transaction then sees only the rows of the tenant that it names.
pub async fn keep_apart(db: &DatabaseConnection) -> Result<(), DbErr> {
    if db.get_database_backend() != DbBackend::Postgres {
        return Ok(());
    }
    for (table, id) in [
        ("subscriptions", "id"),
        ("invoices", "id"),
        ("invoice_lines", "invoice_id"),
    ] {
        let policy = format!(
            "ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
             DROP POLICY IF EXISTS tenants ON {table};
             CREATE POLICY tenants ON {table} USING (split_part({id}, ':', 1) = current_setting('app.tenant'))"
        );
        db.execute_unprepared(&policy).await?;
    }
    Ok(())
}

fn naming(tenant: &str, db: &impl ConnectionTrait) -> Option<Statement> {
    let (backend, sql) = (
        db.get_database_backend(),
        "SELECT set_config('app.tenant', $1, true)",
    );
    (backend == DbBackend::Postgres)
        .then(|| Statement::from_sql_and_values(backend, sql, [tenant.into()]))
}

pub async fn around_handlers(
    uow: &mut UnitOfWork,
    meta: &Metadata,
    next: Next<'_>,
) -> Result<(), HandlerError> {
    let tenant = meta
        .header(HEADER)
        .ok_or_else(|| HandlerError::permanent("it has no tenant"))?;
    if let Some(statement) = naming(tenant, uow) {
        uow.set_up(statement);
    }
    next.run(uow).await
}

/// The customer that a request is about, and the outbox as its tenant sees it.
pub struct Customer {
    pub id: String,
    pub outbox: Outbox,
}

impl FromRequestParts<App> for Customer {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self, Self::Rejection> {
        let refusal = (
            StatusCode::BAD_REQUEST,
            "the header `tenant` and the customer each have 1 to 50 letters and digits",
        );
        let is_name =
            |name: &&str| (1..=50).contains(&name.len()) && name.chars().all(char::is_alphanumeric);
        let Path(name) = Path::<String>::from_request_parts(request, app)
            .await
            .map_err(|_| refusal)?;
        // A real service takes the tenant from a login.
        let tenant = request
            .headers
            .get(HEADER)
            .and_then(|value| value.to_str().ok());
        let tenant = tenant
            .filter(|tenant| is_name(tenant) && is_name(&name.as_str()))
            .ok_or(refusal)?;
        let mut outbox = app
            .outbox
            .with_header(HEADER, tenant)
            .map_err(|_| refusal)?;
        if let Some(statement) = naming(tenant, outbox.db()) {
            outbox = outbox.with_set_up(statement);
        }
        Ok(Self {
            id: format!("{tenant}:{name}"),
            outbox,
        })
    }
}
