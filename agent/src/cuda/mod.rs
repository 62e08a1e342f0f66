//! The few calls of NVIDIA's driver that `load`, `demo` and `doctor` make. It is loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::path::PathBuf;
use std::ptr::null_mut;

use anyhow::{Context as _, Result, bail, ensure};
use libloading::Library;
use serde::{Deserialize, Serialize};
use warpmeter_proto::DriverFile;
use warpmeter_sass::Arch;

const LIBRARY: &str = "libcuda.so.1";
/// The kernels of `load`, and the first of the self-test. Each takes a buffer of [`WORDS`] and a count of rounds, and
/// touches nothing else.
const KERNELS: &str = include_str!("kernels.ptx");
/// 64 MiB, which is more than any cache holds. The kernels mask their indices to it.
const WORDS: usize = 1 << 24;

const CAPABILITY_MAJOR: c_int = 75;
const CAPABILITY_MINOR: c_int = 76;
const COMPUTE_MODE: c_int = 20;
const MPS_ENABLED: c_int = 133;
/// A thread that waits for the GPU sleeps, where it would otherwise spin.
const BLOCKING_SYNC: c_uint = 4;

type Handle = *mut c_void;

/// Calls a function of the driver by its exported name. Each argument comes with its type in cuda.h.
macro_rules! call {
    ($driver:expr, $name:ident($($value:expr => $type:ty),*)) => {{
        let (driver, name): (&Driver, _) = ($driver, stringify!($name));
        // SAFETY: the signature is the header's, and each pointer is to a live value of the size that it asks for.
        let status = unsafe {
            driver.0.get::<unsafe extern "C" fn($($type),*) -> c_int>(name.as_bytes()).map(|call| call($($value),*))
        };
        status.with_context(|| format!("the driver is too old to have {name}")).and_then(|it| driver.check(name, it))
    }};
}

pub struct Driver(Library);

#[derive(Serialize, Deserialize)]
pub struct Gpu {
    pub ordinal: c_int,
    pub name: String,
    /// 90 for 9.0.
    pub capability: u32,
    /// Whether only one process at a time may use it.
    pub is_exclusive: bool,
    pub under_mps: bool,
    /// The path and the size of the driver's file.
    driver: Option<(PathBuf, u64)>,
    device: c_int,
}

impl Gpu {
    pub fn driver(&self) -> Option<DriverFile> {
        self.driver.clone().map(|(path, bytes)| DriverFile { path, bytes })
    }

    pub fn has_twins(&self) -> bool {
        Arch::of(self.capability).is_some()
    }
}

/// A launch's size.
#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
}

pub struct Module(Handle);

/// One kernel and its buffer, in a context that is current on the thread that made it.
pub struct Kernel {
    driver: &'static Driver,
    function: Handle,
    buffer: u64,
    bound_to_its_thread: PhantomData<Handle>,
}

impl Driver {
    /// It is never unloaded: its threads and exit handlers would outlive it.
    pub fn load() -> Result<&'static Self> {
        // SAFETY: the driver's constructors ask nothing of the caller.
        let library = unsafe { Library::new(LIBRARY) }.context("NVIDIA's driver was not found")?;
        let driver = &*Box::leak(Box::new(Self(library)));
        call!(driver, cuInit(0 => c_uint))?;
        Ok(driver)
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut text: *const c_char = std::ptr::null();
        // SAFETY: the signature is the header's. It leaves null, or a string that is never freed.
        let why = unsafe {
            let describe = self.0.get::<unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int>(b"cuGetErrorString");
            let _ = describe.map(|describe| describe(status, &raw mut text));
            if text.is_null() { "unknown error".into() } else { CStr::from_ptr(text).to_string_lossy() }
        };
        bail!("{call} gave CUDA error {status}: {why}")
    }

    /// The newest CUDA that it supports: 12040 for 12.4.
    pub fn version(&self) -> Result<c_int> {
        let mut version = 0;
        call!(self, cuDriverGetVersion(&raw mut version => *mut c_int))?;
        Ok(version)
    }

    /// Those that CUDA_VISIBLE_DEVICES leaves.
    pub fn gpus(&self) -> Result<Vec<Gpu>> {
        let mut count = 0;
        call!(self, cuDeviceGetCount(&raw mut count => *mut c_int))?;
        (0..count).map(|ordinal| self.gpu(ordinal)).collect()
    }

    fn gpu(&self, ordinal: c_int) -> Result<Gpu> {
        let (mut device, mut name) = (0, [0_u8; 256]);
        call!(self, cuDeviceGet(&raw mut device => *mut c_int, ordinal => c_int))?;
        call!(self, cuDeviceGetName(name.as_mut_ptr() => *mut u8, 255 => c_int, device => c_int))?;
        let attribute = |key| {
            let mut value = 0;
            call!(self, cuDeviceGetAttribute(&raw mut value => *mut c_int, key => c_int, device => c_int))
                .map(|()| value)
        };
        let capability = (attribute(CAPABILITY_MAJOR)? * 10 + attribute(CAPABILITY_MINOR)?).try_into()?;
        let [is_exclusive, under_mps] = [COMPUTE_MODE, MPS_ENABLED].map(|key| attribute(key).is_ok_and(|it| it != 0));
        let driver = DriverFile::of_this_process().map(|file| (file.path, file.bytes));
        let name = CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned();
        Ok(Gpu { ordinal, name, capability, is_exclusive, under_mps, driver, device })
    }

    /// Compiles a kernel of kernels.ptx, and gives it a buffer in which every word is `word`.
    pub fn kernel(&'static self, gpu: &Gpu, name: &str, word: u32) -> Result<Kernel> {
        let (mut context, mut buffer) = (null_mut(), 0);
        call!(self, cuDevicePrimaryCtxSetFlags_v2(gpu.device => c_int, BLOCKING_SYNC => c_uint))?;
        call!(self, cuDevicePrimaryCtxRetain(&raw mut context => *mut Handle, gpu.device => c_int))?;
        call!(self, cuCtxSetCurrent(context => Handle))?;
        let function = self.function(&self.module(KERNELS)?, name)?;
        call!(self, cuMemAlloc_v2(&raw mut buffer => *mut u64, WORDS * 4 => usize))?;
        call!(self, cuMemsetD32Async(buffer => u64, word => c_uint, WORDS => usize, null_mut() => Handle))?;
        let kernel = Kernel { driver: self, function, buffer, bound_to_its_thread: PhantomData };
        kernel.wait().map(|()| kernel)
    }

    /// Compiles PTX for the current context.
    pub fn module(&self, ptx: &str) -> Result<Module> {
        let (code, mut module) = (CString::new(ptx)?, null_mut());
        call!(self, cuModuleLoadData(&raw mut module => *mut Handle, code.as_ptr() => *const c_char))?;
        Ok(Module(module))
    }

    fn function(&self, module: &Module, name: &str) -> Result<Handle> {
        let (name, mut function) = (CString::new(name)?, null_mut());
        call!(self, cuModuleGetFunction(&raw mut function => *mut Handle, module.0 => Handle, name.as_ptr() => *const c_char))?;
        Ok(function)
    }
}

impl Kernel {
    /// Another kernel, with the same parameters and the same buffer.
    pub fn sibling(&self, module: &Module, name: &str) -> Result<Self> {
        Ok(Self { function: self.driver.function(module, name)?, ..*self })
    }

    pub fn launch(&self, grid: Grid, mut rounds: u32) -> Result<()> {
        let mut buffer = self.buffer;
        let mut arguments: [Handle; 2] = [(&raw mut buffer).cast(), (&raw mut rounds).cast()];
        call!(self.driver, cuLaunchKernel(
            self.function => Handle,
            grid.blocks => c_uint, 1 => c_uint, 1 => c_uint,
            grid.threads => c_uint, 1 => c_uint, 1 => c_uint,
            grid.shared_bytes => c_uint, null_mut() => Handle,
            arguments.as_mut_ptr() => *mut Handle, null_mut() => *mut Handle
        ))
    }

    pub fn wait(&self) -> Result<()> {
        call!(self.driver, cuCtxSynchronize())
    }

    /// Puts words in the buffer, from the one with the index `first`.
    pub fn write(&self, first: usize, words: &[u32]) -> Result<()> {
        ensure!(first + words.len() <= WORDS, "the buffer is too small");
        let (to, bytes) = (self.buffer + 4 * first as u64, size_of_val(words));
        call!(self.driver, cuMemcpyHtoD_v2(to => u64, words.as_ptr() => *const u32, bytes => usize))
    }

    /// The buffer's first words.
    pub fn read(&self, count: usize) -> Result<Vec<u32>> {
        let mut words = vec![0; count.min(WORDS)];
        let bytes = size_of_val(&words[..]);
        call!(self.driver, cuMemcpyDtoH_v2(words.as_mut_ptr() => *mut u32, self.buffer => u64, bytes => usize))?;
        Ok(words)
    }
}
