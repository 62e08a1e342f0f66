//! The work of cuDNN's execution plans.
//!
//! cuDNN's getters lead neither from a plan back to its operations, nor from a variant pack to its tensors. So the
//! attributes that the program sets are mirrored here, and an operation graph's work is passed on to each engine,
//! configuration and plan that is made from it.

mod graph;
mod mask;
pub mod names;
mod tiles;
mod work_cache;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use graph::PlanWork;
pub use graph::element_of;
use names::{attribute, descriptor};
use work_cache::WorkCache;

use super::{Description, Work};
use crate::sys::hash::WordMap;
use crate::sys::lock;

/// Past this many live descriptors, the work of new plans is unknown.
const MAX_DESCRIPTORS: usize = 1 << 17;
/// The most plans that are remembered by their serialised form.
const MAX_SERIALIZED: usize = 1 << 14;
/// The most values of one attribute.
pub const MAX_VALUES: usize = 4096;

/// It is changed only under the mirror's lock, and loses a plan whenever the mirror's entry for that changes.
static WORK_CACHE: WorkCache = WorkCache::new();

/// A `cudnnBackendDescriptor_t`.
pub type Handle = usize;

/// The values of an attribute.
pub enum Values {
    Numbers(Vec<i64>),
    Descriptors(Vec<Handle>),
    /// The hash of a plan's serialised form.
    Serialized(u64),
}

/// As cuDNN does, it keeps the descriptors that it refers to as they were when it was given them.
#[derive(Clone, Default)]
struct Descriptor {
    kind: i32,
    numbers: Vec<(i32, Vec<i64>)>,
    /// `None` for one that was not seen.
    children: Vec<(i32, Option<Arc<Descriptor>>)>,
    /// For an operation graph and all that is made from one.
    work: Option<Arc<PlanWork>>,
}

impl Descriptor {
    fn numbers(&self, name: i32) -> Option<&[i64]> {
        self.numbers.iter().find(|(it, _)| *it == name).map(|(_, numbers)| &numbers[..])
    }

    fn number(&self, name: i32) -> Option<i64> {
        self.numbers(name)?.first().copied()
    }

    fn child(&self, name: i32) -> Option<&Self> {
        self.children.iter().find(|(it, _)| *it == name)?.1.as_deref()
    }

    fn has_child(&self, name: i32) -> bool {
        self.children.iter().any(|(it, _)| *it == name)
    }
}

#[derive(Default)]
struct Mirror {
    descriptors: WordMap<Handle, Arc<Descriptor>>,
    serialized: HashMap<u64, Arc<PlanWork>>,
}

impl Mirror {
    fn work_of(&self, handle: Handle) -> Option<Arc<PlanWork>> {
        self.descriptors.get(&handle)?.work.clone()
    }

    fn change(&mut self, handle: Handle, change: impl FnOnce(&mut Descriptor)) {
        if let Some(descriptor) = self.descriptors.get_mut(&handle) {
            WORK_CACHE.remove(handle);
            change(Arc::make_mut(descriptor));
        }
    }

    fn remove(&mut self, handle: Handle) {
        WORK_CACHE.remove(handle);
        self.descriptors.remove(&handle);
    }
}

#[derive(Default)]
pub struct Descriptors {
    mirror: Mutex<Mirror>,
    /// Whether any plan's work depends on scalars in its variant pack.
    needs_scalars: AtomicBool,
    has_packs: AtomicBool,
}

#[derive(Clone, Copy)]
pub struct Execution {
    pub work: Work,
    pub description: Description,
    /// Whether the work depends on scalars in the variant pack.
    pub needs_scalars: bool,
}

/// Whether this attribute leads from an engine, a configuration or a plan to what it is made from.
fn is_origin(name: i32) -> bool {
    use attribute::{
        ENGINE_OPERATION_GRAPH, ENGINECFG_ENGINE, ENGINEHEUR_OPERATION_GRAPH, EXECUTION_PLAN_ENGINE_CONFIG,
    };
    [ENGINE_OPERATION_GRAPH, ENGINEHEUR_OPERATION_GRAPH, ENGINECFG_ENGINE, EXECUTION_PLAN_ENGINE_CONFIG].contains(&name)
}

impl Descriptors {
    /// A program makes a variant pack for each execution, so one is mirrored only once it has an attribute that matters.
    pub fn mirrors_kind(kind: i32) -> bool {
        kind != descriptor::VARIANT_PACK
    }

    /// Whether any variant pack has ever been mirrored.
    pub fn has_packs(&self) -> bool {
        self.has_packs.load(Relaxed)
    }

    pub fn mirrors_setting(&self, name: i32) -> bool {
        match name {
            attribute::VARIANT_PACK_UNIQUE_IDS | attribute::VARIANT_PACK_DATA_POINTERS => {
                self.needs_scalars.load(Relaxed)
            }
            _ => name != attribute::VARIANT_PACK_WORKSPACE,
        }
    }

    pub fn mirrors_getting(name: i32) -> bool {
        is_origin(name)
            || [attribute::ENGINEHEUR_RESULTS, attribute::EXECUTION_PLAN_JSON_REPRESENTATION].contains(&name)
    }

    pub fn created(&self, handle: Handle, kind: i32) {
        let mirror = &mut *lock(&self.mirror);
        mirror.remove(handle);
        if mirror.descriptors.len() < MAX_DESCRIPTORS {
            mirror.descriptors.insert(handle, Arc::new(Descriptor { kind, ..Descriptor::default() }));
        }
    }

    pub fn destroyed(&self, handle: Handle) {
        lock(&self.mirror).remove(handle);
    }

    pub fn set(&self, handle: Handle, name: i32, values: Values) {
        let mirror = &mut *lock(&self.mirror);
        if (attribute::VARIANT_PACK_UNIQUE_IDS..=attribute::VARIANT_PACK_OVERRIDE_SHAPES).contains(&name) {
            self.has_packs.store(true, Relaxed);
            mirror.descriptors.entry(handle).or_default();
        }
        let work = match values {
            Values::Serialized(hash) => mirror.serialized.get(&hash).cloned(),
            Values::Descriptors(all) if name == attribute::OPERATIONGRAPH_OPS => {
                let operations = all.iter().map(|handle| mirror.descriptors.get(handle).map(Arc::as_ref));
                operations.collect::<Option<Vec<_>>>().and_then(|it| PlanWork::of(&it)).map(Arc::new)
            }
            Values::Descriptors(all) if is_origin(name) => all.first().and_then(|it| mirror.work_of(*it)),
            Values::Descriptors(all) => {
                let child = all.first().and_then(|handle| mirror.descriptors.get(handle)).cloned();
                return mirror.change(handle, |it| replace(&mut it.children, name, child));
            }
            Values::Numbers(numbers) => return mirror.change(handle, |it| replace(&mut it.numbers, name, numbers)),
        };
        if work.as_ref().is_some_and(|it| it.needs_scalars()) {
            self.needs_scalars.store(true, Relaxed);
        }
        mirror.change(handle, |it| it.work = work);
    }

    /// cuDNN has filled in these values for the program.
    pub fn got(&self, handle: Handle, values: Values) {
        let mirror = &mut *lock(&self.mirror);
        let work = mirror.work_of(handle);
        match (values, work) {
            (Values::Descriptors(all), work) => {
                all.into_iter().for_each(|it| mirror.change(it, |it| it.work = work.clone()))
            }
            (Values::Serialized(hash), Some(work)) if mirror.serialized.len() < MAX_SERIALIZED => {
                mirror.serialized.insert(hash, work);
            }
            _ => {}
        }
    }

    /// The work of executing a plan, if that is at hand and no variant pack could change it. It takes no lock.
    #[inline(always)]
    pub fn cached_work(&self, plan: Handle) -> Option<Work> {
        if self.has_packs() { None } else { WORK_CACHE.get(plan) }
    }

    /// `None` also if the variant pack gives the tensors other shapes than the plan has. `read` gives the scalar at an
    /// address, which has a `cudnnDataType_t`.
    pub fn execution(
        &self,
        handle: Handle,
        pack: Handle,
        read: &dyn Fn(usize, i32) -> Option<f64>,
    ) -> Option<Execution> {
        let mirror = lock(&self.mirror);
        let plan = mirror.work_of(handle)?;
        if !plan.needs_scalars() && !self.has_packs() {
            WORK_CACHE.insert(handle, plan.work(&|_| None));
        }
        let pack = if self.has_packs() { mirror.descriptors.get(&pack).cloned() } else { None };
        drop(mirror);
        let list = |name| pack.as_ref()?.numbers(name);
        if list(attribute::VARIANT_PACK_OVERRIDE_SHAPES).is_some() {
            return None;
        }
        let work = plan.work(&|scalar| {
            let index = list(attribute::VARIANT_PACK_UNIQUE_IDS)?.iter().position(|id| *id == scalar.id)?;
            read(*list(attribute::VARIANT_PACK_DATA_POINTERS)?.get(index)? as usize, scalar.data_type)
        });
        Some(Execution { work, description: plan.description, needs_scalars: plan.needs_scalars() })
    }
}

fn replace<T>(attributes: &mut Vec<(i32, T)>, name: i32, value: T) {
    attributes.retain(|(it, _)| *it != name);
    attributes.push((name, value));
}
