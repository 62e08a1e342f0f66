//! The calls that give a stream work other than kernels and graphs, known by name alone.
//!
//! The library has to keep them from coming between its check that the process is idle and its loading of a module, and
//! reads the arguments only of [`transfers`]. So one wrapper serves them all, in every version: it passes on as many
//! argument words as any call of the driver has. Under both processors' conventions, a callee ignores the extra ones.
//!
//! A call that takes a stream has a variant for per-thread default streams. That is how newer ones are recognised.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

use super::call::{self, Light};
use super::define::{claim, hidden};
use super::transfers::{self, Transfer};
use super::waits::Awaited;
use super::{streams, table, waits};
use crate::driver::{Status, Stream};
use crate::runtime::{self, Runtime};
use crate::sys::loader;

/// What a call can do to a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Work that ends by itself.
    Work,
    /// The same, and the call returns only when that work is done.
    BlockingCopy,
    /// Such work with a known signature, in its asynchronous and its synchronous form.
    Async(Transfer),
    Sync(Transfer),
    /// Work that ends only when the host, another process or another API has done something.
    ExternalWait,
    /// The same, by a call whose first argument is not the stream.
    ExternalWaitAnywhere,
    /// An external wait if the event is shared with another process.
    EventWait,
    /// The same for all of a context's streams, where no query is known to show it.
    ContextWait,
    /// No work, but something outside the process may record an event from now on.
    SharesEvent,
    /// Anything, including the start or end of a capture on its first argument.
    Unknown,
}

const EFFECTS: [Effect; 8 + 2 * Transfer::ALL.len()] = {
    use Effect::*;
    let plain = [Work, BlockingCopy, ExternalWait, ExternalWaitAnywhere, EventWait, ContextWait, SharesEvent, Unknown];
    let (mut all, mut index) = ([Work; 8 + 2 * Transfer::ALL.len()], 0);
    while index < all.len() {
        all[index] = match index.checked_sub(plain.len()) {
            None => plain[index],
            Some(rest) if rest % 2 == 0 => Async(Transfer::ALL[rest / 2]),
            Some(rest) => Sync(Transfer::ALL[rest / 2]),
        };
        index += 1;
    }
    all
};

impl Effect {
    /// For a version of the call whose arguments may be others.
    pub fn without_signature(self) -> Self {
        match self {
            Self::Sync(transfer) if transfer.may_read_back() => Self::BlockingCopy,
            Self::Sync(_) | Self::Async(_) => Self::Work,
            other => other,
        }
    }
}

/// The starts of the names of calls that take a stream and give it no work.
const HARMLESS: [&str; 5] = [
    "cuStreamCopyAttributes",
    "cuStreamGet",
    "cuStreamIsCapturing",
    "cuStreamSetAttribute",
    "cuStreamUpdateCaptureDependencies",
];
const PER_THREAD_SUFFIXES: [&str; 2] = ["_ptsz", "_ptds"];

type Words = [usize; 16];

/// Defines a function of all the argument words, whose body has them as one array.
macro_rules! untyped {
    ($(#[$attribute:meta])* fn $name:ident$(<const $slot:ident>)?($words:ident) $body:block) => {
        $(#[$attribute])*
        unsafe extern "C-unwind" fn $name$(<const $slot: usize>)?(
            a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize,
            i: usize, j: usize, k: usize, l: usize, m: usize, n: usize, o: usize, p: usize,
        ) -> Status {
            let $words: &Words = &[a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p];
            $body
        }
    };
}

#[rustfmt::skip]
type Untyped = unsafe extern "C-unwind" fn(
    usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize,
) -> Status;

/// # Safety
/// `target` is a function of the driver, and the words are the program's arguments for it.
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
unsafe fn enter(target: usize, effect: Effect, per_thread: bool, words: &Words) -> Status {
    // SAFETY: the caller's promise, in each arm.
    unsafe {
        match effect {
            Effect::Async(kind) => {
                transfers::make(kind, true, per_thread, words, || submit(target, Effect::Work, words))
            }
            Effect::Work | Effect::ExternalWait | Effect::ExternalWaitAnywhere | Effect::EventWait => {
                submit(target, effect, words)
            }
            _ => enter_other(target, effect, per_thread, words),
        }
    }
}

/// The calls that block or are rare.
///
/// # Safety
/// As for [`enter`], as are the next two.
#[inline(never)]
unsafe fn enter_other(target: usize, effect: Effect, per_thread: bool, words: &Words) -> Status {
    // SAFETY: the caller's promise.
    let (original, work) = unsafe { (|| forward(target, words), || submit(target, Effect::Work, words)) };
    // SAFETY: the caller's promise.
    let transfer = |kind| unsafe { transfers::make(kind, false, per_thread, words, work) };
    match effect {
        Effect::Sync(kind) if kind.may_read_back() => {
            waits::wait(Light { original: || transfer(kind), per_thread }, Awaited::Other)
        }
        Effect::Sync(kind) => transfer(kind),
        Effect::BlockingCopy => waits::wait(Light { original: work, per_thread }, Awaited::Other),
        Effect::ContextWait => call::intercept(target, per_thread, &original, streams::context_wait),
        Effect::SharesEvent => {
            call::intercept(target, per_thread, &original, |call| call.runtime.quiesce.hazards.share_event())
        }
        _ => call::intercept(target, per_thread, &original, |call| streams::unknown(call, Stream(words[0]))),
    }
}

#[inline(always)]
unsafe fn forward(target: usize, &[a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p]: &Words) -> Status {
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute::<usize, Untyped>(target)(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p) }
}

/// Makes a call that gives a stream work, or makes one wait.
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
unsafe fn submit(target: usize, effect: Effect, words: &Words) -> Status {
    if Runtime::active().is_none() && !Runtime::is_off() {
        runtime::guard(|_| _ = call::start_runtime());
    }
    // The stream that a wait is for, or no stream's handle if that is not known.
    let stream = Stream(if effect == Effect::ExternalWaitAnywhere { usize::MAX } else { words[0] });
    let before = |runtime| effect != Effect::Work && note_wait(runtime, effect, stream);
    let after = |Runtime { quiesce, .. }: &Runtime, status, may_wait: bool| {
        if status == Status::SUCCESS && !quiesce.streams.knows_current_context() {
            runtime::guard(|_| quiesce.streams.note_current_context());
        }
        if may_wait && quiesce.is_exact() {
            runtime::guard(|_| quiesce.streams.note_waiting(stream));
        }
    };
    // SAFETY: the caller's promise.
    call::around_in_gate(before, || unsafe { forward(target, words) }, after)
}

/// A stream is about to be made to wait. Says whether that may be for the host or a peer.
#[inline(never)]
fn note_wait(Runtime { quiesce, contexts, .. }: &Runtime, effect: Effect, stream: Stream) -> bool {
    let may_wait = effect != Effect::EventWait || quiesce.hazards.has_shared_events();
    if may_wait {
        quiesce.hazards.note_external_wait();
    }
    // By waiting for a captured event, a stream joins that capture.
    if effect == Effect::EventWait && quiesce.streams.is_capturing() {
        runtime::guard(|_| contexts.active_streams.await_queries(stream, &quiesce.streams));
    }
    may_wait
}

macro_rules! export {
    ($effect:expr, $name:expr, $per_thread:expr) => {
        const _: () = {
            untyped! {
                #[cfg_attr(not(test), unsafe(export_name = $name))]
                #[cfg_attr(test, allow(dead_code))]
                fn export(words) {
                    static TARGET: AtomicUsize = AtomicUsize::new(0);
                    match hidden(&TARGET, const { c_text(concat!($name, "\0")) }) {
                        // SAFETY: the symbol is the driver's, and the arguments are the caller's.
                        Some(target) => unsafe { enter(target, $effect, $per_thread, words) },
                        None => Status::NOT_FOUND,
                    }
                }
            }
        };
    };
}

const fn c_text(text: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("a name has no zero byte"),
    }
}

/// Each entry is `effect [suffix of the per-thread variant]: exported names;`. The first rule makes each effect one token.
macro_rules! calls {
    ($($effect:ident $(($transfer:ident))? [$($suffix:ident)?]: $($name:ident)*;)*) => {
        calls!(@all $({Effect::$effect $((Transfer::$transfer))?} [$($suffix)?] $($name)*;)*);
    };
    (@all $($effect:block $suffix:tt $($name:ident)*;)*) => {
        $($(calls!(@export $effect $suffix $name);)*)*
        const CALLS: &[(&str, Effect)] = &[$($((stringify!($name), $effect),)*)*];
    };
    (@export $effect:block [$($suffix:ident)?] $name:ident) => {
        export!($effect, stringify!($name), false);
        $(export!($effect, concat!(stringify!($name), stringify!($suffix)), true);)?
    };
}

calls! {
    Async(ToDevice) [_ptsz]: cuMemcpyHtoDAsync_v2;
    Async(FromDevice) [_ptsz]: cuMemcpyDtoHAsync_v2;
    Async(OnDevice) [_ptsz]: cuMemcpyDtoDAsync_v2;
    Async(Unified) [_ptsz]: cuMemcpyAsync;
    Async(Peer) [_ptsz]: cuMemcpyPeerAsync;
    Async(Rows) [_ptsz]: cuMemcpy2DAsync_v2;
    Async(Volume) [_ptsz]: cuMemcpy3DAsync_v2 cuMemcpy3DPeerAsync;
    Async(Fill) [_ptsz]: cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async;
    Async(FillRows) [_ptsz]: cuMemsetD2D8Async cuMemsetD2D16Async cuMemsetD2D32Async;
    Sync(ToDevice) [_ptds]: cuMemcpyHtoD_v2;
    Sync(FromDevice) [_ptds]: cuMemcpyDtoH_v2;
    Sync(OnDevice) [_ptds]: cuMemcpyDtoD_v2;
    Sync(Unified) [_ptds]: cuMemcpy;
    Sync(Peer) [_ptds]: cuMemcpyPeer;
    Sync(Rows) [_ptds]: cuMemcpy2D_v2 cuMemcpy2DUnaligned_v2;
    Sync(Volume) [_ptds]: cuMemcpy3D_v2 cuMemcpy3DPeer;
    Sync(Fill) [_ptds]: cuMemsetD8_v2 cuMemsetD16_v2 cuMemsetD32_v2;
    Sync(FillRows) [_ptds]: cuMemsetD2D8_v2 cuMemsetD2D16_v2 cuMemsetD2D32_v2;
    Work [_ptsz]:
        cuMemcpyHtoAAsync_v2 cuMemcpyAtoHAsync_v2
        cuMemcpyBatchAsync cuMemcpyBatchAsync_v2 cuMemcpy3DBatchAsync cuMemcpy3DBatchAsync_v2
        cuMemcpyWithAttributesAsync cuMemcpy3DWithAttributesAsync cuMemBatchDecompressAsync
        cuMemPrefetchAsync cuMemPrefetchAsync_v2 cuMemPrefetchBatchAsync cuMemDiscardBatchAsync
        cuMemDiscardAndPrefetchBatchAsync cuMemAllocAsync cuMemAllocFromPoolAsync cuMemFreeAsync cuMemMapArrayAsync
        cuStreamAttachMemAsync cuSignalExternalSemaphoresAsync
        cuStreamWriteValue32 cuStreamWriteValue32_v2 cuStreamWriteValue64 cuStreamWriteValue64_v2;
    Work [_ptds]: cuMemcpyDtoA_v2 cuMemcpyAtoD_v2 cuMemcpyHtoA_v2 cuMemcpyAtoA_v2;
    BlockingCopy [_ptds]: cuMemcpyAtoH_v2;
    ExternalWait [_ptsz]:
        cuLaunchHostFunc cuLaunchHostFunc_v2 cuStreamAddCallback
        cuStreamWaitValue32 cuStreamWaitValue32_v2 cuStreamWaitValue64 cuStreamWaitValue64_v2
        cuStreamBatchMemOp cuStreamBatchMemOp_v2;
    ExternalWaitAnywhere [_ptsz]:
        cuWaitExternalSemaphoresAsync cuGraphicsMapResources cuGraphicsUnmapResources cuFabricCpyBatchAsync
        cuGLMapBufferObjectAsync_v2;
    ExternalWaitAnywhere [_ptds]: cuGLMapBufferObject_v2;
    ExternalWaitAnywhere []:
        cuEGLStreamConsumerAcquireFrame cuEGLStreamConsumerReleaseFrame
        cuEGLStreamProducerPresentFrame cuEGLStreamProducerReturnFrame;
    EventWait [_ptsz]: cuStreamWaitEvent;
    ContextWait []: cuCtxWaitEvent cuGreenCtxWaitEvent;
    SharesEvent []: cuIpcGetEventHandle cuIpcOpenEventHandle cuEventCreateFromEGLSync;
    Unknown [_ptsz]: cuStreamBeginRecaptureToGraph cuStreamBeginCaptureToCig cuStreamEndCaptureToCig;
}

/// An exported name without its per-thread suffix, and whether it had one.
fn split_suffix(name: &str) -> (&str, bool) {
    PER_THREAD_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix)).map_or((name, false), |name| (name, true))
}

/// The effect of a name that the library exports, and whether that is the per-thread variant.
pub fn exported(name: &str) -> Option<(Effect, bool)> {
    let (name, per_thread) = split_suffix(name);
    CALLS.iter().find(|(known, _)| *known == name).map(|(_, effect)| (*effect, per_thread))
}

/// The effect of a name as `cuGetProcAddress` takes it, which is without a version.
pub fn by_base_name(name: &str) -> Option<Effect> {
    CALLS.iter().find(|(known, _)| known.split('_').next() == Some(name)).map(|(_, effect)| *effect)
}

pub fn is_harmless(name: &str) -> bool {
    HARMLESS.iter().any(|start| name.starts_with(start))
}

/// If the driver exports this name as a call that takes a stream, and it has no hook: whether it is a per-thread variant.
pub fn unknown(symbol: &CStr) -> Option<bool> {
    let name = symbol.to_str().ok()?;
    let is_drivers = name.strip_prefix("cu")?.starts_with(|letter: char| letter.is_ascii_uppercase());
    if !is_drivers || is_harmless(name) || exported(name).is_some() || table::exported(symbol).is_some() {
        return None;
    }
    let (name, per_thread) = split_suffix(name);
    let has_variant =
        |suffix| CString::new(format!("{name}{suffix}")).is_ok_and(|it| loader::is_defined(b"libcuda.so", &it));
    if PER_THREAD_SUFFIXES.into_iter().any(has_variant) { Some(per_thread) } else { None }
}

/// Whether any loaded object links to such a call, whose uses no hook can then see. `None` if another thread is looking.
pub fn is_unknown_call_linked() -> Option<bool> {
    /// The loader's count of objects at the latest search, the objects that it read, and its answer.
    static SEARCH: Mutex<(u64, Option<HashSet<loader::ObjectId>>, bool)> = Mutex::new((0, None, false));
    let (searched, seen, is_linked) = &mut *SEARCH.try_lock().ok()?;
    let loads = loader::load_count();
    if loads != *searched {
        *is_linked |= loader::imports(b"cu", seen.get_or_insert_default()).iter().any(|name| unknown(name).is_some());
        *searched = loads;
    }
    Some(*is_linked)
}

/// In a wrapper's slot, above the bits of any address: the effect's index, and then whether it is a per-thread variant.
const EFFECT_SHIFT: u32 = 57;
const PER_THREAD: usize = 1 << 63;

/// Enough for each call in both variants, found both by `dlsym` and by `cuGetProcAddress`.
static SLOTS: [AtomicUsize; 512] = [const { AtomicUsize::new(0) }; 512];

untyped! {
    fn wrapper<const SLOT>(words) {
        // SAFETY: the slot was filled with a function of the driver before it was given out.
        unsafe { enter_slot(&SLOTS[SLOT], words) }
    }
}

/// # Safety
/// As for [`enter`], with the function in the slot.
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
unsafe fn enter_slot(slot: &AtomicUsize, words: &Words) -> Status {
    let slot = slot.load(Acquire);
    let effect = EFFECTS[(slot & !PER_THREAD) >> EFFECT_SHIFT];
    // SAFETY: the caller's promise.
    unsafe { enter(slot & ((1 << EFFECT_SHIFT) - 1), effect, slot & PER_THREAD != 0, words) }
}

/// A function that does what `target` does, and is seen. `None` if no wrapper is left.
pub fn wrap(target: usize, effect: Effect, per_thread: bool) -> Option<usize> {
    macro_rules! rows {
        ($($row:literal)*) => { [$(rows!(@row $row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
        (@row $row:literal: $($column:literal)*) => { [$(wrapper::<{ $row * 16 + $column }>),*] };
    }
    static WRAPPERS: [[Untyped; 16]; 32] =
        rows!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    let index = EFFECTS.iter().position(|it| *it == effect)?;
    let slot = claim(&SLOTS, target | index << EFFECT_SHIFT | if per_thread { PER_THREAD } else { 0 })?;
    Some(WRAPPERS.as_flattened()[slot] as usize)
}
