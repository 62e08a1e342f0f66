//! The tables of docs/metrics.md come from the catalogue, and Python's fields for counters from their definitions.

use std::collections::HashSet;

use warpmeter::model::catalogue;
use warpmeter::model::metric::Kind;
use warpmeter::sinks::prometheus;
use warpmeter_proto::Counter;

use crate::support::*;

const PAGE: &str = "docs/metrics.md";
const MARK: &str =
    "<!-- The rest is generated from agent/src/model/catalogue/: WARPMETER_TEST_UPDATE=1 tests/run -->\n";

#[test]
fn the_reference_page_is_up_to_date() {
    let stored = std::fs::read_to_string(repository().join(PAGE)).unwrap();
    let mut page = stored.split_once(MARK).unwrap().0.to_owned() + MARK;
    for (heading, metrics) in catalogue::sections() {
        let group = metrics[0].group;
        assert!(metrics.iter().all(|metric| metric.group == group), "{heading}");
        page += &format!("\n## {heading}\n\nGroup `{}`.\n", group.name());
        page += "\n| OTLP | Prometheus | Kind | Unit | Meaning |\n|---|---|---|---|---|\n";
        for metric in metrics {
            let kind = match metric.kind {
                Kind::Gauge => "gauge",
                Kind::Counter => "counter",
                Kind::UpDownCounter => "up-down counter",
            };
            let (name, other_name) = (metric.name, prometheus::name(metric));
            page += &format!("| `{name}` | `{other_name}` | {kind} | {} | {} |\n", metric.unit, metric.help);
        }
    }
    assert_stored(PAGE, &page);
}

#[test]
fn no_two_metrics_share_a_name() {
    let all: Vec<_> = catalogue::sections().into_iter().flat_map(|(_, metrics)| metrics).collect();
    assert_eq!(all.iter().map(|metric| metric.name).collect::<HashSet<_>>().len(), all.len());
    assert_eq!(all.iter().map(|metric| prometheus::name(metric)).collect::<HashSet<_>>().len(), all.len());
}

#[test]
fn pythons_counters_are_up_to_date() {
    const TYPES: &str = "python-ext/warpmeter/_types.py";
    const START: &str = "    # Generated from proto/src/counters.rs: WARPMETER_TEST_UPDATE=1 tests/run\n";
    const END: &str = "    # End of the generated fields.\n";
    let stored = std::fs::read_to_string(repository().join(TYPES)).unwrap();
    let (before, after) = (stored.split_once(START).unwrap().0, stored.split_once(END).unwrap().1);
    let mut fields = String::new();
    for counter in Counter::ALL {
        fields += &format!("    {}: int | None\n", counter.info().name);
        if counter == Counter::PRIMARY {
            fields += &format!("    {}_error: float | None\n", counter.info().name);
        }
    }
    assert_stored(TYPES, &[before, START, &fields, END, after].concat());
}
