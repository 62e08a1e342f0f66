//! A kernel whose twin was in flight when a context faulted gets no twin again.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use warpmeter_proto::KernelId;

use super::fault_file::FaultFile;
use crate::config::LiveSettings;
use crate::driver::Status;
use crate::registry::Kernel;
use crate::sys::lock;
use crate::sys::process::say;

pub struct Faults {
    /// The file, and what the report says of a kernel in it. `None` if the user has no folder for it.
    file: Option<(FaultFile, String)>,
    /// Whether the file had each kernel, when that first wanted a twin.
    listed: Mutex<HashMap<KernelId, bool>>,
    /// The kernels that have been added to it. A fault is sticky, so every later call of the driver reports it again.
    reported: Mutex<HashSet<Arc<str>>>,
}

impl Faults {
    pub fn new() -> Self {
        let file = FaultFile::of_this_user().map(|file| {
            let reason = format!("a context once faulted while its twin ran; to try again, delete its line in {file}");
            (file, reason)
        });
        Self { file, listed: Mutex::default(), reported: Mutex::default() }
    }

    /// Why this kernel may have no twin, if it is listed.
    pub fn reason_against(&self, kernel: &Kernel) -> Option<&str> {
        let (file, reason) = self.file.as_ref()?;
        let known = lock(&self.listed).get(&kernel.id).copied();
        let listed = known.unwrap_or_else(|| {
            let listed = file.has(&kernel.symbol);
            lock(&self.listed).insert(kernel.id, listed);
            listed
        });
        if listed { Some(reason) } else { None }
    }

    /// Stops all sampling, remembers these kernels, and says once that their twins may have caused a fault.
    pub fn report(&self, settings: &LiveSettings, fault: Status, symbols: &[Arc<str>]) {
        let (mut reported, mut new) = (lock(&self.reported), Vec::new());
        for symbol in symbols {
            let is_new = reported.insert(Arc::clone(symbol));
            if is_new {
                new.push(&**symbol);
            }
        }
        let Some(symbol) = new.first() else { return };
        let is_first = settings.halt("sampling ended when a kernel faulted");
        let outcome = match self.file.as_ref().map(|(file, _)| (file, file.add(&new))) {
            Some((file, Ok(()))) => {
                format!("the kernels that had twins in flight get none again while {file} lists them")
            }
            Some((file, Err(error))) => format!("later runs will not know, since {file} cannot be written: {error}"),
            None => "later runs will not know, since neither XDG_STATE_HOME nor HOME names a folder".into(),
        };
        if is_first {
            let advice = "to see whether the program fails by itself, set WARPMETER_DISABLE=1";
            say(format_args!("{fault} while a twin of {symbol} was unfinished; {outcome}; {advice}"));
        }
    }
}
