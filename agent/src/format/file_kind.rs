//! Tells by a file's first bytes what it is, for the message that refuses it.

pub const RECORDING_SIGNATURE: &[u8] = b"warpmeter recording\n";
pub const CSV_SIGNATURE: &[u8] = b"timestamp,";

const SIGNATURES: [(&[u8], &str); 9] = [
    (RECORDING_SIGNATURE, "a recording, which `warpmeter top --replay` plays"),
    (b"<!DOCTYPE html", "an HTML page"),
    (b"=== warpmeter anomaly log", "an anomaly log"),
    (CSV_SIGNATURE, "a CSV log"),
    (b"# HELP ", "a list of Prometheus metrics"),
    (b"\x1f\x8b", "a gzip file"),
    (b"\x7fELF", "a program or a library"),
    (b"\xff\xfe", "text in UTF-16"),
    (b"\xfe\xff", "text in UTF-16"),
];

/// A noun phrase. `None` if it may be a JSON object, or is blank.
pub fn unless_json_object(start: &[u8]) -> Option<&'static str> {
    if let Some((_, kind)) = SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature)) {
        return Some(kind);
    }
    match String::from_utf8_lossy(start).trim_start_matches('\u{feff}').trim_start().chars().next()? {
        '{' => None,
        _ if start.contains(&0) => Some("binary data"),
        _ => Some("text of another kind"),
    }
}
