//! The AsyncAPI document, held against the official parser and against real messages.

use std::process::Command;

use outbox_core::contract::{AsyncApi, Catalog};
use outbox_core::{events_in, handlers_in};
use serde_json::{Value, json};

use super::properties::payloads_of;
use super::types::{Base, Everything, Tree};
use super::{Changed, catalog_of, folder_with};

outbox_tests::tier_tests!(release: the_official_parser_accepts_the_document);

mod stock {
    use outbox_core::{DomainEvent, HandlerError, event_handler};
    use schemars::JsonSchema;
    use serde::{Deserialize, Serialize};

    use super::{Base, Changed};

    /// Goods were set aside.
    #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
    pub struct StockReserved {
        #[event(key)]
        pub sku: String,
        pub size: Größe,
    }

    #[derive(Serialize, Deserialize, JsonSchema)]
    pub enum Größe {
        Small,
    }

    #[derive(DomainEvent)]
    enum News {
        Stock(StockReserved),
        Order(Changed<Base>),
    }

    #[event_handler]
    async fn audit(news: News) -> Result<(), HandlerError> {
        match news {
            News::Stock(event) => drop(event),
            News::Order(event) => drop(event.0.id.to_string()),
        }
        Ok(())
    }

    #[event_handler]
    async fn notify(_: StockReserved) -> Result<(), HandlerError> {
        Ok(())
    }
}

mod idle {}

fn service() -> AsyncApi {
    AsyncApi::new("inventory", "1.4.0")
        .exchange("shop")
        .sends(events_in!(stock))
        .sends(catalog_of::<Everything>().with::<Changed<Tree, 2>>())
        .handles("inventory", handlers_in!(stock))
        .handles("stock / audit", events_in!(stock))
}

fn document() -> Value {
    serde_json::from_str(&service().to_json().unwrap()).unwrap()
}

fn parsed(document: &Value) -> Value {
    let dir = folder_with("asyncapi.json", document.to_string());
    let parser = Command::new(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/suite/contracts/parse-asyncapi"
    ))
    .arg(dir.path().join("asyncapi.json"))
    .output()
    .unwrap();
    assert!(
        parser.status.success(),
        "{}",
        String::from_utf8_lossy(&parser.stderr)
    );
    serde_json::from_slice(&parser.stdout).unwrap()
}

async fn the_official_parser_accepts_the_document() {
    let mut document = document();
    let operations = [
        "receive inventory: OrderChanged version 1, StockReserved version 1",
        "receive stock / audit: StockReserved version 1",
        "send order.changed: OrderChanged version 1, OrderChanged version 2",
        "send stock.reserved: StockReserved version 1",
    ];
    assert_eq!(
        parsed(&document),
        json!({ "problems": [], "operations": operations })
    );

    document["channels"]["stock.reserved"]["bindings"]["amqp"]["is"] = "pigeon".into();
    assert_ne!(parsed(&document)["problems"], json!([]));

    for (broker, stock) in [
        ("kafka:///eu", "eu.Stock.events"),
        ("nats://", "shop.stock.reserved"),
    ] {
        let found = parsed(&document_on(broker));
        assert_eq!(found["problems"], json!([]));
        let operations = found["operations"].as_array().unwrap();
        let count = |action| {
            let wanted = format!("{action} {stock}: StockReserved version 1");
            operations.iter().filter(|it| **it == wanted).count()
        };
        assert_eq!((count("send"), count("receive")), (1, 2), "{found}");
    }
}

fn document_on(broker: &str) -> Value {
    serde_json::from_str(&service().broker(broker).to_json().unwrap()).unwrap()
}

#[test]
fn it_describes_the_named_broker_and_leaves_out_its_login() {
    let kafka = document_on(" KAFKAS://me:se/cret@kafka.example:9093/eu?linger.ms=5");
    let reading = &kafka["operations"]["receive-eu.Stock.events-for-inventory"];
    assert_eq!(
        reading["bindings"]["kafka"]["groupId"]["enum"],
        json!(["eu.inventory"])
    );
    let nats = document_on("nats://me:secret@nats.example");
    assert_eq!(
        nats["channels"]["shop.order.changed"]["address"],
        "shop.order.changed"
    );
    for (document, header) in [(kafka, "ce_id"), (nats, "ce-id")] {
        let headers = &document["components"]["messages"]["stock.reserved.v1"]["headers"];
        assert_eq!(headers["required"][0], header);
        let text = document.to_string();
        assert!(
            ["cret", ".example", "amqp", "cloudEvents_"]
                .iter()
                .all(|it| !text.contains(it)),
            "{text}"
        );
    }
    assert_eq!(document_on("amqps://host/vhost"), document());
}

#[test]
fn the_bindings_name_the_exchange_the_routing_key_and_the_groups_queue() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("asyncapi.json");
    service().write_to(&file).unwrap();
    assert_eq!(
        std::fs::read_to_string(file).unwrap(),
        service().to_json().unwrap()
    );

    let document = document();
    let (topic, queue) = (
        &document["channels"]["stock.reserved"],
        &document["channels"]["queue-inventory"],
    );
    assert_eq!(topic["address"], "stock.reserved");
    assert_eq!(topic["bindings"]["amqp"]["is"], "routingKey");
    assert_eq!(topic["bindings"]["amqp"]["exchange"]["name"], "shop");
    assert_eq!(queue["bindings"]["amqp"]["queue"]["name"], "inventory");
    // The group reads the order's event with a type of its own, and the stock's with the sender's.
    let messages: Vec<_> = queue["messages"].as_object().unwrap().keys().collect();
    assert_eq!(
        messages,
        ["order.changed.v1-for-inventory", "stock.reserved.v1"]
    );
}

fn validator_at(pointer: &str) -> jsonschema::Validator {
    let schema = json!({ "allOf": [{ "$ref": pointer }], "components": document()["components"] });
    jsonschema::draft7::new(&schema).unwrap()
}

#[test]
fn generated_values_validate_against_the_payload_schemas_as_draft_7() {
    let validator = validator_at("#/components/messages/order.changed.v1/payload");
    for payload in payloads_of::<Everything>() {
        let mut payload: Value = serde_json::from_str(&payload).unwrap();
        validator.validate(&payload).unwrap();
        let mut wrong = payload.clone();
        wrong["tree"]["children"] = json!([{ "name": 7, "children": [] }]);
        payload["lines"] = json!([[1, "swapped"]]);
        assert!(!validator.is_valid(&wrong) && !validator.is_valid(&payload));
    }
}

#[test]
fn the_headers_are_those_of_a_message() {
    let listed = &document()["components"]["messages"]["order.changed.v2"]["headers"]["properties"];
    let attributes = listed.as_object().unwrap().iter().map(|(name, schema)| {
        let value = match (schema["const"].as_str(), schema["format"].as_str()) {
            (Some(only), _) => only,
            (_, Some("uuid")) => "0193a5f2-7c00-7000-8000-000000000000",
            (_, Some("date-time")) => "2025-01-01T00:00:00.000000Z",
            _ => "7",
        };
        (
            name.strip_prefix("cloudEvents_").unwrap().to_owned(),
            value.to_owned(),
        )
    });
    let envelope = outbox_core::__private::runtime::message::Envelope {
        attributes: attributes.collect(),
        ..Default::default()
    };
    let sent_again =
        outbox_core::__private::runtime::message::Envelope::from(&envelope.read().unwrap());
    assert_eq!(sent_again.attributes, envelope.attributes);
    assert_eq!(envelope.attributes.len(), 13);
}

#[test]
fn a_document_with_nothing_in_it_is_refused() {
    let empty = || AsyncApi::new("inventory", "1");
    for (api, expected) in [
        (empty(), "with no events"),
        (empty().sends(Catalog::new()), "holds no event"),
        (
            empty().handles("inventory", handlers_in!(stock, idle)),
            "`handlers_in!(idle)`",
        ),
        (empty().handles("", events_in!(stock)), "the group name"),
        (service().broker("local:"), "the broker URL"),
    ] {
        let error = api.to_json().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
