//! Schemas, the compatibility check and AsyncAPI. `docs/contracts.md` is the reference that these hold to.

mod asyncapi;
mod changes;
mod files;
mod program;
mod properties;
mod reading;
mod recording;
mod samples;
mod schemas;
mod snapshot;
mod types;

use std::fs;

use outbox_core::DomainEvent;
use outbox_core::contract::{Catalog, Report, check};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::{TempDir, tempdir};

const FILE: &str = "order.changed.v1.json";

trait Payload: Serialize + DeserializeOwned + JsonSchema + Send + 'static {}

impl<T: Serialize + DeserializeOwned + JsonSchema + Send + 'static> Payload for T {}

/// Makes any type a version of one event, so that any two can stand for a change.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
struct Changed<T, const VERSION: u32 = 1>(T);

impl<T: Payload, const VERSION: u32> DomainEvent for Changed<T, VERSION> {
    const AGGREGATE_TYPE: &'static str = "Order";
    const EVENT_TYPE: &'static str = "OrderChanged";
    const VERSION: u32 = VERSION;
}

fn catalog_of<T: Payload>() -> Catalog {
    Catalog::new().with::<Changed<T>>()
}

fn written(catalog: &Catalog) -> TempDir {
    let dir = tempdir().unwrap();
    catalog.write_to(&dir).unwrap();
    dir
}

fn schema_in(dir: &TempDir) -> Value {
    serde_json::from_slice(&fs::read(dir.path().join(FILE)).unwrap()).unwrap()
}

fn schema_of<T: Payload>() -> Value {
    schema_in(&written(&catalog_of::<T>()))
}

fn folder_with(name: &str, content: impl AsRef<[u8]>) -> TempDir {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join(name), content).unwrap();
    dir
}

fn check_schemas(old: &Value, new: &Value) -> Report {
    let [old, new] = [old, new].map(|schema| folder_with(FILE, schema.to_string()));
    check(old, new).unwrap()
}

/// Each finding as `path Change whom`.
fn summary(report: &Report) -> Vec<String> {
    let findings = report.findings().iter().map(|finding| {
        let whom = match (
            finding.breaks_old_consumers(),
            finding.breaks_stored_events(),
        ) {
            (true, true) => "both",
            (true, false) => "consumers",
            (false, true) => "stored",
            (false, false) => "nobody",
        };
        format!("{} {:?} {whom}", finding.path(), finding.change())
    });
    findings.collect()
}

fn file_names(dir: impl AsRef<std::path::Path>) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// Runs one test of this binary in a child, since a test cannot safely change its own environment.
fn rerun(test: &str, variables: &[(&str, &std::ffi::OsStr)]) -> (bool, String) {
    let child = std::process::Command::new(std::env::current_exe().unwrap())
        .args([test, "--exact"])
        .env_remove("OUTBOX_UPDATE_SCHEMAS")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let output = String::from_utf8_lossy(&child.stdout).into_owned();
    assert!(output.contains("running 1 test"), "{output}");
    (child.status.success(), output)
}
