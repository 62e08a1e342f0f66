//! From the time of a whole graph to that of its kernels.
//!
//! Only twins can time one node. The other kernels share what the twins leave, in the proportions that their launches
//! outside graphs had.
//!
//! Kernels that have never run outside a graph get equal shares. Two bounds then apply. The kernels of a chain never
//! add up to more than the graph's time, and those of a graph without long copies, waits or host functions never add up
//! to less. Where neither bound holds, the kernels keep the times that they had outside graphs.

/// No kernel takes less.
pub const MIN_KERNEL_TIME: f64 = 0.9e-6;
/// A twin's time may be off by this share, and by so many seconds more.
const TWIN_ERROR: f64 = 0.03;
const TWIN_BIAS: f64 = 0.5e-6;

/// What the time of a graph says of the sum of its kernels' times.
#[derive(Clone, Copy, Debug, Default)]
pub struct GraphBounds {
    /// Its nodes run one after another, so the sum is no more.
    pub is_serial: bool,
    /// It has no large copy, host function or the like, so the sum is no less.
    pub waits_only_for_kernels: bool,
}

/// The nodes of one shape.
#[derive(Clone, Copy, Debug)]
pub struct GroupTime {
    pub nodes: f64,
    /// Of one node, as far as it is known.
    pub time: Option<f64>,
    pub is_from_twin: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct TimeSplit {
    /// What the times from twins are to be multiplied by, and what the other known times are.
    pub twin_factor: f64,
    other_factor: f64,
    /// The time of a node of which nothing is known.
    unknown_time: f64,
}

impl TimeSplit {
    pub fn new(whole: f64, bounds: GraphBounds, groups: &[GroupTime]) -> Self {
        let (mut twins, mut twins_error, mut others, mut unknown_nodes) = (0.0, 0.0, 0.0, 0.0);
        for group in groups {
            match group.time {
                Some(time) if group.is_from_twin => {
                    twins += time * group.nodes;
                    twins_error += (time * TWIN_ERROR + TWIN_BIAS) * group.nodes;
                }
                Some(time) => others += time * group.nodes,
                None => unknown_nodes += group.nodes,
            }
        }

        let left = whole - twins - others - unknown_nodes * MIN_KERNEL_TIME;
        let must_add_up =
            if left < 0.0 { bounds.is_serial } else { bounds.waits_only_for_kernels && unknown_nodes == 0.0 };
        let correction = if must_add_up { left } else { 0.0 };
        let share = |part: f64, of: f64| if of > 0.0 { part / of } else { 0.0 };
        let max_for_twins = f64::min(twins_error, twins / 2.0);
        let for_twins = (correction * share(twins, twins + others)).clamp(-max_for_twins, max_for_twins);
        Self {
            twin_factor: 1.0 + share(for_twins, twins),
            other_factor: 1.0 + share(correction - for_twins, others),
            unknown_time: MIN_KERNEL_TIME + share(left.max(0.0), unknown_nodes),
        }
    }

    /// The time of one node of a group that no twin times.
    pub fn time_of(&self, group: &GroupTime) -> f64 {
        group.time.map_or(self.unknown_time, |time| (time * self.other_factor).max(MIN_KERNEL_TIME))
    }
}
