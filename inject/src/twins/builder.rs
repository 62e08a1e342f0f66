//! Builds twins: decompresses or compiles a module's image, cuts the kernel out, and has `warpmeter_sass` rewrite it.
//!
//! That takes milliseconds, so it is done on the library's thread unless a launch waits for the twin.
//!
//! PTX is compiled again by the driver's own compiler, with the options that the driver was given. A twin is used only
//! if the recompiled original has the register count that the driver reports.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use warpmeter_proto::Origin;
use warpmeter_sass::image::{self, Code, Format};
use warpmeter_sass::{Decline, Kernel as KernelCode};

use super::kernel::TwinKey;
use super::{ContextTwins, KernelTwins, Urgency};
use crate::config::log;
use crate::driver::{self, FunctionAttribute};
use crate::registry::{Kernel, Module, origin};
use crate::shm::Region;
use crate::sys::lock;

/// A decompressed image is cached this long, since its kernels tend to be wanted together.
const CACHE_LIFETIME: Duration = Duration::from_secs(1);
/// The largest image whose twin is built while the program waits, outside `--exact`.
const MAX_SMALL_IMAGE: usize = 1 << 20;
/// The most that its code may be once decompressed, which takes over a millisecond for each megabyte.
const MAX_SMALL_CODE: u64 = 8 << 20;

pub(super) fn is_small(module: &Module) -> bool {
    module.image.len() <= MAX_SMALL_IMAGE
}

pub(super) fn is_quick_to_read(module: &Module, capability: u32) -> bool {
    is_small(module) && module.image.decompressed_size(capability) < MAX_SMALL_CODE
}

pub(super) struct BuildJob {
    pub context: Arc<ContextTwins>,
    pub twins: Arc<KernelTwins>,
    pub keys: Vec<TwinKey>,
    pub urgency: Urgency,
}

/// The cubins that a module has for a GPU.
struct Cubins {
    module: Weak<Module>,
    capability: u32,
    /// Whether they were compiled from PTX, which is too slow to repeat. They then stay as long as their module.
    is_compiled: bool,
    files: Vec<Vec<u8>>,
    /// The symbols of the kernels in those cubins that are NVIDIA's.
    nvidias: HashSet<Box<str>>,
    created: Instant,
}

#[derive(Default)]
pub struct TwinBuilder {
    jobs: Mutex<VecDeque<BuildJob>>,
    has_jobs: Condvar,
    cache: Mutex<Vec<Arc<Cubins>>>,
}

impl TwinBuilder {
    /// Builds the twins on this thread if the launch may wait for that. Compiling PTX can take minutes.
    pub(super) fn submit(&self, region: &Region, job: BuildJob) {
        let is_quick = || !self.needs_compiling(job.context.context.gpu.capability, &job.twins.kernel);
        if job.urgency == Urgency::Exact || job.urgency == Urgency::Brief && is_quick() {
            return self.build(region, &job);
        }
        lock(&self.jobs).push_back(BuildJob { urgency: Urgency::Later, ..job });
        self.has_jobs.notify_one();
    }

    /// For the library's thread: builds twins as they are requested, and then drops the images that are no longer needed.
    pub fn work_until(&self, region: &Region, deadline: Instant) {
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let waited = self.has_jobs.wait_timeout_while(lock(&self.jobs), left, |jobs| jobs.is_empty());
            let job = waited.unwrap_or_else(PoisonError::into_inner).0.pop_front();
            if let Some(job) = job {
                self.build(region, &job);
            }
        }
        let is_fresh = |it: &Cubins| it.is_compiled || it.created.elapsed() < CACHE_LIFETIME;
        lock(&self.cache).retain(|it| it.module.strong_count() > 0 && is_fresh(it));
    }

    /// Reads a new kernel's code now if that is quick, and if it may have been declared with `__block_size__`, which
    /// always comes with a cluster size. Otherwise that shows when its first twin is built.
    pub fn read_declared_size(&self, region: &Region, capability: u32, twins: &KernelTwins) {
        let kernel = &twins.kernel;
        let has_cluster = || kernel.function.attribute(FunctionAttribute::ClusterWidth).is_ok_and(|width| width > 0);
        let Some(module) = kernel.module.as_deref().filter(|module| twins.arch.is_some() && is_small(module)) else {
            return;
        };
        if has_cluster() && is_quick_to_read(module, capability) && !self.needs_compiling(capability, kernel) {
            let _ = self.read_code(region, capability, twins);
        }
    }

    fn needs_compiling(&self, capability: u32, kernel: &Kernel) -> bool {
        let Some(module) = &kernel.module else { return false };
        let has_ptx = |code: Vec<Code>| code.iter().any(|code| code.format == Format::Ptx);
        self.cached(module, capability).is_none() && module.image.select(capability).is_ok_and(has_ptx)
    }

    fn build(&self, region: &Region, job: &BuildJob) {
        let (BuildJob { context, twins, keys, urgency }, started) = (job, Instant::now());
        let code = match self.read_code(region, context.context.gpu.capability, twins) {
            Ok(code) => code,
            Err(reason) => return twins.decline(region, |key| keys.contains(key), &reason.to_string()),
        };
        let kernel = &twins.kernel;
        kernel.note_control_flow(&code);
        for key in keys {
            let max_registers = if kernel.may_wait() { key.max_registers } else { key.max_registers_if_independent };
            match code.twin(key.kind, max_registers) {
                Ok(twin) => {
                    let (from, to, spills, time) = (kernel.registers, twin.registers, twin.spills, started.elapsed());
                    log!(
                        "made a {:?} twin in {time:.1?}, {from} to {to} registers, spills: {spills}: {}",
                        key.kind,
                        kernel.symbol
                    );
                    context.enqueue(twins, *key, twin, *urgency != Urgency::Later);
                }
                Err(reason) => twins.decline(region, |it| it == key, &reason.to_string()),
            }
        }
    }

    fn read_code(&self, region: &Region, capability: u32, twins: &KernelTwins) -> Result<KernelCode, Decline> {
        let kernel = &twins.kernel;
        let (arch, module) = twins.arch.zip(kernel.module.as_ref()).ok_or(Decline::NotFound)?;
        let cubins = self.cubins(module, capability, &kernel.symbol)?;
        if cubins.nvidias.contains(&*kernel.symbol) {
            region.set_origin(kernel.id, Origin::Nvidia);
            return Err(Decline::Unsupported(origin::LEFT_ALONE));
        }
        let mut attempts = cubins.files.iter().map(|cubin| KernelCode::extract(arch, cubin, &kernel.symbol));
        let code = attempts.find(|attempt| !matches!(attempt, Err(Decline::NotFound))).ok_or(Decline::NotFound)??;
        if code.registers() != kernel.registers {
            return Err(Decline::Unsupported("the driver runs other code than its image holds"));
        }
        if let Some(size) = code.declared_size() {
            kernel.declare_size(size);
        }
        Ok(code)
    }

    fn cached(&self, module: &Arc<Module>, capability: u32) -> Option<Arc<Cubins>> {
        let is_it = |it: &&Arc<Cubins>| it.module.as_ptr() == Arc::as_ptr(module) && it.capability == capability;
        lock(&self.cache).iter().find(is_it).cloned()
    }

    /// They hold at least the kernel with this symbol. Of a very large cubin, only that kernel is decompressed.
    fn cubins(&self, module: &Arc<Module>, capability: u32, symbol: &str) -> Result<Arc<Cubins>, Decline> {
        if let Some(cached) = self.cached(module, capability) {
            return Ok(cached);
        }
        // A decompressed image takes megabytes, so only one is cached.
        lock(&self.cache).retain(|it| it.is_compiled);

        let code = module.image.code_for(capability)?;
        let is_compiled = code.iter().any(|(code, _)| code.format == Format::Ptx);
        let is_complete = !code.iter().any(|(code, _)| code.is_large());
        let to_cubin = |(code, stored): (Code, Vec<u8>)| {
            if code.is_large() {
                return code.decompress_kernel(&stored, symbol);
            }
            let bytes = code.decompress(&stored)?;
            if is_compiled {
                driver::compile(&bytes, capability, &code.options, &module.jit_options)
            } else {
                Ok(bytes.into_owned())
            }
        };
        let files: Vec<_> = code.into_iter().map(to_cubin).collect::<Result<_, _>>()?;
        let symbols = files.iter().filter_map(|cubin| image::kernels(cubin).ok());
        let nvidias = symbols.filter(|symbols| origin::are_nvidias(symbols)).flatten().map(Box::from).collect();
        let (module, created) = (Arc::downgrade(module), Instant::now());
        let cubins = Arc::new(Cubins { module, capability, is_compiled, files, nvidias, created });
        if is_complete {
            lock(&self.cache).push(Arc::clone(&cubins));
        }
        Ok(cubins)
    }
}
