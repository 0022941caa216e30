//! Loading an event-sourced aggregate, with a short history and with a long one.

use std::time::Instant;

use outbox_core::{Outbox, aggregate};
use outbox_tests::{Engine, TestDb};
use serde::{Deserialize, Serialize};

use crate::event::OrderChanged;
use crate::figures::Figures;

const LOADS: u32 = 2000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Order {
    key: u32,
    changes: u32,
}

#[aggregate(events = OrderChanged)]
impl Order {
    #[command]
    fn change(&self) -> OrderChanged {
        OrderChanged::new(self.key, self.changes + 1, 300)
    }

    #[apply]
    fn apply(&mut self, event: &OrderChanged) {
        (self.key, self.changes) = (event.key, self.changes + 1);
    }
}

pub async fn round(figures: &mut Figures) {
    let db = TestDb::new(Engine::Postgres).await;
    let outbox = Outbox::new(db.connect().await);
    outbox.migrate().await.expect("the tables");
    // The last has as many events after its snapshot as there can be.
    for (events, name) in [
        (100, "100 events"),
        (100_000, "100,000 events"),
        (100_031, "100,031 events"),
    ] {
        let mut uow = outbox.begin().await.expect("a transaction");
        let first = (Order::default(), OrderChanged::new(events, 1, 300));
        let mut order = uow.create(first).await.expect("an order");
        while order.changes < events {
            order.change();
            if order.changes % 32 == 0 || order.changes == events {
                uow.save(&mut order).await.expect("a save");
            }
        }
        uow.commit().await.expect("a commit");
        db.execute("VACUUM ANALYZE").await;

        let (uow, began) = (outbox.begin().await.expect("a transaction"), Instant::now());
        for _ in 0..LOADS {
            assert_eq!(
                uow.load::<Order>(events).await.expect("the order").changes,
                events
            );
        }
        figures.add(
            name,
            began.elapsed().as_secs_f64() * 1e6 / f64::from(LOADS),
            "µs",
            Some("100 events"),
        );
    }
    db.execute("UPDATE outbox_streams SET snapshot = NULL")
        .await;
    let (uow, began) = (outbox.begin().await.expect("a transaction"), Instant::now());
    assert_eq!(
        uow.load::<Order>(100_000).await.expect("the order").changes,
        100_000
    );
    figures.add(
        "100,000 events with no snapshot",
        began.elapsed().as_secs_f64() * 1e3,
        "ms",
        None,
    );
}
