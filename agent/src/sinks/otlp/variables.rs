//! OpenTelemetry's standard variables.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use percent_encoding::percent_decode_str;

use crate::format::units;

/// One that is set. An empty one counts as unset.
pub struct Variable {
    name: String,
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

impl Variable {
    pub fn choice<T: ValueEnum>(self) -> Result<T> {
        units::parse_choice(&self.value).map_err(|why| anyhow!("{} is {:?}, and {why}", self.name, self.value))
    }

    pub fn milliseconds(self) -> Result<Duration> {
        let Self { name, value } = self;
        let count = value.parse::<u32>().ok().filter(|count| *count > 0);
        let count = count.with_context(|| format!("{name} is {value:?}, not a positive number of milliseconds"))?;
        Ok(Duration::from_millis(count.into()))
    }

    /// Reads `key=value,key=value`, with percent escapes.
    pub fn pairs(self) -> Result<Vec<(String, String)>> {
        let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
        let pair = |item: &str| {
            let pair = item.split_once('=').filter(|(key, _)| !key.trim().is_empty());
            let (key, value) =
                pair.with_context(|| format!("{} is not a list of key=value, parted by commas", self.name))?;
            Ok((decode(key), decode(value)))
        };
        self.value.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect()
    }
}
