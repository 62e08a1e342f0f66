//! Demangling and shortening.

use std::fs;
use std::time::Duration;

use warpmeter::format::names::{MAX_NAME, readable, short};

use crate::support::*;

#[test]
fn symbols_become_readable_and_then_short() {
    let cases = [
        ("triton_poi_fused_add_0", "triton_poi_fused_add_0", "triton_poi_fused_add_0"),
        ("_Z5saxpyifPfS_", "saxpy", "saxpy"),
        ("_ZN3app12_GLOBAL__N_14fillIiEEvPT_", "app::(anonymous namespace)::fill<int>", "fill<int>"),
        (
            "_ZN3app4eachILi4ENS_3AddIfEESt5arrayIPcLm3EEEEvT0_T1_",
            "app::each<4, app::Add<float>, std::array<char*, 3> >",
            "each<4, Add<float>, array<char*, 3>>",
        ),
        (
            "_ZN3app4eachILi2EZNS_4reluERNS_4IterEEUlfE_EEvT0_",
            "app::each<2, app::relu(app::Iter&)::{lambda(float)#1}>",
            "each<2, relu>",
        ),
        (
            "_ZN3app4eachIZZNS_4geluEiENKUlvE_clEvEUlfE_EEvT_",
            "app::each<app::gelu(int)::{lambda()#1}::operator()() const::{lambda(float)#1}>",
            "each<gelu>",
        ),
        ("_ZN3app6brokenI!!!", "app::broken<...>", "broken<...>"),
        ("_Z99short", "_Z99short", "_Z99short"),
    ];
    for (symbol, name, shortened) in cases {
        assert_eq!((readable(symbol).as_str(), short(name, 72).as_str()), (name, shortened));
    }
    assert_eq!(short("größenwahnsinnig", 8), "größe...");
}

/// These go through the binary, because one of them makes its process's demangler rest.
#[test]
fn hostile_symbols_are_bounded() {
    // Each argument is a pair of the one before.
    let pairs: String = "123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars().map(|n| format!("S0_IS{n}_S{n}_E")).collect();
    let symbols = [
        format!("_Z1fI1pIiiE{pairs}Evv"),
        format!("_Z1fI{}iEvv", "P".repeat(16_000)),
        format!("_Z1f{}", "I1a".repeat(5000)),
        // The parser backtracks in exponential time on this one.
        format!("_Z1fI{}", "LA".repeat(40)),
        "_ZN3app5afterIfEEvv".to_owned(),
        "x".repeat(16_000),
    ];
    let sandbox = Sandbox::new();
    let steps: String = symbols.iter().map(|symbol| format!(" kernel={symbol} shape=1 launch=1")).collect();
    let stderr = stderr_of(&mut sandbox.run_job("", &format!("device=1{steps} offer")));
    assert!(stderr.lines().all(|line| line.len() < 300), "{stderr}");
    let report = sandbox.report();
    let kernels = report["processes"][0]["kernels"].as_array().unwrap();
    let lengths: Vec<_> = kernels.iter().map(|kernel| kernel["name"].as_str().unwrap().len()).collect();
    assert!(lengths.len() == symbols.len() && lengths.iter().all(|length| *length <= MAX_NAME), "{lengths:?}");
    assert_eq!(lengths[0], MAX_NAME);
    assert_eq!(kernels[4]["name"], "app::after<...>");
}

#[test]
fn the_demangler_is_stopped_and_later_starts_again() {
    let sandbox = Sandbox::new();
    let agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let name_of = |symbol: &str| {
        succeed(&mut sandbox.job(&format!("device=1 kernel={symbol} shape=1 launch=1 {}", crate::daemon::OFFER)));
        sandbox.snapshot()["processes"].as_array().unwrap().last().unwrap()["kernels"][0]["name"].clone()
    };
    let children = || {
        let threads = fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap();
        String::from_iter(threads.flat_map(|thread| fs::read_to_string(thread.unwrap().path().join("children"))))
    };
    assert_eq!(name_of("_Z1fIiEvv"), "f<int>");
    let files = fs::read_dir(format!("/proc/{}/fd", children().trim())).unwrap();
    assert_eq!(files.count(), 1, "the child should hold its socket alone");

    assert_eq!(name_of(&format!("_Z1fI{}", "LA".repeat(40))), "f<...>");
    assert_eq!(children(), "");
    eventually("names are whole again", || {
        std::thread::sleep(Duration::from_millis(500));
        (name_of("_Z1fIiEvv") == "f<int>").then_some(())
    });
}
