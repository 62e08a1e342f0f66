//! OpenTelemetry's standard variables.
//!
//! A program's own SDK reads the same ones, and may know values that we do not. So, as the specification asks, a value
//! that cannot be used gives a warning and counts as unset.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Mutex;
use std::time::Duration;

use clap::ValueEnum;
use log::warn;
use percent_encoding::percent_decode_str;

use crate::format::units;
use crate::os::lock::lock;

/// One that is set. An empty one counts as unset.
pub struct Variable {
    pub name: String,
    pub value: String,
}

pub fn variable(name: &str) -> Option<Variable> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    if !value.is_empty() { Some(Variable { name: name.to_owned(), value }) } else { None }
}

/// Whether a variable has this value, in any case.
pub fn says(name: &str, value: &str) -> bool {
    variable(name).is_some_and(|variable| variable.value.eq_ignore_ascii_case(value))
}

/// Warns of a setting once, though each signal reads it.
pub fn warn_ignored(setting: &str, why: impl Display) {
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let is_new = lock(&WARNED).insert(setting.to_owned());
    if is_new {
        warn!("{setting} is ignored: {why}");
    }
}

impl Variable {
    /// Gives the warning, and returns `None`.
    pub fn ignore<T>(&self, why: impl Display) -> Option<T> {
        warn_ignored(&self.name, why);
        None
    }

    pub fn choice<T: ValueEnum>(self) -> Option<T> {
        match units::parse_choice(&self.value) {
            Ok(choice) => Some(choice),
            Err(why) => self.ignore(format!("it is {:?}, and {why}", self.value)),
        }
    }

    pub fn milliseconds(self) -> Option<Duration> {
        match self.value.parse::<u32>() {
            Ok(count @ 1..) => Some(Duration::from_millis(count.into())),
            _ => self.ignore(format!("it is {:?}, and not a positive number of milliseconds", self.value)),
        }
    }

    /// Reads `key=value,key=value`, with percent escapes. The warning does not show the text, which may be secret.
    pub fn pairs(&self) -> Option<Vec<(String, String)>> {
        let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
        let pair = |item: &str| {
            let (key, value) = item.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
            Some((decode(key), decode(value)))
        };
        let pairs: Option<_> = self.value.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect();
        pairs.or_else(|| self.ignore("it is not a list of key=value, parted by commas"))
    }
}
