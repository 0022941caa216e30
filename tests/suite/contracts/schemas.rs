//! Finding events, and the files that are written for them.

use std::process::Command;
use std::{env, fs};

use outbox_core::contract::{Catalog, ContractError};
use outbox_core::{DomainEvent, events_in};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::tempdir;

use super::types::{Base, Everything, OptionalNote};
use super::{FILE, catalog_of, file_names, rerun, schema_of, written};

mod orders {
    use super::*;

    /// A customer placed an order.
    #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
    #[serde(rename_all = "camelCase")]
    pub struct OrderCreated {
        /// With tax.
        total_cents: i64,
        note: Option<String>,
    }

    pub mod items {
        use super::*;

        #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
        #[event(aggregate = "Order", version = 2)]
        pub struct ItemAdded {}
    }
}

mod orders_again {
    use super::*;

    #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
    #[event(topic = "order.created")]
    pub struct OrderPlaced {}

    pub mod elsewhere {
        use super::*;

        #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
        #[event(topic = "order.begun")]
        pub struct OrderCreated {}
    }
}

mod nothing {}

#[test]
fn each_event_under_the_paths_gets_one_file() {
    let dir = tempdir().unwrap();
    let folder = dir.path().join("not/yet/there");
    events_in!(orders, orders::items).write_to(&folder).unwrap();
    assert_eq!(
        file_names(&folder),
        ["order.created.v1.json", "order.item_added.v2.json"]
    );
    let expected = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "description": "A customer placed an order.",
        "properties": {
            "note": { "type": ["string", "null"] },
            "totalCents": { "description": "With tax.", "format": "int64", "type": "integer" },
        },
        "required": ["totalCents"],
        "title": "OrderCreated",
        "type": "object",
        "x-always-written": ["note"],
        "x-event": { "aggregate": "Order", "type": "OrderCreated" },
    });
    assert_eq!(
        fs::read_to_string(folder.join("order.created.v1.json")).unwrap(),
        format!("{expected:#}\n")
    );
}

#[test]
fn the_bytes_are_the_same_even_with_a_random_default() {
    let bytes = || fs::read(written(&catalog_of::<Everything>()).path().join(FILE)).unwrap();
    assert_eq!(bytes(), bytes());
    let schema = &schema_of::<Everything>()["$defs"]["Everything"];
    assert_eq!(
        schema["properties"]["default"],
        json!({ "type": "boolean" }),
        "{schema}"
    );
    assert_eq!(schema["properties"]["totalPrice"]["type"], "string");
}

#[test]
fn no_events_or_two_with_one_identity_is_an_error_and_writes_nothing() {
    #[derive(Serialize, Deserialize, JsonSchema)]
    struct Escaping {}
    impl DomainEvent for Escaping {
        const AGGREGATE_TYPE: &'static str = "Order";
        const EVENT_TYPE: &'static str = "OrderMoved";
        const TOPIC: Option<&'static str> = Some("order.a/b");
    }

    let dir = tempdir().unwrap();
    let refusal = |catalog: Catalog| catalog.write_to(&dir).unwrap_err().to_string();
    let same_topic = events_in!(orders).with::<orders_again::OrderPlaced>();
    for (text, expected) in [
        (
            refusal(events_in!(orders, nothing)),
            "`events_in!(nothing)` holds no event",
        ),
        (refusal(Catalog::new()), "holds no event"),
        (
            refusal(same_topic),
            "OrderPlaced` are both order.created version 1",
        ),
        (
            refusal(events_in!(orders, orders_again::elsewhere)),
            "orders` are both OrderCreated version 1",
        ),
        (
            refusal(catalog_of::<Base>().and(catalog_of::<OptionalNote>())),
            "OptionalNote>` are both",
        ),
        (
            refusal(Catalog::new().with::<Escaping>()),
            "cannot hold '/'",
        ),
    ] {
        assert!(text.contains(expected), "{text}");
    }
    assert_eq!(file_names(&dir), [""; 0]);
}

#[test]
fn a_folder_that_cannot_be_made_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = events_in!(orders).write_to(&file).unwrap_err();
    assert!(
        matches!(&error, ContractError::Io { path, .. } if path == file.path()),
        "{error}"
    );
}

#[test]
fn a_deleted_events_schema_is_removed_from_out_dir_and_from_nowhere_else() {
    if let Some(dir) = env::var_os("WRITE_SCHEMAS_TO") {
        events_in!(orders).write_to(&dir).unwrap();
        return events_in!(orders::items).write_to(&dir).unwrap();
    }
    let this =
        "contracts::schemas::a_deleted_events_schema_is_removed_from_out_dir_and_from_nowhere_else";
    let [out_dir, own] = [(); 2].map(|()| tempdir().unwrap());
    for dir in [&out_dir, &own] {
        fs::write(dir.path().join("order.forgotten.v1.json"), "{}").unwrap();
        fs::write(dir.path().join("generated.json"), "{}").unwrap();
        let variables = [
            ("OUT_DIR", out_dir.path().as_os_str()),
            ("WRITE_SCHEMAS_TO", dir.path().as_os_str()),
        ];
        let (passed, output) = rerun(this, &variables);
        assert!(passed, "{output}");
    }
    assert_eq!(
        file_names(&out_dir),
        [
            "generated.json",
            "order.created.v1.json",
            "order.item_added.v2.json"
        ]
    );
    assert_eq!(file_names(&own).len(), 4);
}

#[test]
fn a_crate_of_events_depends_on_neither_sea_orm_nor_tokio() {
    let heavy_dependencies = |features: &[&str]| {
        let tree = Command::new(env!("CARGO"))
            .args([
                "tree",
                "--locked",
                "--offline",
                "--package",
                "outbox-core",
                "--no-default-features",
            ])
            .args(["--edges", "normal,build", "--prefix", "none"])
            .args(features)
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .output()
            .unwrap();
        assert!(
            tree.status.success(),
            "{}",
            String::from_utf8_lossy(&tree.stderr)
        );
        let tree = String::from_utf8(tree.stdout).unwrap();
        let is_listed = |name: &&str| tree.lines().any(|line| line.starts_with(name));
        Vec::from_iter(["sea-orm", "sqlx", "tokio"].into_iter().filter(is_listed))
    };
    assert_eq!(heavy_dependencies(&[]), [""; 0]);
    assert_eq!(
        heavy_dependencies(&["--features", "sqlite"]),
        ["sea-orm", "sqlx", "tokio"]
    );
}
