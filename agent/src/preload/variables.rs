//! The values of the variables that preload the library, given what they held before.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use warpmeter_proto::env;

use super::library::FILE_NAME;

/// Without this, a program built with AddressSanitizer refuses to start under any preloaded library. The library makes
/// it a default too, but a program may have defaults of its own.
const ASAN_OPTION: &str = "verify_asan_link_order=0";

pub type Variables = Vec<(&'static str, OsString)>;

/// `inherited` gives a variable's present value.
pub fn preloading(library: &Path, inherited: impl Fn(&str) -> Option<OsString>) -> Variables {
    let before = |name| inherited(name).unwrap_or_default();
    vec![
        ("LD_PRELOAD", ld_preload(library, &before("LD_PRELOAD"))),
        ("ASAN_OPTIONS", asan_options(&before("ASAN_OPTIONS"))),
    ]
}

/// Whether the library is inert in the programs that this one starts.
pub fn is_disabled() -> bool {
    env::is_on(env::DISABLE)
}

/// Ours first, then the others. Two copies of ours would count each launch twice.
fn ld_preload(library: &Path, before: &OsStr) -> OsString {
    let entries = before.as_bytes().split(|byte| b": ".contains(byte)).map(|entry| Path::new(OsStr::from_bytes(entry)));
    let others = entries.filter(|entry| entry.file_name().is_some_and(|name| name != FILE_NAME) && *entry != library);
    let all: Vec<_> = [library].into_iter().chain(others).map(|entry| entry.as_os_str().as_bytes()).collect();
    OsString::from_vec(all.join(&b':'))
}

/// Ours last, since the last mention of an option wins.
fn asan_options(before: &OsStr) -> OsString {
    let others = before.as_bytes().split(|byte| *byte == b':');
    let others = others.filter(|option| !option.is_empty() && *option != ASAN_OPTION.as_bytes());
    OsString::from_vec(others.chain([ASAN_OPTION.as_bytes()]).collect::<Vec<_>>().join(&b':'))
}
