//! The start of the library in a process, its end, and what a forked child gets.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Release};

use warpmeter_proto::env;

use super::{Runtime, background};
use crate::budget::Budget;
use crate::config::{Config, KillSwitch, LiveSettings, explain_absence, is_under_compute_sanitizer};
use crate::driver;
use crate::quiesce::{Quiesce, UnknownCallCheck};
use crate::shm::Region;
use crate::sys::fork::ResettableOnce;
use crate::sys::process::say;
use crate::sys::{headroom, loader, reserve};
use crate::twins::Faults;

/// It holds `None` if the library is disabled, or could not start.
static RUNTIME: ResettableOnce<Option<Runtime>> = ResettableOnce::new();

impl Runtime {
    /// Starts the library unless that has been tried, and gives what [`Runtime::active`] then would.
    #[inline]
    pub fn start(unknown_calls: UnknownCallCheck, patch_imports: fn()) -> Option<&'static Self> {
        let runtime =
            RUNTIME.get_or_init(|| std::panic::catch_unwind(|| Self::new(unknown_calls, patch_imports)).ok()?);
        runtime.as_ref().filter(|runtime| runtime.switch.is_on())
    }

    /// `None` if the library has not started, is disabled, has failed, or is in a child forked after CUDA's start.
    #[inline]
    pub fn active() -> Option<&'static Self> {
        RUNTIME.get()?.as_ref().filter(|runtime| runtime.switch.is_on())
    }

    /// Whether it is known by now that every call is to go straight through.
    #[inline]
    pub fn is_off() -> bool {
        RUNTIME.get().is_some() && Self::active().is_none()
    }

    #[cold]
    fn new(unknown_calls: UnknownCallCheck, patch_imports: fn()) -> Option<Self> {
        if env::is_on(env::DISABLE) {
            return None;
        }
        if let Some(name) = loader::missing_import() {
            say(format_args!("turned off in this process: its C library lacks {}", name.to_string_lossy()));
            return None;
        }
        check_headroom()?;
        reserve::set_aside(out_of_memory);
        // This is the hook of our own copy of the standard library, not of a Rust program's.
        std::panic::set_hook(Box::new(|panic| {
            say(format_args!("turned off in this process by a fault of its own: {panic}"))
        }));
        let (switch, config) = (KillSwitch::new(in_forked_child)?, Config::from_environment());
        let settings = LiveSettings::from_environment();
        if is_under_compute_sanitizer() && !config.is_exact() {
            // It would report a fault at a twin's address, and again for each query of the library's that meets it.
            settings.halt("nothing is sampled under compute-sanitizer, so that its findings stay the same");
        }
        Some(Self {
            switch,
            has_symbols: Default::default(),
            region: OnceLock::new(),
            link: Default::default(),
            modules: Default::default(),
            budget: Budget::new(settings),
            quiesce: Quiesce::new(config.is_exact(), unknown_calls),
            builder: Default::default(),
            queues: Default::default(),
            load_schedule: Default::default(),
            lazy_loads: Default::default(),
            preloads: Default::default(),
            faults: Faults::new(),
            contexts: Default::default(),
            executables: Default::default(),
            weights: Default::default(),
            polls: Default::default(),
            permits: Default::default(),
            hw_counters: Default::default(),
            stacks: Default::default(),
            host_calls: Default::default(),
            progress: Default::default(),
            captured_calls: Default::default(),
            cudnn: Default::default(),
            patch_imports,
            config,
        })
    }

    /// The first call looks up all that later ones will need. It may wait for another thread's `dlopen`, as CUDA's own
    /// start does, so hold no lock. Threads that come at the same time each do it.
    #[inline]
    pub fn look_up_symbols(&self) {
        if !self.has_symbols.load(Acquire) {
            driver::fill_table();
            self.stacks.look_for_python();
            self.has_symbols.store(true, Release);
        }
    }

    /// The shared memory. The first call makes it, offers it to the aggregators, and starts the library's thread.
    #[inline]
    pub fn region(&'static self) -> Option<&'static Region> {
        self.region.get_or_init(|| self.open_region()).as_ref()
    }

    /// The same, if it has been made. Without it, no context, twin or sample is known either.
    #[inline]
    pub fn existing_region(&self) -> Option<&Region> {
        self.region.get()?.as_ref()
    }

    #[cold]
    fn open_region(&'static self) -> Option<Region> {
        // The program may have set a limit, or come near one, since its first call.
        match check_headroom().map(|()| Region::create(self.config.exact)) {
            Some(Ok((region, file))) => {
                background::start(self, file);
                return Some(region);
            }
            Some(Err(error)) => explain_absence(format_args!("its shared memory cannot be made: {error}")),
            None => {}
        }
        self.switch.turn_off();
        None
    }
}

/// A child never uses its parent's runtime, whose locks other threads may have held.
fn in_forked_child() {
    if let Some(Some(runtime)) = RUNTIME.get() {
        runtime.switch.turn_off();
        if runtime.region.get().is_some() || !runtime.modules.is_unused() {
            return;
        }
    }
    // A parent that has only looked functions up leaves its child free to start CUDA, with a runtime of its own.
    RUNTIME.reset();
}

/// Fails, and says so on stderr, if a limit leaves the process too little memory to share with the library.
fn check_headroom() -> Option<()> {
    let bytes = headroom::bytes();
    if bytes >= headroom::MIN_TO_START {
        return Some(());
    }
    let (left, needed) = (bytes >> 20, headroom::MIN_TO_START >> 20);
    say(format_args!("turned off in this process: `ulimit -v` or `-d` leaves it {left} MiB, which is under {needed}"));
    None
}

fn out_of_memory() {
    if let Some(runtime) = Runtime::active() {
        runtime.switch.turn_off();
        say(format_args!("turned off in this process: it has run out of memory"));
    }
}
