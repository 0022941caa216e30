//! The same orders and the same kills, through the outbox and the inbox.

use std::time::Duration;

use anyhow::Result;
use outbox_core::{HandlerError, Outbox, State, UnitOfWork, event_handler, handlers_in};
use outbox_runtime::{Admin, Broker, Consumer, ParkedFilter, Relay};
use shop_events::OrderCreated;
use tokio::time::sleep;

use super::round::{Moment, Script};
use super::{LEDGER, NAME, ORDERS, ledger};
use crate::servers::Servers;

#[event_handler]
async fn book(event: OrderCreated, uow: &UnitOfWork) -> Result<(), HandlerError> {
    Ok(ledger::book(uow, &event).await?)
}

/// Handlers run in the order of their names, so `book` has committed and nothing is acknowledged.
#[event_handler]
async fn halt(event: OrderCreated, State(script): State<Script>) -> Result<(), HandlerError> {
    script.reach(Moment::BeforeAck, event.order_id).await;
    Ok(())
}

pub async fn play(servers: &Servers, script: &Script) -> Result<()> {
    let (orders, ledger) = (servers.outbox(ORDERS).await?, servers.outbox(LEDGER).await?);
    let broker = servers.broker(NAME).await?;
    let group = Consumer::builder(NAME, &ledger, &broker)
        .handlers(handlers_in!(crate::crash))
        .state(script.clone());
    let mut consumer = group.clone().start().await?;
    // A short lease, so that each process soon takes over from the one killed before it.
    let relay = Relay::builder(&orders, &broker)
        .lease(Duration::from_secs(1))
        .start()
        .await?;

    for id in script.order_ids {
        shop_orders::place(&orders, id, &script.customer, script.lines.clone()).await?;
        script.reach(Moment::BetweenSteps, id).await;
    }

    while Admin::new(&orders).status().await?.pending > 0 {
        sleep(Duration::from_millis(50)).await;
    }
    relay.shutdown().await?;
    // A queue's depth leaves out what a consumer has prefetched, so it is read with none running.
    loop {
        sleep(Duration::from_millis(500)).await;
        consumer.shutdown().await?;
        if is_drained(&ledger, &broker).await? {
            broker.remove_group(NAME).await?;
            return Ok(());
        }
        consumer = group.clone().start().await?;
    }
}

async fn is_drained(ledger: &Outbox, broker: &Broker) -> Result<bool> {
    let queue = broker.queue(NAME).await?;
    let parked = Admin::new(ledger)
        .parked(&ParkedFilter::new())
        .await?
        .messages;
    Ok(parked.is_empty() && queue.is_some_and(|queue| queue.depth == 0 && queue.consumers == 0))
}
