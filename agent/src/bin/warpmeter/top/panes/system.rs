//! The host's memory, pressure, network and power.

use warpmeter::format::numbers::{metric, whole_percent};
use warpmeter::model::ratios::share;
use warpmeter::model::snapshot::{Interface, Level, Machine, PowerRails, Pressure, RdmaPort, Traffic};

use super::{Content, amount, figure, labelled, rate};
use crate::top::line::{Colour, Line, flow};
use crate::top::model::Model;

const LABEL: usize = 4;
/// The cells right of a bar.
const VALUES_WIDTH: usize = 18;

pub fn content(model: &Model, width: usize) -> Content {
    let host = &model.snapshot.host;
    let row = |label: &str, items: Vec<Line>| {
        let mut lines = flow(items, width - LABEL, 0).into_iter();
        let first = lines.next().map(|line| Line::of(label, Colour::Bold).left(LABEL).append(&line));
        first.into_iter().chain(lines.map(|line| Line::default().gap(LABEL).append(&line))).collect::<Vec<_>>()
    };
    let mut lines = memory(host, width);
    let pressures = [("memory", host.memory_pressure), ("IO", host.io_pressure)];
    lines.extend(row("PSI", pressures.into_iter().filter_map(|(name, it)| Some(pressure(name, it?))).collect()));
    if let Some(traffic) = host.network {
        let part = |rate: Option<f64>| share(rate?, model.network_scale);
        let parts = [
            (part(traffic.receive_bytes_per_second), Colour::Good),
            (part(traffic.transmit_bytes_per_second), Colour::Cache),
        ];
        let bar = Line::of("NET ", Colour::Bold).bar(width - LABEL - VALUES_WIDTH - 1, &parts);
        lines.push(bar.append(&rates(Some(traffic)).right(VALUES_WIDTH + 1)));
    }
    lines.extend(host.power_rails.iter().flat_map(|rails| row("PWR", power(rails))));
    lines.extend(host.rdma_ports.iter().flat_map(|port| row("IB", rdma(port))));
    lines.extend(host.interfaces.iter().flat_map(|it| row("NIC", interface(it))));
    let note = host
        .kernel
        .as_ref()
        .map_or(Line::default(), |kernel| labelled("Linux", &Line::of(kernel, Colour::Plain).cut(24)));
    Content { note, ..Content::new("System", lines) }
}

fn memory(host: &Machine, width: usize) -> Vec<Line> {
    let line = |label: &str, parts: &[(Option<f64>, Colour)], used: Option<f64>, total: Option<f64>| {
        let percent = figure(parts[0].0, whole_percent, parts[0].1).right(5);
        Line::of(label, Colour::Bold)
            .bar(width - LABEL - VALUES_WIDTH - 1, parts)
            .append(&percent)
            .append(&amount(used, total).right(VALUES_WIDTH - 4))
    };
    let Some(memory) = host.memory else { return vec![line("MEM ", &[(None, Colour::Dim)], None, None)] };
    let [used, cache, total] =
        [memory.used_bytes(), memory.reclaimable_bytes(), memory.total_bytes].map(|it| it as f64);
    let parts = [
        (share(used, total), Colour::Good.until(share(used, total), [0.85, 0.95])),
        (share(cache, total), Colour::Cache),
    ];
    let mut lines = vec![line("MEM ", &parts, Some(used), Some(total))];
    let (used, total) = (memory.swap_used_bytes as f64, memory.swap_total_bytes as f64);
    if let swapped @ Some(_) = share(used, total) {
        lines.push(line("SWP ", &[(swapped, Colour::Memory.until(swapped, [0.4, 0.8]))], Some(used), Some(total)));
    }
    lines
}

pub fn level_ink(level: Level) -> Colour {
    [Colour::Good, Colour::Warn, Colour::Bad, Colour::Bad][level as usize]
}

fn pressure(name: &str, pressure: Pressure) -> Line {
    let stalls = format!(" {:.2}/{:.2}%", pressure.some_percent, pressure.full_percent);
    labelled(name, &Line::of(pressure.level.name(), level_ink(pressure.level))).text(&stalls, Colour::Plain)
}

fn rates(traffic: Option<Traffic>) -> Line {
    let Traffic { receive_bytes_per_second, transmit_bytes_per_second, .. } = traffic.unwrap_or_default();
    let down = Line::of("↓", Colour::Good).append(&figure(receive_bytes_per_second, rate, Colour::Plain));
    down.text(" ↑", Colour::Cache).append(&figure(transmit_bytes_per_second, rate, Colour::Plain))
}

fn faults(name: &str, count: u64) -> Option<Line> {
    if count > 0 { Some(Line::of(&format!("{} {name}", metric(count as f64)), Colour::Bad)) } else { None }
}

fn interface(interface: &Interface) -> Vec<Line> {
    let name = Line::of(&interface.name, Colour::Plain);
    if interface.up == Some(false) {
        return vec![name, Line::of("down", Colour::Dim)];
    }
    let speed = interface.bits_per_second.map(|bits| Line::of(&format!("{}Gb/s", bits / 1e9), Colour::Dim));
    let errors = faults("errors", interface.receive_errors.saturating_add(interface.transmit_errors));
    let items =
        [Some(name), speed, Some(rates(Some(interface.traffic))), errors, faults("drops", interface.receive_drops)];
    items.into_iter().flatten().collect()
}

fn rdma(port: &RdmaPort) -> Vec<Line> {
    let name = Line::of(&format!("{}:{}", port.device, port.port), Colour::Plain);
    let state =
        port.state.as_deref().map(|state| Line::of(state, if state == "ACTIVE" { Colour::Good } else { Colour::Warn }));
    let speed = port.rate.as_deref().and_then(|rate| rate.split_once(" Gb/sec"));
    let speed = speed.map(|(gigabits, _)| Line::of(&format!("{gigabits}Gb/s"), Colour::Dim));
    let items = [Some(name), state, speed, Some(rates(port.traffic)), faults("errors", port.errors.unwrap_or(0))];
    items.into_iter().flatten().collect()
}

fn power(rails: &PowerRails) -> Vec<Line> {
    let watts = |value: Option<f64>, colour| figure(value, |watts| format!("{watts:.0}W"), colour);
    let over = rails.system_watts.zip(rails.system_limit_watts).is_some_and(|(now, limit)| now > limit);
    let limit = rails.system_limit_watts.map_or(String::new(), |limit| format!("/{limit:.0}W"));
    let system = watts(rails.system_watts, if over { Colour::Bad } else { Colour::Plain }).text(&limit, Colour::Dim);
    let rise = rails.junction_rise_celsius;
    let items = [
        if rails.prochot == Some(true) { Some(Line::of("PROCHOT", Colour::Bad)) } else { None },
        rails
            .gpu_watts
            .map(|it| labelled("GPU", &watts(it.now, Colour::Plain)).text(&format!(" ↑{:.0}", it.peak), Colour::Dim)),
        Some(labelled("DC", &watts(rails.input_watts, Colour::Plain))),
        Some(labelled("system", &system)),
        rails.limit_level.filter(|level| *level > 0).map(|level| Line::of(&format!("PL{level}"), Colour::Warn)),
        rise.map(|it| labelled("Tj", &Line::of(&format!("{it:+.1}°C"), Colour::Plain.until(rise, [8.0, 15.0])))),
    ];
    items.into_iter().flatten().collect()
}
