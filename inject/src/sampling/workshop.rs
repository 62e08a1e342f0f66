//! Makes twins, on the library's thread unless a launch waits for one.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use warpmeter_proto::Origin;
use warpmeter_sass::image::{self, Code, Format};
use warpmeter_sass::{Decline, Kernel as Extracted};

use super::results::{self, Which};
use super::twins::{self, Key, State, Urgency};
use crate::cuda::{self, FunctionAttribute};
use crate::lock;
use crate::monitor::{Monitor, log};
use crate::registry::{Context, Kernel, Module, origin};

/// An unpacked image is kept this long, since its kernels tend to be wanted together.
const KEPT: Duration = Duration::from_secs(1);

pub struct Order {
    pub context: Arc<Context>,
    pub kernel: Arc<Kernel>,
    pub keys: Vec<Key>,
    pub urgency: Urgency,
}

/// The cubins that a module has for a GPU.
struct Cubins {
    module: Weak<Module>,
    capability: u32,
    /// Whether the driver compiled them from PTX, which is too slow to repeat.
    compiled: bool,
    files: Vec<Vec<u8>>,
    /// The kernels of those that are NVIDIA's.
    nvidias: HashSet<Box<str>>,
    made: Instant,
}

#[derive(Default)]
pub struct Workshop {
    orders: Mutex<VecDeque<Order>>,
    ordered: Condvar,
    cubins: Mutex<Vec<Arc<Cubins>>>,
    /// How many twins and shadows wait at the docks.
    unloaded: Arc<()>,
}

impl Workshop {
    #[inline]
    pub fn has_unloaded(&self) -> bool {
        Arc::strong_count(&self.unloaded) > 1
    }

    /// Whatever holds it counts as waiting.
    pub(super) fn token(&self) -> Arc<()> {
        Arc::clone(&self.unloaded)
    }

    /// Makes the twins on this thread if the launch may wait for that. Compiling PTX can take minutes.
    pub fn order(&self, monitor: &'static Monitor, order: Order) {
        if order.urgency == Urgency::Exact
            || order.urgency == Urgency::Start && !self.needs_compiling(order.context.gpu.capability, &order.kernel)
        {
            return self.make(monitor, &order);
        }
        lock(&self.orders).push_back(Order { urgency: Urgency::Later, ..order });
        self.ordered.notify_one();
    }

    /// Reads a new kernel's code now if that is quick, and if it may have been declared with `__block_size__`, which
    /// always comes with a cluster size. Otherwise that shows when its first twin is made.
    pub fn read_declared_size(&self, monitor: &'static Monitor, capability: u32, kernel: &Kernel) {
        let has_cluster = || kernel.function.attribute(FunctionAttribute::ClusterWidth).is_ok_and(|width| width > 0);
        let is_small = kernel.arch.is_some() && kernel.module.as_deref().is_some_and(twins::is_small);
        if is_small && has_cluster() && !self.needs_compiling(capability, kernel) {
            let _ = self.extract(monitor, capability, kernel);
        }
    }

    fn needs_compiling(&self, capability: u32, kernel: &Kernel) -> bool {
        let Some(module) = &kernel.module else { return false };
        let has_ptx = |code: Vec<(Code, _)>| code.iter().any(|(code, _)| code.format == Format::Ptx);
        self.kept(module, capability).is_none() && module.image.code_for(capability).is_ok_and(has_ptx)
    }

    fn kept(&self, module: &Arc<Module>, capability: u32) -> Option<Arc<Cubins>> {
        let is_it = |it: &&Arc<Cubins>| it.module.as_ptr() == Arc::as_ptr(module) && it.capability == capability;
        lock(&self.cubins).iter().find(is_it).cloned()
    }

    pub fn work_until(&self, monitor: &'static Monitor, deadline: Instant) {
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let waited = self.ordered.wait_timeout_while(lock(&self.orders), left, |orders| orders.is_empty());
            let order = waited.unwrap_or_else(PoisonError::into_inner).0.pop_front();
            order.iter().for_each(|order| self.make(monitor, order));
        }
        results::await_arrivals(monitor, Duration::ZERO, Which::All);
        lock(&self.cubins).retain(|it| it.module.strong_count() > 0 && (it.compiled || it.made.elapsed() < KEPT));
    }

    fn make(&self, monitor: &'static Monitor, order: &Order) {
        let (Order { context, kernel, keys, urgency }, started) = (order, Instant::now());
        let extracted = match self.extract(monitor, context.gpu.capability, kernel) {
            Ok(extracted) => extracted,
            Err(reason) => return twins::decline(monitor, kernel, |key| keys.contains(key), &reason.to_string()),
        };
        let may_wait = extracted.may_wait();
        kernel.never_waits.store(!may_wait, Relaxed);
        kernel.runs_straight.store(!extracted.has_loop(), Relaxed);
        for key in keys {
            match extracted.twin(key.kind, if may_wait { key.same_blocks } else { key.fewer_blocks }) {
                Ok(twin) => {
                    let (from, to, borrows, time) = (kernel.registers, twin.registers, twin.borrows, started.elapsed());
                    log!(
                        monitor,
                        "made a {:?} twin in {time:.1?}, {from} to {to} registers, borrows: {borrows}: {}",
                        key.kind,
                        kernel.symbol
                    );
                    // With both locked, whoever sees that it is made also finds it at the dock.
                    let (mut dock, mut twins) = (lock(&context.dock), lock(&kernel.twins));
                    if matches!(twins.get(*key), Some(State::Ordered)) {
                        twins.set(*key, State::Made(Arc::new(twin)));
                        dock.add(kernel, *key, *urgency != Urgency::Later, self.token());
                    }
                }
                Err(reason) => twins::decline(monitor, kernel, |it| it == key, &reason.to_string()),
            }
        }
    }

    fn extract(&self, monitor: &'static Monitor, capability: u32, kernel: &Kernel) -> Result<Extracted, Decline> {
        let (arch, module) = kernel.arch.zip(kernel.module.as_ref()).ok_or(Decline::NotFound)?;
        let cubins = self.cubins(module, capability, &kernel.symbol)?;
        if cubins.nvidias.contains(&*kernel.symbol) {
            monitor.region().inspect(|region| region.set_origin(kernel.id, Origin::Nvidia));
            return Err(Decline::Unsupported(origin::LEFT_ALONE));
        }
        let mut attempts = cubins.files.iter().map(|cubin| Extracted::extract(arch, cubin, &kernel.symbol));
        let extracted =
            attempts.find(|attempt| !matches!(attempt, Err(Decline::NotFound))).ok_or(Decline::NotFound)??;
        if extracted.registers() != kernel.registers {
            return Err(Decline::Unsupported("the driver runs other code than its image holds"));
        }
        if let Some(size) = extracted.declared_size() {
            kernel.declare_size(size);
        }
        Ok(extracted)
    }

    /// They hold at least the kernel with this symbol.
    fn cubins(&self, module: &Arc<Module>, capability: u32, symbol: &str) -> Result<Arc<Cubins>, Decline> {
        if let Some(known) = self.kept(module, capability) {
            return Ok(known);
        }
        // An image takes megabytes, so only one is kept.
        lock(&self.cubins).retain(|it| it.compiled);

        let code = module.image.code_for(capability)?;
        let compiled = code.iter().any(|(code, _)| code.format == Format::Ptx);
        let is_whole = !code.iter().any(|(code, _)| code.is_large());
        let to_cubin = |(code, packed): (Code, Vec<u8>)| {
            if code.is_large() {
                return code.unpack_one(&packed, symbol);
            }
            let bytes = code.unpack(&packed)?;
            if compiled {
                cuda::compile(&bytes, capability, &code.options, &module.jit_options)
            } else {
                Ok(bytes.into_owned())
            }
        };
        let files: Vec<_> = code.into_iter().map(to_cubin).collect::<Result<_, _>>()?;
        let symbols = files.iter().filter_map(|cubin| image::kernels(cubin).ok());
        let nvidias = symbols.filter(|symbols| origin::are_nvidias(symbols)).flatten().map(Box::from).collect();
        let (module, made) = (Arc::downgrade(module), Instant::now());
        let cubins = Arc::new(Cubins { module, capability, compiled, files, nvidias, made });
        lock(&self.cubins).extend(is_whole.then(|| Arc::clone(&cubins)));
        Ok(cubins)
    }
}
