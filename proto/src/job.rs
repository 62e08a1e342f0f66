//! What a process's launcher has told it of its job. The process reports it itself, so it cannot be trusted.

use std::fmt;

use crate::text::{percent_decode, percent_encode};

/// The longest value, in bytes. Three of them, all escapes, fit in a line of the handshake.
const MAX_VALUE: usize = 253;
/// Variables that give a process's rank, the most specific launcher's first.
const RANKS: [&str; 4] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];

/// Slurm's id, account and partition of a job, and a process's rank in a distributed one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Job {
    pub id: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub rank: Option<u32>,
}

impl Job {
    /// Reads an environment, through a function that gives a variable's value.
    pub fn from_variables<V: AsRef<[u8]>>(variable: impl Fn(&str) -> Option<V>) -> Self {
        let value = |name| bounded(variable(name)?.as_ref());
        Self {
            id: value("SLURM_JOB_ID"),
            account: value("SLURM_JOB_ACCOUNT"),
            partition: value("SLURM_JOB_PARTITION"),
            rank: RANKS.into_iter().find_map(|name| value(name)?.parse().ok()),
        }
    }

    /// Reads the words that [`Display`](fmt::Display) writes, and passes over any others.
    pub(crate) fn from_words(line: &str) -> Self {
        let value = |key| {
            let escaped = line.split_whitespace().find_map(|word| word.strip_prefix(key))?;
            bounded(&percent_decode(escaped)?)
        };
        Self {
            id: value("job="),
            account: value("account="),
            partition: value("partition="),
            rank: value("rank=").and_then(|rank| rank.parse().ok()),
        }
    }
}

/// A `KEY=VALUE` word for each known value, each after a space. No value can pass for another word.
impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (key, value) in [("job", &self.id), ("account", &self.account), ("partition", &self.partition)] {
            let Some(value) = value else { continue };
            write!(f, " {key}={}", percent_encode(value.bytes().take(MAX_VALUE), u8::is_ascii_alphanumeric))?;
        }
        self.rank.map_or(Ok(()), |rank| write!(f, " rank={rank}"))
    }
}

/// `None` for no text.
fn bounded(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let end = (1..=text.len().min(MAX_VALUE)).rfind(|end| text.is_char_boundary(*end))?;
    Some(text[..end].to_owned())
}
