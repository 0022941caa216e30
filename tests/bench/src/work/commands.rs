//! A command through the unit of work, against the same statements written by hand.

use std::time::{Duration, Instant};

use outbox_core::{Outbox, aggregate};
use outbox_tests::{Engine, TestDb};
use sea_orm::ActiveValue::{Set, Unchanged};
use sea_orm::sea_query::Expr;
use sea_orm::{
    ColumnTrait, ConnectionTrait, DatabaseTransaction, DbBackend, EntityTrait, QueryFilter,
    Statement, TransactionTrait,
};
use tokio::task::JoinSet;
use uuid::Uuid;

use super::RATE;
use crate::event::OrderChanged;
use crate::figures::Figures;

/// The ways take turns this often, for this long, since the disk's speed drifts.
const TURNS: usize = 6;
const TURN: Duration = Duration::from_millis(300);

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

/// The statements that the unit of work sends.
async fn by_hand(outbox: &Outbox, id: i32) -> anyhow::Result<()> {
    let (transaction, order, event) = begin(outbox, id).await?;
    let changed = orders::ActiveModel {
        id: Unchanged(id),
        changes: Set(order.changes),
        version: Set(order.version + 1),
    };
    let update = orders::Entity::update(changed).validate()?;
    update
        .filter(orders::Column::Version.eq(order.version))
        .exec(&transaction)
        .await?;
    let insert = "INSERT INTO outbox_events (event_id, aggregate_type, aggregate_id, event_type, payload, aggregate_version) \
                  VALUES ($1, $2, $3, $4, $5::json, $6) RETURNING id";
    let values = [
        Uuid::now_v7().into(),
        "Order".into(),
        id.to_string().into(),
        "OrderChanged".into(),
        event.json().into(),
        (order.version + 1).into(),
    ];
    let insert = Statement::from_sql_and_values(DbBackend::Postgres, insert, values);
    transaction.query_all_raw(insert).await?;
    Ok(transaction.commit().await?)
}

/// Nothing is read back, and the event has neither a known id nor a version.
async fn with_the_least_sql(outbox: &Outbox, id: i32) -> anyhow::Result<()> {
    let (transaction, order, event) = begin(outbox, id).await?;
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
    let insert = Statement::from_sql_and_values(DbBackend::Postgres, insert, values);
    transaction.execute_raw(insert).await?;
    Ok(transaction.commit().await?)
}

async fn begin(
    outbox: &Outbox,
    id: i32,
) -> anyhow::Result<(DatabaseTransaction, Order, OrderChanged)> {
    let transaction = outbox.db().begin().await?;
    let order = orders::Entity::find_by_id(id).one(&transaction).await?;
    let mut order = order.ok_or(sea_orm::DbErr::RecordNotUpdated)?;
    let event = order.change();
    Ok((transaction, order, event))
}

#[derive(Clone, Copy)]
enum Way {
    ByHand,
    Outbox,
    LeastSql,
}

const WAYS: [(Way, &str); 3] = [
    (Way::ByHand, "the same SQL by hand"),
    (Way::Outbox, "outbox"),
    (Way::LeastSql, "the least SQL by hand"),
];

/// Gives the number of commits, and their time.
async fn turn(outbox: &Outbox, writers: i32, way: Way) -> (u32, Duration) {
    let (began, mut tasks) = (Instant::now(), JoinSet::new());
    for id in 1..=writers {
        let outbox = outbox.clone();
        tasks.spawn(async move {
            let mut commits = 0;
            while began.elapsed() < TURN {
                let done = match way {
                    Way::ByHand => by_hand(&outbox, id).await,
                    Way::Outbox => through_the_unit_of_work(&outbox, id).await,
                    Way::LeastSql => with_the_least_sql(&outbox, id).await,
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

        let (mut all, mut sums) = (0, [(0, Duration::ZERO); WAYS.len()]);
        // The first lap warms up, and each starts with another way.
        for lap in 0..=TURNS {
            for place in (lap..lap + WAYS.len()).map(|place| place % WAYS.len()) {
                let (commits, time) = turn(&outbox, writers, WAYS[place].0).await;
                all += commits;
                if lap > 0 {
                    sums[place] = (sums[place].0 + commits, sums[place].1 + time);
                }
            }
        }
        assert_eq!(db.count("outbox_events").await, i64::from(all));
        let names = WAYS.map(|(_, name)| format!("{name}, {writers} at once"));
        for (name, (commits, time)) in names.iter().zip(sums) {
            figures.add(
                name,
                f64::from(commits) / time.as_secs_f64(),
                RATE,
                Some(&names[0]),
            );
        }
    }
}
