//! The JSON report.

use std::fmt::Write;

use serde::Serialize;

use super::names;

/// A snapshot, a report, or any other plain data.
pub fn render(document: &impl Serialize) -> String {
    let plain = serde_json::to_string_pretty(document).expect("it is plain data");
    // JSON lets some characters through that a terminal would obey. They occur only in strings.
    let mut safe = String::with_capacity(plain.len() + 1);
    for c in plain.chars() {
        if c != '\n' && names::is_control_code(c) {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe + "\n"
}
