//! A folder of schemas, one file per event and version.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use serde_json::Value;

use super::ContractError;
use crate::EventInfo;

/// What a schema's file name says.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SchemaId {
    pub topic: String,
    pub version: u32,
}

impl SchemaId {
    pub fn of(event: &EventInfo) -> Self {
        Self {
            topic: event.topic(),
            version: event.version(),
        }
    }

    /// Takes only the spelling that `Display` gives, so that no two files have one id.
    pub fn of_file(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let (topic, version) = name.strip_suffix(".json")?.rsplit_once(".v")?;
        let id = Self {
            topic: topic.to_owned(),
            version: version.parse().ok()?,
        };
        (!topic.is_empty() && id.version > 0 && id.to_string() == name).then_some(id)
    }
}

/// The file name.
impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.v{}.json", self.topic, self.version)
    }
}

/// Everything in the folder, in order.
pub(super) fn entries(dir: &Path) -> Result<Vec<PathBuf>, ContractError> {
    let mut paths: Vec<_> = fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(ContractError::io("read the folder", dir))?;
    paths.sort();
    Ok(paths)
}

/// Leaves a file that is already right untouched, so that nothing that watches it runs again.
pub(super) fn write(dir: &Path, id: &SchemaId, schema: &Value) -> Result<(), ContractError> {
    fs::create_dir_all(dir).map_err(ContractError::io("create the folder", dir))?;
    let path = dir.join(id.to_string());
    let text = format!("{schema:#}\n");
    if fs::read(&path).is_ok_and(|present| present == text.as_bytes()) {
        return Ok(());
    }
    fs::write(&path, text).map_err(ContractError::io("write", &path))
}
