//! Handlers' arguments, and finding handlers by path.

use std::sync::mpsc::{Sender, channel};

use outbox_core::{
    DomainEvent, HandlerError, Handlers, Metadata, State, States, UnitOfWork, event_handler,
    handlers_in,
};
use outbox_tests::local_tests;
use schemars::JsonSchema;
use sea_orm::ConnectionTrait;
use serde::{Deserialize, Serialize};

use super::{Delivery, arriving, deliver, sqlite_outbox, stored};

#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
struct OrderPlaced(u32);

#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
struct OrderCancelled;

#[derive(Debug, DomainEvent)]
enum OrderChange {
    Placed(OrderPlaced),
    Cancelled(OrderCancelled),
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct StockReserved(#[event(key)] String, u32);

type Log = State<Sender<String>>;
type Transaction<'a> = &'a mut UnitOfWork;

#[event_handler(name = "reserve_stock")]
async fn handle<'a>(
    OrderPlaced(count): OrderPlaced,
    State(per_box): State<u32>,
    meta: &'a Metadata,
    #[cfg(any())] absent: Missing,
    uow: Transaction<'a>,
    State(depot): State<&'static str>,
) -> Result<(), HandlerError> {
    let key = format!("{depot}-{}", meta.aggregate_id());
    uow.emit(StockReserved(key, count * per_box))?;
    Ok(())
}

#[event_handler]
async fn r#loop(change: OrderChange, log: Log) -> Result<(), HandlerError> {
    log.send(format!("{change:?}"))
        .map_err(HandlerError::permanent)
}

#[event_handler]
async fn query(_: OrderCancelled, uow: &UnitOfWork) -> anyhow::Result<()> {
    uow.execute_unprepared("DELETE FROM reservations").await?;
    Ok(())
}

macro_rules! module_with_handler {
    ($module:ident, $name:literal $(, $inner:item)?) => {
        pub mod $module {
            #[outbox_core::event_handler(name = $name)]
            async fn handler(_: crate::macros::handlers::OrderPlaced) -> anyhow::Result<()> {
                Ok(())
            }

            $($inner)?
        }
    };
}

module_with_handler!(bill, "bill", module_with_handler!(r#final, "final"););
module_with_handler!(billing, "billing");
mod empty {}

fn names(handlers: &Handlers) -> Vec<&str> {
    handlers.iter().map(|handler| handler.name()).collect()
}

#[test]
fn a_path_finds_its_module_and_those_below_but_not_a_longer_name() {
    for handlers in [
        handlers_in!(bill),
        handlers_in!(self::bill),
        handlers_in!(super::handlers::bill),
        handlers_in!(crate::macros::handlers::bill),
    ] {
        assert_eq!(names(&handlers), ["bill", "final"]);
    }
}

#[test]
fn paths_that_overlap_find_each_handler_once() {
    let handlers = handlers_in!(bill::r#final, billing, bill,);
    assert_eq!(names(&handlers), ["bill", "billing", "final"]);
    handlers.check(&States::default()).unwrap();
}

#[test]
fn a_crate_holds_its_own_handlers_and_not_those_of_its_dependencies() {
    let own = handlers_in!(crate);
    assert!(names(&own).contains(&"reserve_stock"));
    assert!(!names(&own).contains(&"charge_postage"));
}

#[test]
fn a_renamed_dependency_is_found_by_its_own_name() {
    let all = handlers_in!(parcels = "outbox_linked");
    assert_eq!(names(&all), ["charge_postage", "notify"]);
}

#[test]
fn a_path_with_no_handler_is_named_at_start_up() {
    let error = handlers_in!(bill, empty).check(&States::default());
    let error = error.unwrap_err().to_string();
    assert!(error.contains("handlers_in!(empty)"), "{error}");
}

#[test]
fn each_state_that_is_missing_is_named_at_start_up() {
    let handlers = handlers_in!(self);
    let mut states = States::default();
    let refusal = |states: &States| handlers.check(states).unwrap_err().to_string();

    assert!(refusal(&states).contains("Sender<"));
    states.insert(channel::<String>().0);
    assert!(refusal(&states).contains("u32"));
    states.insert(6_u32);
    assert!(refusal(&states).contains("&str"));
    states.insert("north");
    handlers.check(&states).unwrap();
}

local_tests!(
    arguments_are_supplied_by_type_in_any_order,
    a_handler_of_a_set_gets_each_of_its_events_and_no_other,
    errors_keep_their_cause_and_whether_they_are_permanent,
    a_handler_is_still_a_plain_function,
);

async fn arguments_are_supplied_by_type_in_any_order() {
    let (db, outbox) = sqlite_outbox().await;
    let mut states = States::default();
    states.insert(6_u32);
    states.insert("north");

    let handler = (&handlers_in!(self), "reserve_stock");
    let delivery = deliver(&outbox, handler, &states, &arriving("OrderPlaced", 1), "2").await;

    assert!(matches!(delivery, Delivery::Handled), "{delivery:?}");
    assert_eq!(
        stored(&db).await,
        [r#"Stock north-7 StockReserved ["north-7",12]"#]
    );
}

async fn a_handler_of_a_set_gets_each_of_its_events_and_no_other() {
    let (_db, outbox) = sqlite_outbox().await;
    let (log, logged) = channel::<String>();
    let mut states = States::default();
    states.insert(log);
    let handler = (&handlers_in!(self), "loop");
    let send = async |event, payload| {
        deliver(&outbox, handler, &states, &arriving(event, 1), payload).await
    };

    send("OrderCancelled", "null").await;
    send("OrderPlaced", "2").await;
    assert!(matches!(
        send("OrderShipped", "2").await,
        Delivery::NotTaken
    ));
    let Delivery::Undecodable(error) = send("OrderPlaced", "-2").await else {
        panic!("a negative count was decoded");
    };

    assert!(error.to_string().contains("OrderPlaced"), "{error}");
    let logged: Vec<_> = logged.try_iter().collect();
    assert_eq!(
        logged,
        ["Cancelled(OrderCancelled)", "Placed(OrderPlaced(2))"]
    );
}

async fn errors_keep_their_cause_and_whether_they_are_permanent() {
    let (_db, outbox) = sqlite_outbox().await;
    let mut states = States::default();
    states.insert(channel::<String>().0);
    let (handlers, meta) = (handlers_in!(self), arriving("OrderCancelled", 1));

    for (name, cause, permanent) in [("loop", "closed", true), ("query", "reservations", false)] {
        let delivery = deliver(&outbox, (&handlers, name), &states, &meta, "null").await;
        let Delivery::Failed(error) = delivery else {
            panic!("{name}: {delivery:?}");
        };
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(error.is_permanent(), permanent);
    }
}

async fn a_handler_is_still_a_plain_function() {
    let (log, logged) = channel();
    let change = OrderChange::Placed(OrderPlaced(3));
    r#loop(change, State(log)).await.unwrap();
    assert_eq!(logged.recv().unwrap(), "Placed(OrderPlaced(3))");
}
