//! One thread's library call in progress, and what the thread knows of the kernels that its calls launch.

use std::cmp::Reverse;

use warpmeter_proto::{CallTotals, Element, KernelId, Operation, Stripe};

use super::commonest::Commonest;
use super::{CapturedCall, CapturedCalls, Description, KernelRole, LibraryCall, NodeKey, SizeClass, Work};
use crate::shm::Region;
use crate::sys::hint::prefetch;

/// The most distinct kernels of one call that are noted. The launches of any others stay unknown.
const MAX_KERNELS: usize = 16;
/// The same for the nodes that one call adds to a capture.
const MAX_NODES: usize = 4096;

#[derive(Clone, Copy, Default)]
struct Launched {
    kernel: KernelId,
    role: KernelRole,
    launches: u64,
}

/// What a thread has published of a kernel's calls.
struct KnownKernel {
    commonest: Commonest,
    is_upper_bound: bool,
    /// `None` if its types are not understood, so that its calls are not added up.
    factors: Option<Factors>,
}

/// Turns [`Work`] into FLOPs and bytes.
#[derive(Clone, Copy)]
struct Factors {
    flops_per_multiply_add: f64,
    input_bytes: f64,
    output_bytes: f64,
}

impl Factors {
    /// For the kernel that does all of a call's work, in so many launches.
    #[inline(always)]
    fn totals(self, work: Work, launches: u64) -> CallTotals {
        let bytes = work.inputs * self.input_bytes + work.outputs * self.output_bytes;
        CallTotals { launches, flops: work.multiply_adds * self.flops_per_multiply_add, bytes }
    }
}

/// Where a call's work goes.
pub struct Accounts<'a> {
    pub region: &'a Region,
    pub stripe: &'a mut Stripe,
    pub captured: &'a CapturedCalls,
    /// Runs the rare work that may allocate, lock or panic.
    pub guard: fn(&mut dyn FnMut()),
}

/// The fields are in this order so that those which every call uses share cache lines.
#[derive(Default)]
#[repr(C)]
pub struct CallScope {
    is_open: bool,
    size_class: SizeClass,
    /// Launches under capture, which are in `launched` with a count of 0.
    nodes: Vec<NodeKey>,
    known: KnownKernels,
    used: usize,
    /// In the order of their first launches, and then unused entries.
    launched: [Launched; MAX_KERNELS],
}

/// By kernel id.
#[derive(Default)]
struct KnownKernels(Vec<Option<Box<KnownKernel>>>);

impl CallScope {
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// That of the call in progress, if any.
    #[inline(always)]
    pub fn size_class(&self) -> SizeClass {
        self.size_class
    }

    #[inline(always)]
    pub fn begin(&mut self, size_class: SizeClass) {
        (self.is_open, self.size_class) = (true, size_class);
    }

    /// Starts to load what [`Self::add_up`] needs for a kernel that is being launched.
    #[inline(never)]
    #[unsafe(link_section = ".text.hot")]
    pub fn prefetch_for(&self, kernel: KernelId, stripe: &Stripe) {
        prefetch(stripe.calls_word(kernel));
        if let Some(Some(known)) = self.known.0.get(kernel) {
            prefetch(&known.commonest);
            prefetch(&known.factors);
        }
    }

    /// Call it only while the scope is open.
    #[inline(never)]
    #[unsafe(link_section = ".text.hot")]
    pub fn note_launch(&mut self, kernel: KernelId, role: KernelRole) {
        if let Some(entry) = self.entry(kernel, role) {
            entry.launches += 1;
        }
    }

    pub fn note_node(&mut self, key: NodeKey, role: KernelRole) {
        if self.nodes.len() < MAX_NODES && self.entry(key.kernel, role).is_some() {
            self.nodes.push(key);
        }
    }

    #[inline(always)]
    fn entry(&mut self, kernel: KernelId, role: KernelRole) -> Option<&mut Launched> {
        let index = self.launched.iter().take(self.used).position(|it| it.kernel == kernel).unwrap_or(self.used);
        let entry = self.launched.get_mut(index)?;
        if index == self.used {
            (*entry, self.used) = (Launched { kernel, role, launches: 0 }, index + 1);
        }
        Some(entry)
    }

    #[inline(always)]
    pub fn end(&mut self) {
        (self.is_open, self.size_class, self.used) = (false, SizeClass::default(), 0);
        self.nodes.clear();
    }

    /// Adds the call's work to the kernels that it has launched. `None` if it is not understood.
    #[inline(always)]
    pub fn add_up(&mut self, call: &impl LibraryCall, work: Work, accounts: Accounts<'_>) -> Option<()> {
        if work.multiply_adds <= 0.0 {
            return None;
        }
        if self.used != 1 || !self.nodes.is_empty() {
            return self.divide(call, work, accounts);
        }
        let Launched { kernel, role, launches } = self.launched[0];
        let factors = self.known.note_call(kernel, role, call, work, &accounts)?;
        accounts.stripe.add_calls(kernel, factors.totals(work, launches));
        Some(())
    }

    /// The same for a call that has several kernels, or was captured.
    #[inline(never)]
    fn divide(&mut self, call: &dyn LibraryCall, work: Work, accounts: Accounts<'_>) -> Option<()> {
        let Self { launched, nodes, used, known, size_class, .. } = self;
        let launched = launched.get(..*used)?;
        let main = launched.iter().min_by_key(|it| Reverse(it.role))?;
        let CallTotals { flops, bytes, .. } =
            known.note_call(main.kernel, main.role, call, work, &accounts)?.totals(work, 0);
        for it in launched {
            let is_main = it.kernel == main.kernel;
            if !is_main && known.note_call(it.kernel, main.role, call, work, &accounts).is_none() {
                continue;
            }
            let own_nodes = || nodes.iter().filter(|key| key.kernel == it.kernel);
            let all_launches = it.launches + own_nodes().count() as u64;
            let totals = |launches: u64| {
                let share = if is_main { launches as f64 / all_launches as f64 } else { 0.0 };
                CallTotals { launches, flops: flops * share, bytes: bytes * share }
            };
            if it.launches > 0 {
                accounts.stripe.add_calls(it.kernel, totals(it.launches));
            }
            if !nodes.is_empty() {
                let call = CapturedCall { totals: totals(1), size_class: *size_class };
                (accounts.guard)(&mut || own_nodes().for_each(|key| accounts.captured.insert(*key, call)));
            }
        }
        Some(())
    }
}

impl KnownKernels {
    /// Counts a call that has launched this kernel, and gives the kernel's factors. `role` is that of the main kernel.
    #[inline(always)]
    fn note_call(
        &mut self,
        kernel: KernelId,
        role: KernelRole,
        call: &dyn LibraryCall,
        work: Work,
        accounts: &Accounts<'_>,
    ) -> Option<Factors> {
        if let Some(Some(it)) = self.0.get_mut(kernel) {
            let has_new_leader = it.commonest.note(work.multiply_adds.to_bits());
            if !has_new_leader && (it.is_upper_bound || !work.is_upper_bound) {
                return it.factors;
            }
        }
        (accounts.guard)(&mut || publish(&mut self.0, kernel, role, call, work, accounts.region));
        self.0.get(kernel)?.as_ref()?.factors
    }
}

/// Makes this call the kernel's [`Operation`]. `role` is that of the call's main kernel.
#[cold]
fn publish(
    known: &mut Vec<Option<Box<KnownKernel>>>,
    kernel: KernelId,
    role: KernelRole,
    call: &dyn LibraryCall,
    work: Work,
    region: &Region,
) {
    known.resize_with(known.len().max(kernel + 1), || None);
    let it = known[kernel].get_or_insert_with(|| {
        let mut commonest = Commonest::default();
        commonest.note(work.multiply_adds.to_bits());
        Box::new(KnownKernel { commonest, is_upper_bound: false, factors: None })
    });
    it.is_upper_bound |= work.is_upper_bound;
    let Some((description, flop_type)) = call.describe().and_then(|it| Some((it, role.flop_type(&it)?))) else {
        return;
    };
    let Description { kind, element, output_bits, sizes, unaligned_size } = description;
    region.set_operation(
        kernel,
        Operation { kind, element, flop_type, is_upper_bound: it.is_upper_bound, sizes, unaligned_size },
    );
    it.factors = Some(Factors {
        flops_per_multiply_add: if matches!(element, Element::Complex64 | Element::Complex128) { 8.0 } else { 2.0 },
        input_bytes: element.bits() as f64 / 8.0,
        output_bytes: output_bits as f64 / 8.0,
    });
}
