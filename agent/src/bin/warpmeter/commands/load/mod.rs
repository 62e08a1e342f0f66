//! `warpmeter load`, with the flags and waves of nv-monitor's demo-load.
//!
//! At `t` seconds, a GPU is busy for `0.5 + 0.45 sin(0.8 t)` of each of its windows, and core `i` of `n` for `0.5 +
//! 0.45 sin(t (0.6 + 0.4 i/n) + 2 pi i/n)` of each of its own. NVML on an H100 then reads 49 ± 45%, and follows the
//! sine. Every kernel runs a fixed number of rounds and stores their result, so that no compiler can drop its loop.

mod gpu;
mod limit;

use std::f64::consts::TAU;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use log::{info, warn};
use warpmeter::cuda::Driver;
use warpmeter::format::numbers::{counted, duration};
use warpmeter::os::signals::Signals;

pub use self::gpu::Pattern;

/// More would make one launch take seconds on a small GPU.
const MAX_BLOCKS: i64 = 65536;
const CPU_WINDOW: Duration = Duration::from_millis(50);

#[derive(Debug, Args)]
pub struct Options {
    /// Load every GPU as well as the processors
    #[arg(long)]
    gpu: bool,
    /// Load every GPU, and not the processors
    #[arg(long)]
    gpu_only: bool,
    /// The GPUs' kernel. Without --gpu, it implies --gpu-only [default: arithmetic]
    #[arg(long, value_name = "NAME")]
    pattern: Option<Pattern>,
    /// Blocks in a launch
    #[arg(long, value_name = "N", default_value = "1024")]
    #[arg(value_parser = clap::value_parser!(u32).range(..=MAX_BLOCKS))]
    blocks: u32,
    #[command(flatten)]
    limit: limit::Options,
    /// For `demo`: load only the first GPU, in this one of the patterns' turns, and say when it has begun
    #[arg(long, hide = true, requires = "pattern")]
    turn: Option<u8>,
}

/// When the load began, and whether it should end.
struct Clock {
    started: Instant,
    stopped: AtomicBool,
}

impl Clock {
    fn runs(&self) -> bool {
        !self.stopped.load(Relaxed)
    }
}

/// The share of time to be busy, at an angle of the wave.
fn duty(angle: f64) -> f64 {
    0.5 + 0.45 * angle.sin()
}

pub fn run(options: &Options) -> Result<()> {
    let signals = Signals::take([libc::SIGINT, libc::SIGTERM])?;
    let limit = options.limit.time()?;
    let only_gpus = options.gpu_only || (options.pattern.is_some() && !options.gpu);
    let cores = if only_gpus { 0 } else { thread::available_parallelism().map_or(1, usize::from) };
    let pattern = options.pattern.unwrap_or(Pattern::Arithmetic);
    if options.turn.is_some() {
        // The library names a process as its first thread is named.
        let _ = rustix::thread::set_name(&std::ffi::CString::new(pattern.name())?);
    }
    let gpus = if only_gpus || options.gpu {
        Some(Driver::load().and_then(|driver| Ok((driver, driver.gpus()?))))
    } else {
        None
    };
    let gpus = match gpus.transpose() {
        Err(error) if options.turn.is_some() => return Err(error),
        found => found.inspect_err(|error| warn!("no GPU is loaded: {error:#}")).ok().flatten(),
    };
    let gpus = gpus.iter().flat_map(|(driver, gpus)| gpus.iter().map(|gpu| (*driver, gpu)));
    let gpus: Vec<_> = gpus.take(if options.turn.is_some() { 1 } else { usize::MAX }).collect();
    if cores == 0 && gpus.is_empty() {
        return Ok(());
    }
    if options.turn.is_none() {
        let parts = [counted(cores as u64, "core", "cores"), counted(gpus.len() as u64, "GPU", "GPUs")].join(" and ");
        let time = limit.map_or(String::new(), |limit| format!(" for {}", duration(limit.as_secs_f64())));
        info!("loading {parts}{time}; Ctrl+C stops it");
    }

    let clock = &Clock { started: Instant::now(), stopped: AtomicBool::new(false) };
    thread::scope(|scope| {
        let supervise = || {
            for core in 0..cores {
                thread::Builder::new().spawn_scoped(scope, move || load_core(core as f64 / cores as f64, clock))?;
            }
            let start = |(driver, gpu)| {
                let work = gpu::Work { pattern, blocks: options.blocks.max(1), turn: options.turn };
                thread::Builder::new().spawn_scoped(scope, move || work.load(driver, gpu, clock))
            };
            let workers = gpus.iter().copied().map(start).collect::<Result<Vec<_>, _>>()?;
            let is_due = || limit.is_some_and(|limit| clock.started.elapsed() >= limit);
            while !is_due() && signals.next().is_none() && !workers.iter().any(|worker| worker.is_finished()) {
                thread::sleep(CPU_WINDOW);
            }
            std::io::Result::Ok(workers)
        };
        let workers = supervise();
        clock.stopped.store(true, Relaxed);
        let mut workers = workers.context("cannot start a thread")?.into_iter();
        workers.try_for_each(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// `phase` runs from 0 to 1 over the cores, and gives each a wave of its own.
fn load_core(phase: f64, clock: &Clock) {
    while clock.runs() {
        let (start, angle) =
            (Instant::now(), clock.started.elapsed().as_secs_f64() * (0.6 + 0.4 * phase) + TAU * phase);
        let busy = CPU_WINDOW.mul_f64(duty(angle));
        while start.elapsed() < busy {
            std::hint::black_box((0..1000).fold(angle, |value, _| std::hint::black_box(value * 0.999 + 0.5)));
        }
        thread::sleep(CPU_WINDOW.saturating_sub(start.elapsed()));
    }
}
