//! A command through the unit of work, against the same statements written by hand.

use std::time::{Duration, Instant};

use outbox_core::{Outbox, aggregate};
use outbox_tests::{Engine, TestDb};
use sea_orm::sea_query::Expr;
use sea_orm::{
    ColumnTrait, ConnectionTrait, DbBackend, EntityTrait, QueryFilter, Statement, TransactionTrait,
};
use tokio::task::JoinSet;

use super::RATE;
use crate::event::OrderChanged;
use crate::figures::Figures;

/// The two ways take turns this often, for this long, since the disk's speed drifts.
const TURNS: usize = 6;
const TURN: Duration = Duration::from_millis(500);

mod orders {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "orders")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i32,
        pub changes: i32,
        pub version: i64,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

type Order = orders::Model;

#[aggregate]
impl Order {
    #[command]
    fn change(&mut self) -> OrderChanged {
        self.changes += 1;
        OrderChanged::new(self.id.unsigned_abs(), self.changes.unsigned_abs(), 300)
    }
}

async fn through_the_unit_of_work(outbox: &Outbox, id: i32) -> anyhow::Result<()> {
    let mut uow = outbox.begin().await?;
    let mut order = uow.load::<Order>(id).await?;
    order.change();
    uow.save(&mut order).await?;
    Ok(uow.commit().await?)
}

async fn by_hand(outbox: &Outbox, id: i32) -> anyhow::Result<()> {
    let transaction = outbox.db().begin().await?;
    let order = orders::Entity::find_by_id(id).one(&transaction).await?;
    let mut order = order.ok_or(sea_orm::DbErr::RecordNotUpdated)?;
    let event = order.change();
    let update = orders::Entity::update_many()
        .col_expr(orders::Column::Changes, Expr::value(order.changes))
        .col_expr(orders::Column::Version, Expr::value(order.version + 1))
        .filter(orders::Column::Id.eq(id))
        .filter(orders::Column::Version.eq(order.version));
    anyhow::ensure!(
        update.exec(&transaction).await?.rows_affected == 1,
        "a conflict"
    );
    let insert = "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) \
                  VALUES ('Order', $1, 'OrderChanged', $2::json)";
    let values = [id.to_string().into(), event.json().into()];
    transaction
        .execute_raw(Statement::from_sql_and_values(
            DbBackend::Postgres,
            insert,
            values,
        ))
        .await?;
    Ok(transaction.commit().await?)
}

/// Gives the number of commits, and their time.
async fn turn(outbox: &Outbox, writers: i32, ours: bool) -> (u32, Duration) {
    let (began, mut tasks) = (Instant::now(), JoinSet::new());
    for id in 1..=writers {
        let outbox = outbox.clone();
        tasks.spawn(async move {
            let mut commits = 0;
            while began.elapsed() < TURN {
                let done = if ours {
                    through_the_unit_of_work(&outbox, id).await
                } else {
                    by_hand(&outbox, id).await
                };
                done.expect("a commit");
                commits += 1;
            }
            commits
        });
    }
    (tasks.join_all().await.into_iter().sum(), began.elapsed())
}

pub async fn round(figures: &mut Figures) {
    for writers in [1, 32] {
        let db = TestDb::new(Engine::Postgres).await;
        let outbox = Outbox::new(db.pool(34).await);
        outbox.migrate().await.expect("the tables");
        db.execute("CREATE TABLE orders (id integer PRIMARY KEY, changes integer, version bigint)")
            .await;
        db.execute("INSERT INTO orders SELECT generate_series(1, 32), 0, 1")
            .await;

        let mut all = turn(&outbox, writers, true).await.0 + turn(&outbox, writers, false).await.0;
        let mut sums = [(0, Duration::ZERO); 2];
        // By hand, ours, ours, by hand, and so on.
        for ours in (0..2 * TURNS).map(|turn| turn.div_ceil(2) % 2 == 1) {
            let ((commits, time), sum) = (
                turn(&outbox, writers, ours).await,
                &mut sums[usize::from(ours)],
            );
            *sum = (sum.0 + commits, sum.1 + time);
            all += commits;
        }
        assert_eq!(db.count("outbox_events").await, i64::from(all));
        let base = format!("by hand, {writers} at once");
        for (name, (commits, time)) in [base.clone(), format!("outbox, {writers} at once")]
            .into_iter()
            .zip(sums)
        {
            figures.add(
                name,
                f64::from(commits) / time.as_secs_f64(),
                RATE,
                Some(&base),
            );
        }
    }
}
