//! Programs that look at what is loaded as they start.

use super::rig::*;
use crate::support::*;

#[test]
fn a_sanitized_program_with_options_of_its_own() {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let program = host("sanitized launch_times 3").with("ASAN_OPTIONS", "detect_leaks=0");
    assert_eq!(stdout_of(&mut program.preloaded(&sandbox)), "sum 1536\n");
    sandbox.snapshot_like(serde_json::json!({"processes": [{"launches": 3}]}));
}

#[test]
fn weak_references_are_null_without_a_driver() {
    for program in ["weak", "weak-fixed"] {
        for disabled in ["0", "1"] {
            let outcome = host(program).with("WARPMETER_DISABLE", disabled).unharmed(SAMPLING);
            assert_eq!(outcome.stdout.lines().next(), Some("0 0 0 0"));
        }
    }
}

#[test]
fn weak_references_stay_bound_with_one() {
    assert_eq!(host("weak-linked").unharmed(SAMPLING).stdout.lines().next(), Some("1 1 1 1"));
}
