//! From the time of a whole graph to that of its kernels.
//!
//! Only twins can time one node. The other kernels share what the twins leave, in the proportions
//! that their launches outside graphs had.

/// No kernel takes less.
pub const SHORTEST: f64 = 0.9e-6;
/// A twin's time may be off by this share, and by so many seconds more.
const TWINS_ERROR: f64 = 0.03;
const TWINS_BIAS: f64 = 0.5e-6;

/// What the time of a graph says of its kernels' sum.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    /// Its nodes run one after another, so the sum is no more.
    pub serial: bool,
    /// It waits for nothing but its kernels, so the sum is no less.
    pub pure: bool,
}

/// The nodes of one shape.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub nodes: f64,
    /// Of one node, as far as it is known.
    pub time: Option<f64>,
    pub is_twinned: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Shares {
    /// What the times of twins are to be multiplied by.
    pub twinned: f64,
    others: f64,
    /// The time of a node of which nothing is known.
    unknown: f64,
}

impl Shares {
    pub fn new(whole: f64, bounds: Bounds, parts: &[Part]) -> Self {
        let sum = |of: fn(&Part) -> Option<f64>| parts.iter().filter_map(|it| Some(of(it)? * it.nodes)).sum::<f64>();
        let twinned = sum(|it| it.time.filter(|_| it.is_twinned));
        let others = sum(|it| it.time.filter(|_| !it.is_twinned));
        let unknown = sum(|it| it.time.is_none().then_some(1.0));

        let left = whole - twinned - others - unknown * SHORTEST;
        let is_due = if left < 0.0 { bounds.serial } else { bounds.pure && unknown == 0.0 };
        let due = if is_due { left } else { 0.0 };
        let most = sum(|it| Some(it.time.filter(|_| it.is_twinned)? * TWINS_ERROR + TWINS_BIAS)).min(twinned / 2.0);
        let share = |part: f64, of: f64| if of > 0.0 { part / of } else { 0.0 };
        let of_twins = (due * share(twinned, twinned + others)).clamp(-most, most);
        Self {
            twinned: 1.0 + share(of_twins, twinned),
            others: 1.0 + share(due - of_twins, others),
            unknown: SHORTEST + share(left.max(0.0), unknown),
        }
    }

    /// The time of one node of a part that no twin times.
    pub fn of(&self, part: &Part) -> f64 {
        part.time.map_or(self.unknown, |time| (time * self.others).max(SHORTEST))
    }
}
