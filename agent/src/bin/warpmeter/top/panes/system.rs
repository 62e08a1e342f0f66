//! The host's memory, pressure, network and power.

use warpmeter::format::numbers::{metric, whole_percent};
use warpmeter::model::ratios::share;
use warpmeter::model::snapshot::{Interface, Level, Machine, PowerRails, Pressure, RdmaPort, Traffic};

use super::{Content, amount, figure, labelled, rate};
use crate::top::line::{Ink, Line, flow};
use crate::top::model::Model;

const LABEL: usize = 4;
/// The cells right of a bar.
const FIGURES: usize = 18;

pub fn content(model: &Model, width: usize) -> Content {
    let host = &model.snapshot.host;
    let row = |label: &str, items: Vec<Line>| {
        let mut lines = flow(items, width - LABEL, 0).into_iter();
        let first = lines.next().map(|line| Line::of(label, Ink::Bold).left(LABEL).then(&line));
        first.into_iter().chain(lines.map(|line| Line::default().gap(LABEL).then(&line))).collect::<Vec<_>>()
    };
    let mut lines = memory(host, width);
    let pressures = [("memory", host.memory_pressure), ("IO", host.io_pressure)];
    lines.extend(row("PSI", pressures.into_iter().filter_map(|(name, it)| Some(pressure(name, it?))).collect()));
    if let Some(traffic) = host.network {
        let part = |rate: Option<f64>| share(rate?, model.network_scale);
        let parts = [
            (part(traffic.receive_bytes_per_second), Ink::Good),
            (part(traffic.transmit_bytes_per_second), Ink::Cache),
        ];
        let bar = Line::of("NET ", Ink::Bold).bar(width - LABEL - FIGURES - 1, &parts);
        lines.push(bar.then(&rates(Some(traffic)).right(FIGURES + 1)));
    }
    lines.extend(host.power_rails.iter().flat_map(|rails| row("PWR", power(rails))));
    lines.extend(host.rdma_ports.iter().flat_map(|port| row("IB", rdma(port))));
    lines.extend(host.interfaces.iter().flat_map(|it| row("NIC", interface(it))));
    let note =
        host.kernel.as_ref().map_or(Line::default(), |kernel| labelled("Linux", &Line::of(kernel, Ink::Plain).cut(24)));
    Content { note, ..Content::new("System", lines) }
}

fn memory(host: &Machine, width: usize) -> Vec<Line> {
    let line = |label: &str, parts: &[(Option<f64>, Ink)], used: Option<f64>, total: Option<f64>| {
        let percent = figure(parts[0].0, whole_percent, parts[0].1).right(5);
        Line::of(label, Ink::Bold)
            .bar(width - LABEL - FIGURES - 1, parts)
            .then(&percent)
            .then(&amount(used, total).right(FIGURES - 4))
    };
    let Some(memory) = host.memory else { return vec![line("MEM ", &[(None, Ink::Dim)], None, None)] };
    let [used, cache, total] =
        [memory.used_bytes(), memory.reclaimable_bytes(), memory.total_bytes].map(|it| it as f64);
    let parts =
        [(share(used, total), Ink::Good.until(share(used, total), [0.85, 0.95])), (share(cache, total), Ink::Cache)];
    let mut lines = vec![line("MEM ", &parts, Some(used), Some(total))];
    let (used, total) = (memory.swap_used_bytes as f64, memory.swap_total_bytes as f64);
    if let swapped @ Some(_) = share(used, total) {
        lines.push(line("SWP ", &[(swapped, Ink::Memory.until(swapped, [0.4, 0.8]))], Some(used), Some(total)));
    }
    lines
}

pub fn level_ink(level: Level) -> Ink {
    [Ink::Good, Ink::Warn, Ink::Bad, Ink::Bad][level as usize]
}

fn pressure(name: &str, pressure: Pressure) -> Line {
    let stalls = format!(" {:.2}/{:.2}%", pressure.some_percent, pressure.full_percent);
    labelled(name, &Line::of(pressure.level.name(), level_ink(pressure.level))).text(&stalls, Ink::Plain)
}

fn rates(traffic: Option<Traffic>) -> Line {
    let Traffic { receive_bytes_per_second, transmit_bytes_per_second, .. } = traffic.unwrap_or_default();
    let down = Line::of("↓", Ink::Good).then(&figure(receive_bytes_per_second, rate, Ink::Plain));
    down.text(" ↑", Ink::Cache).then(&figure(transmit_bytes_per_second, rate, Ink::Plain))
}

fn faults(name: &str, count: u64) -> Option<Line> {
    (count > 0).then(|| Line::of(&format!("{} {name}", metric(count as f64)), Ink::Bad))
}

fn interface(interface: &Interface) -> Vec<Line> {
    let name = Line::of(&interface.name, Ink::Plain);
    if interface.up == Some(false) {
        return vec![name, Line::of("down", Ink::Dim)];
    }
    let speed = interface.bits_per_second.map(|bits| Line::of(&format!("{}Gb/s", bits / 1e9), Ink::Dim));
    let errors = faults("errors", interface.receive_errors.saturating_add(interface.transmit_errors));
    let items =
        [Some(name), speed, Some(rates(Some(interface.traffic))), errors, faults("drops", interface.receive_drops)];
    items.into_iter().flatten().collect()
}

fn rdma(port: &RdmaPort) -> Vec<Line> {
    let name = Line::of(&format!("{}:{}", port.device, port.port), Ink::Plain);
    let state =
        port.state.as_deref().map(|state| Line::of(state, if state == "ACTIVE" { Ink::Good } else { Ink::Warn }));
    let speed = port.rate.as_deref().and_then(|rate| rate.split_once(" Gb/sec"));
    let speed = speed.map(|(gigabits, _)| Line::of(&format!("{gigabits}Gb/s"), Ink::Dim));
    let items = [Some(name), state, speed, Some(rates(port.traffic)), faults("errors", port.errors.unwrap_or(0))];
    items.into_iter().flatten().collect()
}

fn power(rails: &PowerRails) -> Vec<Line> {
    let watts = |value: Option<f64>, ink| figure(value, |watts| format!("{watts:.0}W"), ink);
    let over = rails.system_watts.zip(rails.system_limit_watts).is_some_and(|(now, limit)| now > limit);
    let limit = rails.system_limit_watts.map_or(String::new(), |limit| format!("/{limit:.0}W"));
    let system = watts(rails.system_watts, if over { Ink::Bad } else { Ink::Plain }).text(&limit, Ink::Dim);
    let rise = rails.junction_rise_celsius;
    let items = [
        (rails.prochot == Some(true)).then(|| Line::of("PROCHOT", Ink::Bad)),
        rails
            .gpu_watts
            .map(|it| labelled("GPU", &watts(it.now, Ink::Plain)).text(&format!(" ↑{:.0}", it.peak), Ink::Dim)),
        Some(labelled("DC", &watts(rails.input_watts, Ink::Plain))),
        Some(labelled("system", &system)),
        rails.limit_level.filter(|level| *level > 0).map(|level| Line::of(&format!("PL{level}"), Ink::Warn)),
        rise.map(|it| labelled("Tj", &Line::of(&format!("{it:+.1}°C"), Ink::Plain.until(rise, [8.0, 15.0])))),
    ];
    items.into_iter().flatten().collect()
}
