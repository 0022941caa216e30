//! Deploys that add, remove and rename handlers, and their rollbacks.

use std::time::Duration;

use outbox_core::Handlers;
use outbox_runtime::{Consumer, GroupStatus};
use outbox_tests::{Engine, Logs, eventually, eventually_equals, local_tests, tier_tests};

use super::handlers::{Act, Changed, Closed, Named, Paid};
use super::{Bench, GROUP, Sent, changed};
use crate::operating::on;

tier_tests!(brokers [Postgres, Mysql, Sqlite]:
    a_standby_gets_the_events_of_its_new_handler_in_each_keys_order,
    a_handler_that_returns_after_a_rollback_gets_its_copies_first,
    a_renamed_handler_applies_nothing_twice
);
tier_tests!(brokers:
    a_removed_handlers_events_are_kept_until_it_is_retired,
    instances_that_each_lack_a_handler_of_one_event_both_apply_it,
    on_kafka_a_handler_that_returns_gets_its_copies
);
local_tests!(
    a_handler_is_retired_by_its_program_or_after_the_inbox_time,
    a_handler_that_is_declared_ahead_of_its_deploy_misses_nothing
);

pub fn old() -> Handlers {
    Handlers::new().with(Named::<Changed>::new("move_stock", ""))
}

/// With a handler for another type of event.
pub fn new() -> Handlers {
    old().with(Named::<Closed>::new("close", ""))
}

pub fn closed(name: &str) -> Sent {
    Sent {
        event_type: "Closed",
        ..changed(name)
    }
}

impl Bench {
    pub async fn deploy(&self, handlers: Handlers) -> Consumer {
        self.member().handlers(handlers).start().await.unwrap()
    }

    pub async fn group(&self) -> GroupStatus {
        self.admin().status().await.unwrap().groups.remove(0)
    }

    async fn wait_until_taken(&self) {
        self.wait_until_published().await;
        let depth = async || self.broker.queue(GROUP).await.unwrap().unwrap().depth;
        eventually_equals("the queue's depth", 0, depth).await;
    }
}

async fn a_standby_gets_the_events_of_its_new_handler_in_each_keys_order(engine: Engine) {
    let bench = Bench::rabbitmq(engine).await;
    let _active = bench.deploy(old()).await;
    bench.send_all(&["z1"]).await;
    bench.expect("z", &["z1"]).await;
    let _standby = bench.deploy(new()).await;

    let keys = ["a", "b", "c", "d", "e"];
    for n in 1..=8 {
        for key in keys {
            let kind = if n % 2 == 0 { closed } else { changed };
            bench.send(&kind(&format!("{key}{n}"))).await;
        }
    }

    for key in keys {
        let names = Vec::from_iter((1..=8).map(|n| format!("{key}{n}")));
        let names = Vec::from_iter(names.iter().map(String::as_str));
        bench.expect(key, &names).await;
    }
    bench.wait_for_parked(&[]).await;
}

async fn a_handler_that_returns_after_a_rollback_gets_its_copies_first(engine: Engine) {
    returns_after_a_rollback(Bench::rabbitmq(engine).await).await;
}

async fn on_kafka_a_handler_that_returns_gets_its_copies() {
    returns_after_a_rollback(Bench::kafka(Engine::Postgres).await).await;
}

async fn returns_after_a_rollback(bench: Bench) {
    bench.deploy(new()).await.shutdown().await.unwrap();
    let rolled_back = bench.deploy(old()).await;
    bench.script.set("a4", Act::Fail("not yet".into()));
    for event in [closed("a1"), changed("a2"), closed("a3"), changed("a4")] {
        bench.send(&event).await;
    }
    bench.expect("a", &["a2"]).await;
    bench.script.wait_for_calls("a4", 2).await;
    rolled_back.shutdown().await.unwrap();
    bench.script.clear("a4");
    bench.send(&closed("a5")).await;

    let _forward = bench.deploy(new()).await;

    // Copies hold the key only for their own handler, so a4 can go before them.
    let all = async || bench.effects_of("a").await.len();
    eventually_equals("the effects", 5, all).await;
    let mut effects = bench.effects_of("a").await;
    assert_eq!(effects[4], "a5");
    effects.retain(|name| name != "a4");
    assert_eq!(effects, ["a2", "a1", "a3", "a5"]);
}

async fn a_renamed_handler_applies_nothing_twice(engine: Engine) {
    let bench = Bench::rabbitmq(engine).await;
    let renamed = || Handlers::new().with(Named::<Changed>::new("restock", ""));
    let before = bench.deploy(old()).await;
    let first = changed("a1");
    bench.send(&first).await;
    bench.expect("a", &["a1"]).await;

    let after = bench.deploy(renamed()).await;
    bench.send_all(&["a2"]).await;
    bench.expect("a", &["a1", "a2"]).await;
    before.shutdown().await.unwrap();
    bench.send(&first).await;
    bench.send_all(&["a3"]).await;
    bench.expect("a", &["a1", "a2", "a3"]).await;

    after.shutdown().await.unwrap();
    let _rolled_back = bench.deploy(old()).await;
    bench.send_all(&["a4"]).await;
    bench.expect("a", &["a1", "a2", "a3", "a4"]).await;
}

async fn a_removed_handlers_events_are_kept_until_it_is_retired() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    let both = || old().with(Named::<Paid>::new("book", ""));
    let pay = async |name: &str| {
        let (key, n) = name.split_at(1);
        let insert = format!(
            "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) \
             VALUES ('Invoice', '{key}', 'Paid', '{{\"n\":{n}}}')"
        );
        bench.producer.execute(&insert).await;
    };
    bench.deploy(both()).await.shutdown().await.unwrap();
    let without = bench.deploy(old()).await;
    pay("i1").await;
    bench.wait_until_taken().await;
    bench.send_all(&["a1"]).await;
    bench.expect("a", &["a1"]).await;
    without.shutdown().await.unwrap();

    let with = bench.deploy(both()).await;
    bench.expect("i", &["i1"]).await;
    with.shutdown().await.unwrap();

    let _without = bench.deploy(old()).await;
    pay("i2").await;
    eventually_equals("the copies", 1, async || bench.group().await.kept).await;
    let retire = |handler, flag| {
        let url = bench.rabbit().url();
        format!("group retire {GROUP} {handler} --broker-url {url} {flag}")
    };
    on(&bench.db, &retire("move_stock", ""))
        .await
        .fails_with("running instance");
    on(&bench.db, &retire("boook", ""))
        .await
        .fails_with(r#"only {"book", "move_stock"}"#);
    on(&bench.db, &retire("book", ""))
        .await
        .fails_with("Drop the 1 events");
    on(&bench.db, &retire("book", "--yes")).await.ok();
    assert_eq!(bench.group().await.kept, 0);
    let mut number = 2;
    eventually("an event of the aggregate is held again", async || {
        number += 1;
        pay(&format!("j{number}")).await;
        bench.producer.count("outbox_held_keys").await > 0
    })
    .await;
}

async fn a_handler_is_retired_by_its_program_or_after_the_inbox_time() {
    let bench = Bench::local(Engine::Sqlite).await;
    let recorded = async || {
        let handlers = bench.admin().handlers(GROUP).await.unwrap();
        Vec::from_iter(handlers.into_iter().map(|it| it.handler))
    };
    let running = bench.deploy(new()).await;
    let retiring = bench.member().handlers(old()).retire("close");
    let retiring = retiring.start().await.unwrap();
    assert_eq!(recorded().await, ["close", "move_stock"]);
    running.shutdown().await.unwrap();
    eventually_equals("the handlers", ["move_stock"], recorded).await;
    bench.send(&closed("a1")).await;
    eventually_equals("the unwanted", 1, async || bench.group().await.unwanted).await;
    retiring.shutdown().await.unwrap();

    bench.deploy(new()).await.shutdown().await.unwrap();
    let logs = Logs::capture();
    let brief = bench
        .member()
        .handlers(old())
        .keep_inbox(Duration::from_secs(1));
    let _brief = brief.start().await.unwrap();
    assert_eq!(recorded().await, ["close", "move_stock"]);
    logs.wait_for_line("retires handler close").await;
    eventually_equals("the handlers", ["move_stock"], recorded).await;
}

async fn instances_that_each_lack_a_handler_of_one_event_both_apply_it() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    let other = || Handlers::new().with(Named::<Changed>::new("tally", "+"));
    bench
        .deploy(old().and(other()))
        .await
        .shutdown()
        .await
        .unwrap();
    let _instances = (bench.deploy(old()).await, bench.deploy(other()).await);

    bench.send_all(&["a1", "a2", "a3"]).await;

    eventually_equals("the effects", 6, async || bench.db.count("effects").await).await;
    let effects = bench.effects_of("a").await;
    let numbers = String::from_iter(effects.iter().map(|name| &name[name.len() - 1..]));
    assert_eq!(numbers, "112233", "{effects:?}");
}

async fn a_handler_that_is_declared_ahead_of_its_deploy_misses_nothing() {
    let bench = Bench::local(Engine::Sqlite).await;
    let running = bench.deploy(old()).await;
    bench.member().handlers(new()).declare().await.unwrap();
    bench.send(&closed("a1")).await;
    bench.wait_until_published().await;
    running.shutdown().await.unwrap();

    let _deployed = bench.deploy(new()).await;

    bench.expect("a", &["a1"]).await;
    eventually_equals("the copies", 0, async || bench.group().await.kept).await;
}
