//! The files of certificates and keys that a broker's URL names.

use crate::BrokerError;

/// The text of a file that must have an unencrypted block with this label.
pub(super) fn read(parameter: &str, path: &str, label: &str) -> Result<String, BrokerError> {
    let refuse = |why: String| BrokerError::refusal(format!("{parameter} {path:?} {why}"));
    let bytes = std::fs::read(path).map_err(|e| refuse(format!("cannot be read: {e}")))?;
    let text = String::from_utf8_lossy(&bytes);
    if !text.contains(&format!("{label}-----")) || text.contains("ENCRYPTED") {
        return Err(refuse(format!("holds no unencrypted {label} in PEM form")));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
