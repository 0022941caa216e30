//! The migrations as steps of a SeaORM migrator.

use async_trait::async_trait;
use sea_orm::{DatabaseExecutor, DbErr};
use sea_orm_migration::{MigrationName, MigrationTrait, SchemaManager};

use super::Migrations;
use crate::schema::REVISION;
use crate::{Outbox, text};

impl Migrations {
    /// One step for each version of the tables, for your own migrator. A release that changes the
    /// tables has one more. Rolling one back changes nothing, since events may be pending.
    ///
    /// ```
    /// use sea_orm_migration::{MigrationTrait, MigratorTrait};
    ///
    /// struct Migrator;
    ///
    /// impl MigratorTrait for Migrator {
    ///     fn migrations() -> Vec<Box<dyn MigrationTrait>> {
    ///         let mut all = outbox_core::Migrations::new().steps();
    ///         all.extend([/* your own */]);
    ///         all
    ///     }
    /// }
    /// ```
    #[must_use]
    pub fn steps(&self) -> Vec<Box<dyn MigrationTrait>> {
        let step = |version| -> Box<dyn MigrationTrait> {
            Box::new(Step {
                name: format!("outbox_v{version}"),
                migrations: self.clone(),
            })
        };
        (1..=REVISION).map(step).collect()
    }
}

/// Each brings the tables up to date. Its name only tells the migrator that there is work.
struct Step {
    name: String,
    migrations: Migrations,
}

impl MigrationName for Step {
    fn name(&self) -> &str {
        &self.name
    }
}

#[async_trait]
impl MigrationTrait for Step {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let DatabaseExecutor::Connection(db) = manager.get_connection() else {
            return Err(DbErr::Migration(
                "the outbox runs its own transactions: pass the migrator a connection, not a transaction".into(),
            ));
        };
        let migrated = self.migrations.run(&Outbox::new((*db).clone())).await;
        migrated.map_err(|error| DbErr::Migration(text::with_causes(&error)))
    }

    async fn down(&self, _: &SchemaManager) -> Result<(), DbErr> {
        Ok(())
    }

    fn use_transaction(&self) -> Option<bool> {
        Some(false)
    }
}
