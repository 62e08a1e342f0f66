//! What one launch of a graph runs, summed up from its nodes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use warpmeter_proto::{KernelId, Tally};

use super::Shape;
use super::graph_nodes::{Node, Site, Work};
use crate::region::Region;
use crate::sampler::Bounds;
use crate::sampling::Shadow;
use crate::sampling::graph::Pace;

/// The nodes of one shape.
pub struct Member {
    pub kernel: KernelId,
    pub shape: Arc<Shape>,
    pub nodes: u64,
    /// One of them, if they may run twins.
    pub site: Option<Arc<Site>>,
}

#[derive(Default)]
pub struct Contents {
    pub members: Vec<Member>,
    /// The kernels that have no shape, and the small copies and fills.
    pub unlisted: u64,
    pub brief: u64,
    pub opaque: bool,
    pub bounds: Bounds,
    /// The nodes that may run twins, those of one shape together.
    pub sites: Vec<Vec<Arc<Site>>>,
    /// Whose nodes those are. Without one, they are the program's own executable's.
    pub shadow: Option<Arc<Shadow>>,
    pub pace: Arc<Pace>,
    /// Whether it has nodes of other kinds, such as host functions and waits for events.
    pub(super) has_other_nodes: bool,
}

impl Contents {
    pub(super) fn of(nodes: &[Node], changeable: bool, pace: &Arc<Pace>) -> Self {
        let (pace, bounds) = (Arc::clone(pace), Bounds { serial: true, pure: true });
        let mut contents = Contents { pace, bounds, ..Contents::default() };
        let (mut members, mut places) = (HashMap::new(), HashMap::new());
        for node in nodes.iter().filter(|node| node.enabled) {
            match &node.work {
                Work::Kernel(None, _) => contents.unlisted += 1,
                Work::Kernel(Some((kernel, shape)), site) => {
                    let (site, place) = (site.clone().filter(|_| changeable), members.len());
                    if let Some(site) = &site {
                        let place = *places.entry(Arc::as_ptr(shape)).or_insert(contents.sites.len());
                        contents.sites.resize_with(places.len(), Vec::new);
                        contents.sites[place].push(Arc::clone(site));
                    }
                    match contents.members.get_mut(*members.entry(shape.id).or_insert(place)) {
                        Some(member) => member.nodes += 1,
                        None => {
                            contents.members.push(Member { kernel: *kernel, shape: Arc::clone(shape), nodes: 1, site })
                        }
                    }
                }
                Work::Opaque => contents.opaque = true,
                Work::Allocation => contents.bounds.pure = false,
                Work::Other => (contents.has_other_nodes, contents.bounds.pure) = (true, false),
                Work::Transfer(is_brief) => {
                    contents.brief += u64::from(*is_brief);
                    contents.bounds.pure &= is_brief;
                }
                Work::Edges(edges) => contents.bounds.serial &= edges.as_ref().is_some_and(|it| it.is_chain),
                Work::Inert => {}
            }
        }
        contents
    }

    /// False only if a launch is known never to wait for the host or a peer.
    pub fn may_wait(&self) -> bool {
        let kernels_may = || self.members.iter().any(|member| !member.shape.never_waits.load(Relaxed));
        self.opaque || self.has_other_nodes || self.unlisted > 0 || kernels_may()
    }

    pub fn count(&self, region: &Region) {
        self.members.iter().for_each(|member| region.counter.add(member.shape.id, member.nodes));
        if self.unlisted > 0 {
            region.counter.tally(Tally::UnlistedLaunches, self.unlisted);
        }
        if self.opaque {
            region.counter.tally(Tally::OpaqueGraphLaunches, 1);
        }
    }
}
