//! What the conformance suite needs to know of each broker.

use outbox_tests::Engine;

use crate::consuming::Bench;

pub trait Harness {
    /// Whether its test server refuses a message of that size.
    const REFUSES_2_MIB: bool = true;

    /// On a part of the broker that no other test uses.
    async fn bench() -> Bench;
}

pub struct Local;

impl Harness for Local {
    const REFUSES_2_MIB: bool = false;

    async fn bench() -> Bench {
        Bench::local(Engine::Sqlite).await
    }
}

pub struct RabbitMq;

impl Harness for RabbitMq {
    async fn bench() -> Bench {
        Bench::rabbitmq(Engine::Postgres).await
    }
}

pub struct Kafka;

impl Harness for Kafka {
    async fn bench() -> Bench {
        Bench::kafka(Engine::Postgres).await
    }
}

pub struct Nats;

impl Harness for Nats {
    async fn bench() -> Bench {
        Bench::nats(Engine::Postgres).await
    }
}

/// Makes a test of each `async fn name<H: Harness>()` for each broker.
macro_rules! on_every_broker {
    ($($name:ident),+ $(,)?) => {
        $(mod $name {
            outbox_tests::__test!(quick local, super::$name::<super::harnesses::Local>());

            mod brokers {
                use super::super::{harnesses, $name as case};

                outbox_tests::__test!(brokers rabbitmq, case::<harnesses::RabbitMq>());
                outbox_tests::__test!(brokers kafka, case::<harnesses::Kafka>());
                outbox_tests::__test!(brokers nats, case::<harnesses::Nats>());
            }
        })+
    };
}

pub(super) use on_every_broker;
