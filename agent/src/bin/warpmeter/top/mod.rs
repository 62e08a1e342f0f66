//! The screen of `warpmeter top`.
//!
//! A [`Source`] feeds the [`model`], keys change the [`view`], and [`screen`] makes lines of the two.

mod arrange;
mod entries;
mod keys;
mod kill;
mod line;
mod live;
mod model;
mod panes;
mod procfs;
mod replay;
mod scope;
mod screen;
mod status_lines;
mod style;
mod terminal;
mod view;

use std::convert::Infallible;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use libc::{SIGCONT, SIGTSTP, SIGURG, SIGWINCH, SIGXFSZ};
use log::info;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use warpmeter::analysis::report::{self, Report};
use warpmeter::config::AggregatorConfig;
use warpmeter::model::recent;
use warpmeter::os::signals::Signals;
use warpmeter::os::{process, signals, stdout};
use warpmeter::runtime::feed::Feed;

use self::keys::Key;
use self::kill::{Outcome, Prompt};
use self::live::Live;
use self::model::Model;
use self::replay::Replay;
pub use self::scope::Scope;
use self::style::Theme;
use self::terminal::Terminal;
pub use self::terminal::keyboard;
use self::view::{GpuView, MAX_CORE_COLUMNS, MIN_PERIOD, View};

const MAX_PERIOD_MILLIS: u64 = 3_600_000;
/// The longest that the first screen waits for a second reading.
const MAX_FIRST_PERIOD: Duration = Duration::from_secs(1);

/// As in nv-monitor, a value that means nothing means `auto`.
#[derive(Debug, Args)]
pub struct ScreenOptions {
    /// Columns of cores, from 1 to 4
    #[arg(short = 'c', value_name = "COLS", default_value = "auto", value_parser = parse_columns)]
    #[arg(allow_negative_numbers = true)]
    core_columns: usize,
    /// How to show the GPUs: auto, compact or detailed
    #[arg(short = 'g', value_name = "MODE", default_value = "auto", value_parser = parse_gpu_view)]
    gpu_view: GpuView,
    /// Milliseconds between readings, at least 250
    #[arg(short = 'r', value_name = "MS", default_value = "1000")]
    #[arg(value_parser = clap::value_parser!(u64).range(..=MAX_PERIOD_MILLIS))]
    refresh: u64,
}

fn parse_columns(text: &str) -> Result<usize, Infallible> {
    Ok(text.parse().ok().filter(|columns| *columns <= MAX_CORE_COLUMNS).unwrap_or(0))
}

fn parse_gpu_view(text: &str) -> Result<GpuView, Infallible> {
    Ok(match text {
        "compact" => GpuView::Compact,
        "detailed" => GpuView::Detailed,
        _ => GpuView::Auto,
    })
}

impl ScreenOptions {
    pub fn period(&self) -> Duration {
        Duration::from_millis(self.refresh).max(MIN_PERIOD)
    }
}

enum Source {
    Live(Box<Live>),
    Replay(Replay),
    /// A report that was saved.
    Saved,
}

pub struct Top {
    source: Source,
    model: Model,
    view: View,
    /// Says what is shown, on a line of its own.
    pub caption: Option<String>,
    /// The question about a signal, or until the next key what became of it.
    signal: Option<Outcome>,
}

/// Call it before any thread starts. A signal that would end the program must let it restore the terminal.
pub fn take_signals() -> Result<Signals> {
    match keyboard() {
        Some(_) => Signals::take(signals::forwarded().chain([SIGTSTP])),
        None => Signals::take([libc::SIGINT, libc::SIGTERM]),
    }
}

impl Top {
    fn new(source: Source, model: Model, options: &ScreenOptions) -> Self {
        Self {
            source,
            model,
            view: View::new(options.period(), options.core_columns, options.gpu_view),
            caption: None,
            signal: None,
        }
    }

    /// `socket` is the agent's. Without an agent, it runs an aggregator with this `config`.
    pub fn live(
        config: AggregatorConfig,
        socket: PathBuf,
        options: &ScreenOptions,
        scope: Scope,
        log_folder: Option<PathBuf>,
    ) -> Result<Self> {
        process::raise_file_limit();
        let (procfs, mut model) = (config.procfs.clone(), Model::new(scope));
        let mut live = Live::new(Feed::open(config, socket), procfs, log_folder);
        live.refresh(&mut model, false);
        // One reading gives only means over each process's life.
        if recent::needs_baseline(&model.snapshot.counters) {
            live.feed.wait(Instant::now() + options.period().min(MAX_FIRST_PERIOD), &[]);
            model.history.clear();
            live.refresh(&mut model, false);
        }
        match live.error.take() {
            Some(error) => Err(anyhow::anyhow!(error)),
            None => Ok(Self::new(Source::Live(Box::new(live)), model, options)),
        }
    }

    pub fn replay(path: &Path, options: &ScreenOptions, scope: Scope) -> Result<Self> {
        if report::file::is_json(path) {
            let mut top = Self::new(Source::Saved, Model::of_report(report::file::read(path)?, scope), options);
            if let [only] = &top.model.entries[..] {
                top.view.open(only.identity, only.title());
            }
            return Ok(top);
        }
        let (mut replay, mut model) = (Replay::open(path)?, Model::new(scope));
        replay.go_to(0, &mut model);
        Ok(Self::new(Source::Replay(replay), model, options))
    }

    /// What a file that is shown is, as `a recording made on an NVIDIA H200`.
    pub fn provenance(&self) -> String {
        let what = if matches!(self.source, Source::Saved) { "a report recorded" } else { "a recording made" };
        let gpu = self.model.snapshot.gpus().find_map(|gpu| gpu.name.as_deref());
        format!("{what} on {}", gpu.map_or("another machine".to_owned(), |name| format!("an {name}")))
    }

    /// The kernels and advice of a saved report, or of a recording's last seconds.
    pub fn last_report(&mut self) -> &Report {
        if let Source::Replay(replay) = &mut self.source {
            replay.go_to(replay.last(), &mut self.model);
        }
        &self.model.report
    }

    /// Runs until the user leaves. Without a terminal it prints one screen.
    pub fn show(mut self, signals: &Signals) -> Result<()> {
        let shown = match keyboard() {
            Some(input) => Terminal::take(input).and_then(|terminal| self.follow(terminal, signals)),
            None => return self.print_once(),
        };
        if let Source::Live(live) = self.source
            && let Some(incident) = &live.logged
        {
            info!("the last anomaly was logged in {incident}");
        }
        match shown {
            // The terminal has hung up.
            Err(error) if error.raw_os_error() == Some(libc::EIO) => Ok(()),
            shown => shown.context("cannot use the terminal"),
        }
    }

    fn print_once(mut self) -> Result<()> {
        self.last_report();
        let size = |name, default| {
            std::env::var(name)
                .ok()
                .and_then(|it| it.parse().ok())
                .filter(|it| (1..=1000).contains(it))
                .unwrap_or(default)
        };
        let (theme, lines) =
            (Theme::of_environment(), screen::compose(&mut self, size("COLUMNS", 120), size("LINES", 40)));
        let text = |line: &line::Line| String::from_iter(line.cells().iter().filter_map(|(c, _)| theme.symbol(*c)));
        stdout::print(String::from_iter(lines.iter().map(|line| text(line).trim_end().to_owned() + "\n")).as_bytes())
    }

    fn follow(&mut self, mut terminal: Terminal, signals: &Signals) -> std::io::Result<()> {
        let (mut last_read, mut has_changed) = (Instant::now(), true);
        loop {
            if has_changed {
                has_changed = false;
                terminal.draw(|width, height| screen::compose(self, width, height))?;
            }
            let due = last_read + self.time_to_next();
            self.wait(due, &[terminal.input(), signals.as_fd()]);
            if due <= Instant::now() {
                // Readings keep to their schedule, unless one is a whole period late.
                last_read = if due.elapsed() < self.time_to_next() { due } else { Instant::now() };
                has_changed = true;
                self.refresh();
            }
            while let Some(signal) = signals.next() {
                match signal.number() {
                    SIGWINCH => {}
                    SIGCONT => terminal.resume()?,
                    SIGTSTP => terminal.suspend()?,
                    SIGURG | SIGXFSZ => continue,
                    _ => return Ok(()),
                }
                has_changed = true;
            }
            let Some(keys) = terminal.keys() else { return Ok(()) };
            for key in keys {
                match key {
                    // In raw mode the terminal does not send this signal itself.
                    Key::Suspend => rustix::process::kill_current_process_group(rustix::process::Signal::TSTP)?,
                    Key::Redraw => terminal.resume()?,
                    _ if !self.press(key) => return Ok(()),
                    // The next key may act on the rows that this one has changed.
                    _ => terminal.draw(|width, height| screen::compose(self, width, height))?,
                }
                has_changed |= key == Key::Redraw;
            }
        }
    }

    /// The time from the last reading to the next.
    fn time_to_next(&self) -> Duration {
        match &self.source {
            Source::Live(_) => self.view.period,
            Source::Replay(replay) => replay.time_to_next(),
            Source::Saved => Duration::from_millis(MAX_PERIOD_MILLIS),
        }
    }

    fn wait(&mut self, due: Instant, wake: &[BorrowedFd<'_>; 2]) {
        if let Source::Live(live) = &mut self.source {
            return live.feed.wait(due, wake);
        }
        let timeout = Timespec::try_from(due.saturating_duration_since(Instant::now())).unwrap_or_default();
        let _ = poll(&mut wake.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)), Some(&timeout));
    }

    fn refresh(&mut self) {
        match &mut self.source {
            Source::Live(live) => live.refresh(&mut self.model, self.view.opened.is_some()),
            Source::Replay(replay) => replay.advance(&mut self.model),
            Source::Saved => {}
        }
        self.find_ancestors();
    }

    fn find_ancestors(&mut self) {
        match &mut self.source {
            Source::Live(live) if self.view.shows_tree => live.find_ancestors(&mut self.model),
            _ => self.model.ancestors.clear(),
        }
    }

    /// About the process whose kernels are shown, or else the selected one.
    fn ask_for_signal(&self) -> Outcome {
        let entry = match &self.view.opened {
            Some(opened) => self.model.entries.iter().find(|entry| entry.identity == opened.identity),
            None => self.view.selected().and_then(|key| self.model.entry(key)),
        };
        match (&self.source, entry) {
            (Source::Live(_), Some(entry)) => Prompt::open(entry, self.model.snapshot.pid_namespace),
            (Source::Live(_), None) => Outcome::Done("No process is selected".to_owned()),
            _ => Outcome::Done("No signal can be sent: these processes are from a file".to_owned()),
        }
    }

    /// Returns whether to go on.
    fn press(&mut self, key: Key) -> bool {
        if let Some(Outcome::Asks(prompt)) = self.signal.take() {
            self.signal = Some(prompt.press(key));
            return true;
        }
        if matches!(key, Key::Char('x' | 'X')) && !self.view.is_typing && !self.view.shows_help {
            self.signal = Some(self.ask_for_signal());
            return true;
        }
        if let Source::Replay(replay) = &mut self.source
            && !self.view.is_typing
            && steer(replay, key, &mut self.model)
        {
            return true;
        }
        let period = self.view.period;
        let goes_on = self.view.press(key);
        self.find_ancestors();
        if let Source::Live(live) = &mut self.source
            && self.view.period != period
        {
            live.feed.set_interval(self.view.period);
        }
        goes_on
    }
}

/// Returns whether the key was one of a recording's.
fn steer(replay: &mut Replay, key: Key, model: &mut Model) -> bool {
    match key {
        Key::Char(' ') if replay.has_ended() => {
            replay.go_to(0, model);
            replay.paused = false;
        }
        Key::Char(' ') => replay.paused = !replay.paused,
        Key::Left => replay.seek(-10, model),
        Key::Right => replay.seek(10, model),
        Key::Char(step @ (',' | '.')) => {
            replay.paused = true;
            replay.go_to(replay.index().saturating_add_signed(if step == '.' { 1 } else { -1 }), model);
        }
        Key::Char(tenths @ '0'..='9') => replay.go_to(replay.last() * (tenths as usize - '0' as usize) / 10, model),
        Key::Char('+' | '=') => replay.change_speed(1),
        Key::Char('-' | '_') => replay.change_speed(-1),
        _ => return false,
    }
    true
}
