//! Modules and libraries, and the handles that were taken from them.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use warpmeter_proto::Origin;

use super::{Handles, Image, ImageSource, origin};
use crate::driver::{self, Function, JitOption};
use crate::sys::lock;

pub struct Module {
    pub handle: driver::Module,
    /// The context of a module. A library has none: it is loaded into each that uses it.
    pub context: Option<driver::Context>,
    pub origin: Origin,
    pub image: Image,
    pub jit_options: Vec<JitOption>,
    unloaded: AtomicBool,
    /// The variables whose addresses the program has asked for.
    exposed: Mutex<HashSet<Box<str>>>,
    /// The cache preferences that the program has set, which the driver does not give back.
    cache_preferences: Mutex<HashMap<(Arc<str>, Scope), i32>>,
}

/// A preference for a `CUfunction` wins over one for its `CUkernel` on a device.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scope {
    Function(Function),
    Device(driver::Device),
}

impl Module {
    pub fn is_loaded(&self) -> bool {
        !self.unloaded.load(Relaxed)
    }

    pub fn is_exposed(&self, variable: &str) -> bool {
        lock(&self.exposed).contains(variable)
    }

    pub fn cache_preference(&self, symbol: &Arc<str>, function: Function, device: driver::Device) -> Option<i32> {
        let preferences = lock(&self.cache_preferences);
        let scopes = [Scope::Function(function), Scope::Device(device)];
        scopes.into_iter().find_map(|scope| preferences.get(&(Arc::clone(symbol), scope)).copied())
    }

    /// The address of a variable in the current context, if it has the size expected.
    pub fn address_of(&self, name: &str, size: u64) -> Option<u64> {
        self.handle.variable(self.context.is_none(), name).ok().filter(|found| found.1 == size).map(|found| found.0)
    }
}

/// What is known of a handle that can be launched.
#[derive(Clone)]
pub struct Launchable {
    pub module: Option<Arc<Module>>,
    pub symbol: Arc<str>,
    /// The context of a `CUfunction`. A `CUkernel` has none.
    pub context: Option<driver::Context>,
}

impl Launchable {
    /// Whose code it is, by its name and by where its image came from.
    pub fn origin(&self) -> Origin {
        match (origin::of_symbol(&self.symbol), &self.module) {
            (Origin::Program | Origin::Nvidia, Some(module)) if module.origin != Origin::Program => module.origin,
            (by_name, _) => by_name,
        }
    }
}

#[derive(Default)]
pub struct Modules(Mutex<HandleTable>);

#[derive(Default)]
struct HandleTable {
    /// Also under the handles of the modules that a library has in its contexts.
    modules: HashMap<driver::Module, Arc<Module>>,
    functions: HashMap<Function, Launchable>,
    /// For each module or library, the keys above that end with it.
    children: HashMap<driver::Module, Vec<usize>>,
}

impl HandleTable {
    fn add_function(&mut self, handle: Function, launchable: Launchable) {
        let owner = launchable.module.as_ref().map(|module| module.handle);
        let before = self.functions.insert(handle, launchable).and_then(|old| old.module).map(|module| module.handle);
        if let Some(owner) = owner.filter(|owner| before != Some(*owner)) {
            self.children.entry(owner).or_default().push(handle.0);
        }
    }

    fn remove(&mut self, handle: driver::Module) {
        let Some(module) = self.modules.remove(&handle).filter(|module| module.handle == handle) else { return };
        module.unloaded.store(true, Relaxed);
        for child in self.children.remove(&handle).unwrap_or_default() {
            if self.functions.get(&Function(child)).and_then(|it| it.module.as_ref()).is_some_and(|it| !it.is_loaded())
            {
                self.functions.remove(&Function(child));
            }
            if self.modules.get(&driver::Module(child)).is_some_and(|it| !it.is_loaded()) {
                self.modules.remove(&driver::Module(child));
            }
        }
    }
}

/// The context to which code belongs that is loaded now. For a green context that is the primary one.
fn owning_context() -> driver::Context {
    let Some(current) = driver::Context::current() else { return driver::Context::default() };
    current.enter().ok().and_then(|entered| entered.primary_if_green()).unwrap_or(current)
}

impl Modules {
    /// Never waits, so a forked child may ask.
    pub fn is_unused(&self) -> bool {
        self.0.try_lock().is_ok_and(|known| known.modules.is_empty())
    }

    pub fn loaded(
        &self,
        handle: driver::Module,
        is_library: bool,
        source: ImageSource<'_>,
        jit_options: Vec<JitOption>,
    ) {
        let (origin, image) = Image::keep(source);
        let context = if is_library { None } else { Some(owning_context()) };
        let (unloaded, exposed, cache_preferences) = Default::default();
        let module = Module { handle, context, origin, image, jit_options, unloaded, exposed, cache_preferences };
        let mut known = lock(&self.0);
        known.remove(handle);
        known.modules.insert(handle, Arc::new(module));
    }

    /// Makes no call of the driver, since programs unload while they exit.
    pub fn unloading(&self, handle: driver::Module) {
        lock(&self.0).remove(handle);
        super::invalidate(Handles::Functions);
        super::invalidate(Handles::LoadedCode);
    }

    pub fn context_ended(&self, context: driver::Context) {
        let mut known = lock(&self.0);
        let ended: Vec<_> =
            known.modules.values().filter(|it| it.context == Some(context)).map(|it| it.handle).collect();
        for handle in ended {
            known.remove(handle);
        }
        known.functions.retain(|_, function| function.context != Some(context));
    }

    pub fn got_module(&self, handle: driver::Module, library: driver::Module) {
        let mut known = lock(&self.0);
        let Some(module) = known.modules.get(&library).cloned() else { return };
        let before = known.modules.insert(handle, module);
        if before.is_none() {
            known.children.entry(library).or_default().push(handle.0);
        }
    }

    /// A `CUfunction` of a module, or a `CUkernel` of a library.
    pub fn got_by_name(&self, handle: Function, from: driver::Module, symbol: &str, is_kernel: bool) {
        let current = if is_kernel { None } else { Some(owning_context()) };
        let mut known = lock(&self.0);
        let module = known.modules.get(&from).cloned();
        let context = module.as_ref().and_then(|module| module.context).or(current);
        known.add_function(handle, Launchable { module, symbol: symbol.into(), context });
    }

    pub fn got_from_kernel(&self, handle: Function, kernel: Function) {
        if let Some(launchable) = self.describe(kernel) {
            let context = Some(owning_context());
            lock(&self.0).add_function(handle, Launchable { context, ..launchable });
        }
    }

    pub fn expose(&self, module: driver::Module, variable: &str) {
        if let Some(module) = lock(&self.0).modules.get(&module) {
            lock(&module.exposed).insert(variable.into());
        }
    }

    /// The program has set the cache preference of a `CUfunction` or, for a device, of a `CUkernel`.
    pub fn prefer_cache(&self, handle: Function, device: Option<driver::Device>, preference: i32) {
        let Some(Launchable { module: Some(module), symbol, context }) = self.describe(handle) else { return };
        let scope = match device {
            Some(device) => Scope::Device(device),
            None if context.is_some() => Scope::Function(handle),
            None => Scope::Function(handle.in_current_context().unwrap_or(handle)),
        };
        lock(&module.cache_preferences).insert((symbol, scope), preference);
    }

    /// What the hooks have seen of a handle.
    pub fn known(&self, handle: Function) -> Option<Launchable> {
        lock(&self.0).functions.get(&handle).cloned()
    }

    /// Asks the driver about a handle that came by a way that has no hook.
    pub fn describe(&self, handle: Function) -> Option<Launchable> {
        if let Some(known) = self.known(handle) {
            return Some(known);
        }
        let (owner, function, context) = match handle.module() {
            Ok(module) => (Some(module), handle, Some(owning_context())),
            Err(_) => (handle.library().ok(), handle.in_current_context().ok()?, None),
        };
        let symbol: Arc<str> = function.name().ok()?.into();
        let module = owner.and_then(|owner| lock(&self.0).modules.get(&owner).cloned());
        let Some(module) = module.or_else(|| self.library_of(function, &symbol)) else {
            return Some(Launchable { module: None, symbol, context });
        };
        let launchable = Launchable { module: Some(module), symbol, context };
        lock(&self.0).add_function(handle, launchable.clone());
        Some(launchable)
    }

    /// A captured launch of a `CUkernel` leaves its `CUfunction` in the graph, with no way back.
    fn library_of(&self, function: Function, symbol: &str) -> Option<Arc<Module>> {
        let known = lock(&self.0);
        let namesakes = known.functions.iter().filter(|(_, it)| it.context.is_none() && *it.symbol == *symbol);
        let namesakes: Vec<_> = namesakes.map(|(kernel, it)| (*kernel, it.module.clone())).collect();
        drop(known);
        namesakes.into_iter().find(|(kernel, _)| kernel.in_current_context() == Ok(function))?.1
    }
}
