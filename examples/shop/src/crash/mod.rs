//! The crash demonstration: the same orders, placed in three ways by processes that get killed.
//!
//! Each child places some orders, and books each `OrderCreated` that it receives in a ledger, which
//! is another database. At its last order it halts where a crash hurts most, and is killed there.
//! Afterwards the orders are compared with the ledger.

mod ledger;
mod naive;
mod round;
mod with_outbox;

use std::collections::HashSet;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use outbox_core::Outbox;
pub use round::Round;
use round::{HALTED, Moment, ORDERS_PER_ROUND, Way};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};
use shop_orders::order;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;
use uuid::Uuid;

use crate::servers::Servers;

/// The demonstration's exchange, queue and group, apart from the shop's own.
const NAME: &str = "shop.crash";
const ORDERS: &str = "crash_orders";
const LEDGER: &str = "crash_ledger";

const KILLS: [Moment; 6] = [
    Moment::BetweenSteps,
    Moment::BeforeAck,
    Moment::BetweenSteps,
    Moment::BeforeAck,
    Moment::BetweenSteps,
    Moment::BeforeAck,
];
const PATIENCE: Duration = Duration::from_secs(90);

pub async fn run(servers: &Servers) -> Result<()> {
    servers.broker(NAME).await?;
    let (orders, ledger) = (servers.outbox(ORDERS).await?, servers.outbox(LEDGER).await?);
    shop_orders::create_tables(orders.db()).await?;
    ledger::create_table(ledger.db()).await?;

    println!(
        "On {servers}, each way tries {} orders while {} processes are killed:\n\
         half between an order's commit and its publishing, half before the consumer acknowledges.\n",
        (KILLS.len() + 1) * ORDERS_PER_ROUND,
        KILLS.len(),
    );
    println!("way                   orders  lost  ghost  applied twice");
    for &way in Way::value_variants() {
        // Tells this trial's rows from those of earlier ones.
        let customer = Uuid::new_v4().to_string();
        // The last round is left alive, to work off whatever the others left.
        for kill_at in KILLS.map(Some).into_iter().chain([None]) {
            let round = Round {
                way,
                customer: customer.clone(),
                kill_at,
            };
            timeout(PATIENCE, supervise(servers, &round))
                .await
                .with_context(|| format!("a process of \"{way}\" hangs"))??;
        }
        let Damage {
            orders,
            lost,
            ghost,
            twice,
        } = count(&orders, &ledger, &customer).await?;
        println!("{way:<20}  {orders:>6}  {lost:>4}  {ghost:>5}  {twice:>13}");
    }
    println!(
        "\nlost: an order whose event never arrived. ghost: an event whose order does not exist."
    );
    Ok(())
}

async fn supervise(servers: &Servers, round: &Round) -> Result<()> {
    let mut child = servers
        .child()?
        .arg("victim")
        .args(round.to_args())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    if round.kill_at.is_none() {
        let status = child.wait().await?;
        ensure!(status.success(), "the last process ended with {status}");
        return Ok(());
    }
    let output = child.stdout.take().context("the process has no output")?;
    let line = BufReader::new(output).lines().next_line().await?;
    ensure!(
        line.as_deref() == Some(HALTED),
        "a process ended before it could be killed"
    );
    // SIGKILL: no destructor runs, and no connection says goodbye.
    Ok(child.kill().await?)
}

struct Damage {
    orders: usize,
    lost: usize,
    ghost: usize,
    twice: usize,
}

async fn count(orders: &Outbox, ledger: &Outbox, customer: &str) -> Result<Damage> {
    let stored = order::Entity::find().filter(order::Column::Customer.eq(customer));
    let stored: HashSet<_> = stored
        .all(orders.db())
        .await?
        .iter()
        .map(|order| order.id)
        .collect();
    let entries = ledger::order_ids(ledger.db(), customer).await?;
    let booked: HashSet<_> = entries.iter().copied().collect();
    Ok(Damage {
        orders: stored.len(),
        lost: stored.difference(&booked).count(),
        ghost: booked.difference(&stored).count(),
        twice: entries.len() - booked.len(),
    })
}
