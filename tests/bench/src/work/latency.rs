//! How long one event takes under a light, steady load.

use outbox_tests::Engine;

use crate::contender::Contender;
use crate::event::{OrderChanged, Shape, now};
use crate::figures::{Figures, percentile};
use crate::stage::{Faults, Stage};

pub const WRITES: Shape = Shape::new(1600, 100);

/// The first two seconds, in which the relay starts and connections open.
const WARM_UP: usize = 400;

pub async fn round(peers: bool, figures: &mut Figures) {
    for (place, roles) in [
        ("same process", &["both"][..]),
        ("another process", &["relay", "write"]),
    ] {
        for contender in Contender::with_peers(peers) {
            let stage = Stage::new(Engine::Postgres).await;
            stage.load(contender, Shape::new(0, 1)).await;
            let start = |&role: &&str| {
                let shape = WRITES.arguments().into_iter().filter(|_| role != "relay");
                stage.start(contender.command(role).args(shape))
            };
            let _running: Vec<_> = roles.iter().map(start).collect();

            let (name, base) = (format!("{contender}, {place}"), format!("outbox, {place}"));
            let faults = delays(&stage, &name, &base, figures).await;
            match contender {
                Contender::Outbox => assert_eq!(faults, Faults::default()),
                _ => faults.report(&name, figures),
            }
        }
    }
}

/// Consumes [`WRITES`], and adds their percentiles to the figures.
pub async fn delays(stage: &Stage, name: &str, base: &str, figures: &mut Figures) -> Faults {
    let mut millis = Vec::new();
    let time = |event: &OrderChanged| millis.push((now() - event.at) as f64 / 1e3);
    let faults = stage.consume(WRITES.events, time).await;
    millis[WARM_UP..].sort_by(f64::total_cmp);
    for (part, share) in [("p50", 0.5), ("p99", 0.99)] {
        let value = percentile(&millis[WARM_UP..], share);
        figures.add(
            format!("{name}, {part}"),
            value,
            "ms",
            Some(&format!("{base}, {part}")),
        );
    }
    faults
}
