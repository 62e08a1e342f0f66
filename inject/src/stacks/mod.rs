//! Takes call stacks, and adds samples to them in the region.
//!
//! A process with CPython gets Python's frames, and any other native ones. Python's can be read for any thread, and
//! native ones only by their own. Work that a framework does on threads of its own, as PyTorch's backward pass, is put
//! under the line at which the *lead* thread waits for it: the thread of Python's that launched last, or else the main one.

mod purpose;
mod python;
mod thinning;
mod tree;

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

pub use purpose::Purpose;
use python::Python;
pub use thinning::Thinning;
use tree::{FrameKey, KnownFrame, Tree};
use warpmeter_proto::{Frame, Sampled, Site, StackId};

use crate::shm::Region;
use crate::sys::cpython::Cpython;
use crate::sys::loader::{self, CodeAddress, Object};
use crate::sys::memory::Memory;
use crate::sys::{clock, lock, stack, thread};

/// Of a deeper stack, the innermost frames are kept.
const MAX_DEPTH: usize = 120;
const MAX_NATIVE_DEPTH: usize = 64;
const OUTLINE_DEPTH: usize = 12;

/// The innermost frame first. It is empty if it could not be read.
#[derive(Clone, Default)]
pub struct Stack(Vec<Arc<KnownFrame>>);

impl Stack {
    pub fn purpose(&self) -> Purpose {
        self.0.iter().rev().fold(Purpose::Other, |purpose, frame| purpose.calling(frame.purpose))
    }

    /// Its outermost frames alone. A compiler or an import is at another place each time, and would fill the region.
    #[must_use]
    pub fn outline(&self) -> Self {
        Self(self.0[self.0.len().saturating_sub(OUTLINE_DEPTH)..].to_vec())
    }
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().map(Arc::as_ptr).eq(other.0.iter().map(Arc::as_ptr))
    }
}

enum Language {
    Native,
    Python(Python),
    /// A version of Python whose frames cannot be read. The interpreter's native ones would say nothing.
    Unknown,
}

#[derive(Default)]
pub struct Stacks {
    language: OnceLock<Language>,
    /// It is never held across a call of the loader or the driver.
    tree: Mutex<Tree>,
    /// The lead thread's id and its `PyThreadState`, or 0. That thread may have ended.
    lead_thread: AtomicI32,
    lead_state: AtomicUsize,
}

impl Stacks {
    /// Only a thread of the program's may be the first to ask.
    fn language(&self) -> &Language {
        if let Some(known) = self.language.get() {
            return known;
        }
        self.look_for_python();
        self.language.get_or_init(|| Language::Native)
    }

    /// Settles the language if the process has an interpreter by now. Only then is the loader's lock waited for.
    pub fn look_for_python(&self) {
        const OF_EVERY_VERSION: &CStr = c"PyGILState_GetThisThreadState";
        if !loader::is_defined(b"", OF_EVERY_VERSION) {
            return;
        }
        let memory = Memory::of_this_process();
        let language = match Cpython::find(memory) {
            Some(api) => Python::new(api, memory).map_or(Language::Unknown, Language::Python),
            None if loader::global_symbol(OF_EVERY_VERSION).is_some() => Language::Unknown,
            None => Language::Native,
        };
        self.language.get_or_init(|| language);
    }

    /// Whether [`Self::of_lead`] can work, as far as is known yet.
    pub fn can_read_other_threads(&self) -> bool {
        matches!(self.language.get(), Some(Language::Python(_)))
    }

    /// The id of the thread that feeds the GPU. Where that is unknown or has ended, it is the main one.
    pub fn lead_thread(&self) -> i32 {
        self.live_lead_thread().unwrap_or_else(|| std::process::id() as i32)
    }

    fn live_lead_thread(&self) -> Option<i32> {
        let thread = self.lead_thread.load(Relaxed);
        if thread != 0 && clock::processor_nanos(thread) > 0 { Some(thread) } else { None }
    }

    /// The calling thread has launched work, and takes no stack for it.
    pub fn note_launcher(&self) {
        if !matches!(self.language(), Language::Python(_)) {
            self.lead_thread.store(thread::id(), Relaxed);
        }
    }

    /// The calling thread's stack. With `has_launched`, that thread may become the lead.
    pub fn own(&self, has_launched: bool) -> Stack {
        let frames = match self.language() {
            Language::Python(python) => self.own_python_frames(python, has_launched),
            Language::Native => self.own_native_frames(),
            Language::Unknown => None,
        };
        Stack(frames.unwrap_or_default())
    }

    /// The lead thread's Python stack.
    pub fn of_lead(&self) -> Stack {
        let Some(Language::Python(python)) = self.language.get() else { return Stack::default() };
        Stack(self.lead_frames(python, 0).unwrap_or_default())
    }

    pub fn store(&self, region: &Region, stack: &Stack) -> Option<StackId> {
        lock(&self.tree).add_stack(region, &stack.0)
    }

    pub fn add_sample(&self, region: &Region, sampled: Sampled, stack: &Stack, weight: f64) {
        let stack = self.store(region, stack);
        lock(&self.tree).add_weight(region, Site { sampled, stack }, weight);
    }

    fn own_python_frames(&self, python: &Python, has_launched: bool) -> Option<Vec<Arc<KnownFrame>>> {
        let state = python.api.own_thread_state();
        let mut frames = if state == 0 { Vec::new() } else { self.python_frames(python, state)? };
        if !frames.last().is_some_and(|outermost| outermost.starts_a_thread) {
            frames.extend(self.lead_frames(python, state).unwrap_or_default());
        } else if has_launched {
            self.lead_thread.store(thread::id(), Relaxed);
            self.lead_state.store(state, Relaxed);
        }
        Some(frames)
    }

    /// `None` if the lead's state is `except`.
    fn lead_frames(&self, python: &Python, except: usize) -> Option<Vec<Arc<KnownFrame>>> {
        let lead = self.lead_state.load(Relaxed);
        if lead != 0 {
            match if lead == except { None } else { self.python_frames(python, lead) } {
                // A thread that has ended has no frames. One that changed them during the read is just unknown.
                Some(frames) if frames.is_empty() => self.forget_lead(),
                None if self.live_lead_thread().is_none() => self.forget_lead(),
                frames => return frames,
            }
        }
        let main = python.main_thread()?;
        if main == except { None } else { self.python_frames(python, main) }
    }

    fn forget_lead(&self) {
        self.lead_state.store(0, Relaxed);
        self.lead_thread.store(0, Relaxed);
    }

    fn python_frames(&self, python: &Python, state: usize) -> Option<Vec<Arc<KnownFrame>>> {
        let (instructions, is_cut) = python.stack(state)?;
        let learn = |it| self.frame(FrameKey::Python(it), || python.describe(it));
        let mut frames = instructions.into_iter().map(learn).collect::<Option<Vec<_>>>()?;
        if is_cut {
            let marker = || Some(Frame::Python { file: "<cut>".into(), function: "(deeper callers)".into(), line: 0 });
            frames.push(self.frame(FrameKey::Cut, marker)?);
        }
        Some(frames)
    }

    fn own_native_frames(&self) -> Option<Vec<Arc<KnownFrame>>> {
        // A coroutine's stack may end in an address that is none, and the unwinder would read there.
        if !stack::is_threads_own() {
            return None;
        }
        let (addresses, objects) = (loader::return_addresses(MAX_NATIVE_DEPTH), loader::load_count());
        let learn = |address: usize| self.frame(FrameKey::Native(address, objects), || native_frame(address));
        Some(addresses.into_iter().filter(|it| *it != 0 && !Object::is_ours(*it)).filter_map(learn).collect())
    }

    fn frame(&self, key: FrameKey, describe: impl FnOnce() -> Option<Frame>) -> Option<Arc<KnownFrame>> {
        if let Some(known) = lock(&self.tree).known(key) {
            return Some(known);
        }
        let frame = describe()?;
        Some(lock(&self.tree).learn(key, frame))
    }
}

fn native_frame(return_address: usize) -> Option<Frame> {
    // The byte before a return address belongs to the call, and so to its line.
    let CodeAddress { path, build_id, in_file } = CodeAddress::of(return_address - 1)?;
    let object = if path.is_empty() { std::env::current_exe() } else { std::path::absolute(path) };
    let build_id = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(Frame::Native { object: object.ok()?.to_string_lossy().into_owned(), build_id, address: in_file })
}
