//! The environment variables that the library reads.

/// If it [`is_on`], the library is inert.
pub const DISABLE: &str = "WARPMETER_DISABLE";
/// `counts` or `timing`: every launch runs that twin.
pub const EXACT: &str = "WARPMETER_EXACT";
/// The percentage of the program's time that sampling may take.
pub const BUDGET: &str = "WARPMETER_BUDGET";
/// `1` or `true` asks for windows of hardware counters.
pub const HARDWARE_COUNTERS: &str = "WARPMETER_HARDWARE_COUNTERS";
/// `0` or `false`: no call stacks are taken.
pub const STACKS: &str = "WARPMETER_STACKS";
/// The path of libcupti, where the program has not loaded it and the loader would not find it.
pub const CUPTI: &str = "WARPMETER_CUPTI";
/// The name of the process's job, in place of the one that its scheduler or launcher gives.
pub const JOB: &str = "WARPMETER_JOB";
/// The job's own labels, as `team=vision,version=1.4`.
pub const LABELS: &str = "WARPMETER_LABELS";

/// The host agent's socket, when it is not [`DEFAULT_SOCKET`].
pub const SOCKET: &str = "WARPMETER_SOCKET";
/// Where the host's agent listens.
pub const DEFAULT_SOCKET: &str = "/run/warpmeter/agent.sock";
/// The socket of an aggregator that one of the user's own commands embeds.
pub const USER_SOCKET: &str = "WARPMETER_USER_SOCKET";
/// The socket of the `warpmeter run` that started this program.
pub const RUN_SOCKET: &str = "WARPMETER_RUN_SOCKET";
/// `1` when that `run` exports the program's metrics, so that no other aggregator does.
pub const RUN_EXPORTS: &str = "WARPMETER_RUN_EXPORTS";
/// The self-test's verdicts, which `run` gives its program so that the first launches have them.
pub const VERDICTS: &str = "WARPMETER_VERDICTS";
/// For tests: `--exact` then runs partial twins, which probe this share of the blocks.
pub const PARTIAL: &str = "WARPMETER_TEST_PARTIAL";
/// For tests: `--exact` then runs combined twins, which probe a warp for so many nanoseconds.
pub const COMBINED: &str = "WARPMETER_TEST_COMBINED";

/// Reads true or false, in any of the words that the command's flags take.
pub fn parse_switch(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "y" | "yes" | "t" | "true" | "on" => Ok(true),
        "0" | "n" | "no" | "f" | "false" | "off" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

/// Whether a variable holds anything but nothing or a word for false, such as `0` or `off`.
pub fn is_on(variable: &str) -> bool {
    let value = std::env::var_os(variable).unwrap_or_default();
    !value.is_empty() && parse_switch(&value.to_string_lossy()) != Ok(false)
}
