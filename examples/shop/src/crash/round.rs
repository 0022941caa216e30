//! One child process's share of the orders, and the place where it halts to be killed.

use std::fmt;

use anyhow::Result;
use clap::{Args, ValueEnum};
use shop_events::Line;
use tokio::io::AsyncReadExt;
use uuid::Uuid;

use super::{naive, with_outbox};
use crate::servers::Servers;

pub const ORDERS_PER_ROUND: usize = 5;

/// What a child prints when it is ready to be killed.
pub const HALTED: &str = "halted";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Way {
    CommitThenPublish,
    PublishThenCommit,
    Outbox,
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::CommitThenPublish => "commit, then publish",
            Self::PublishThenCommit => "publish, then commit",
            Self::Outbox => "outbox",
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Moment {
    /// The producer has done the first of committing and publishing.
    BetweenSteps,
    /// The consumer has committed its entry, and not yet told the broker.
    BeforeAck,
}

#[derive(Args)]
pub struct Round {
    pub way: Way,
    pub customer: String,
    pub kill_at: Option<Moment>,
}

impl Round {
    pub fn to_args(&self) -> impl Iterator<Item = String> {
        fn name(value: impl ValueEnum) -> Option<String> {
            Some(value.to_possible_value()?.get_name().to_owned())
        }
        let customer = Some(self.customer.clone());
        [name(self.way), customer, self.kill_at.and_then(name)]
            .into_iter()
            .flatten()
    }

    pub async fn play(self, servers: &Servers) -> Result<()> {
        let script = Script {
            customer: self.customer,
            lines: vec![Line::new(1, "lamp")],
            order_ids: std::array::from_fn(|_| Uuid::new_v4()),
            kill_at: self.kill_at,
        };
        match self.way {
            Way::CommitThenPublish => naive::commit_then_publish(servers, &script).await,
            Way::PublishThenCommit => naive::publish_then_commit(servers, &script).await,
            Way::Outbox => with_outbox::play(servers, &script).await,
        }
    }
}

/// The orders of a round.
#[derive(Clone)]
pub struct Script {
    pub customer: String,
    pub lines: Vec<Line>,
    pub order_ids: [Uuid; ORDERS_PER_ROUND],
    kill_at: Option<Moment>,
}

impl Script {
    pub fn is_last(&self, order_id: Uuid) -> bool {
        self.order_ids.last() == Some(&order_id)
    }

    /// Never returns if this is the moment of the kill. Other tasks run on until it comes.
    pub async fn reach(&self, moment: Moment, order_id: Uuid) {
        if self.kill_at == Some(moment) && self.is_last(order_id) {
            println!("{HALTED}");
            // The input ends if the parent dies first.
            let _ = tokio::io::stdin().read_u8().await;
            std::process::exit(1);
        }
    }
}
