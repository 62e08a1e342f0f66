//! The native part of the Python module. Readings cross as JSON, and the Python part gives them types.

mod gains;
mod keeper;
mod own;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use warpmeter::accounting::deltas::DeltaTracker;
use warpmeter::analysis::report::Interval;
use warpmeter::config::AggregatorConfig;
use warpmeter::model::control::Change;
use warpmeter::model::snapshot::{Detail, Snapshot, unix_nanos};
use warpmeter::os::paths;
use warpmeter::runtime::feed::Feed;
use warpmeter_proto::{Settings, env};

use self::keeper::Keeper;

pyo3::create_exception!(warpmeter, Error, PyRuntimeError, "The aggregator could not be read, or refused a change.");

/// How long the library may take to find an aggregator. It tries four times a second.
const ARRIVAL: Duration = Duration::from_secs(3);

fn failure(error: anyhow::Error) -> PyErr {
    Error::new_err(format!("{error:#}"))
}

fn lock<T>(value: &Mutex<T>) -> MutexGuard<'_, T> {
    value.lock().unwrap_or_else(PoisonError::into_inner)
}

#[pyclass(frozen, module = "warpmeter._native")]
struct Monitor {
    keeper: Keeper,
    increments: Arc<Mutex<DeltaTracker>>,
}

#[pymethods]
impl Monitor {
    #[new]
    fn new(
        socket: Option<PathBuf>,
        procfs: Option<PathBuf>,
        sysfs: Option<PathBuf>,
        nvml: Option<PathBuf>,
        interval: f64,
        stand_in: bool,
        command: Option<PathBuf>,
    ) -> PyResult<Self> {
        if !(0.05..=3600.0).contains(&interval) {
            return Err(PyValueError::new_err("the interval should be from 0.05 to 3600 seconds"));
        }
        let usual = AggregatorConfig::default();
        let host = AggregatorConfig {
            procfs: procfs.unwrap_or(usual.procfs.clone()),
            sysfs: sysfs.unwrap_or(usual.sysfs.clone()),
            nvml: nvml.unwrap_or(usual.nvml.clone()),
            interval: Duration::from_secs_f64(interval),
            command,
            ..usual
        };
        if let Some(bad) = [&host.procfs, &host.sysfs].into_iter().find(|folder| !folder.is_dir()) {
            return Err(PyValueError::new_err(format!("{} is not a folder", bad.display())));
        }
        let socket = paths::socket_path(&socket.unwrap_or(env::DEFAULT_SOCKET.into()));
        let socket = socket.map_err(|error| PyValueError::new_err(error.to_string()))?;
        let open = move || if stand_in { Feed::open(host, socket).standing_in() } else { Feed::open(host, socket) };
        Ok(Self {
            keeper: Keeper::start(open).map_err(failure)?,
            increments: Mutex::new(DeltaTracker::new(unix_nanos())).into(),
        })
    }

    fn snapshot(&self, py: Python<'_>, kernels: bool) -> PyResult<String> {
        let detail = if kernels { Detail::Kernels } else { Detail::Processes };
        self.keeper.ask(py, move |feed| Ok(serde_json::to_string(feed.read(detail)?)?))
    }

    fn gains(&self, py: Python<'_>) -> PyResult<String> {
        let increments = self.increments.clone();
        self.keeper.ask(py, move |feed| {
            let snapshot = feed.read(Detail::Counters)?;
            let (snapshot, gains) =
                (serde_json::to_string(snapshot)?, gains::to_json(&lock(&increments).take(snapshot)));
            let is_private = feed.is_embedded() && !feed.is_standing_in();
            Ok(format!(r#"{{"snapshot":{snapshot},"processes":{gains},"private":{is_private}}}"#))
        })
    }

    fn set(&self, py: Python<'_>, pid: Option<u32>, assignments: Vec<String>) -> PyResult<String> {
        let mut change = Change { pid, settings: Settings::default() };
        for assignment in assignments {
            change.settings.update(&Settings::parse_assignment(&assignment).map_err(PyValueError::new_err)?);
        }
        self.keeper.ask(py, move |feed| {
            feed.read(Detail::Host)?;
            let changed = feed.change(&change)?.context("the aggregator has just left")?.map_err(|why| anyhow!(why))?;
            Ok(serde_json::to_string(&changed)?)
        })
    }

    fn begin(&self, py: Python<'_>) -> PyResult<Window> {
        self.keeper.ask(py, |feed| Ok(Window(Mutex::new(Interval::starting_at(&read_with_us(feed)?.0)))))
    }

    /// The report, and this process's instance in it.
    fn end(&self, py: Python<'_>, window: &Window) -> PyResult<(String, Option<u64>)> {
        let mut interval = lock(&window.0).clone();
        self.keeper.ask(py, move |feed| {
            let (snapshot, instance) = read_with_us(feed)?;
            interval.observe(&snapshot);
            Ok((serde_json::to_string(&interval.report())?, instance))
        })
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.keeper.stop());
    }
}

/// If this process has launched kernels, waits until the aggregator knows it.
fn read_with_us(feed: &mut Feed) -> Result<(Snapshot, Option<u64>)> {
    let (started, deadline) = (own::started_unix_nanos(), Instant::now() + ARRIVAL);
    loop {
        let snapshot = feed.read(Detail::Kernels)?;
        let ours = started.and_then(|started| own::instance(snapshot, started));
        if started.is_none() || ours.is_some() || deadline <= Instant::now() {
            return Ok((snapshot.clone(), ours));
        }
        feed.wait(Instant::now() + Duration::from_millis(50), &[]);
    }
}

#[pyclass(frozen, module = "warpmeter._native")]
struct Window(Mutex<Interval>);

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Error, Monitor, Window};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
