//! How a catalogue row's getter hands its values to a sink, without allocating.

use super::cumulative::ProcessCounters;
use super::labels::Labels;
use super::metric::Metric;

/// Takes a snapshot's points, a series at a time.
pub trait Visitor {
    /// The series that follow, until [`Self::leave`], are this process's. Returns whether it wants them.
    fn enter(&mut self, _process: &ProcessCounters) -> bool {
        true
    }

    fn leave(&mut self) {}

    /// The points that follow have these labels.
    fn series(&mut self, labels: &Labels<'_>);

    fn point(&mut self, metric: &'static Metric, value: f64);
}

/// A metric, and the getter that reads it from its subject, such as a device or a disk.
pub struct Row<Getter> {
    pub metric: Metric,
    pub getter: Getter,
}

/// The points that share a set of labels. The visitor hears of the labels only if there is a point.
pub struct Series<'a> {
    visitor: &'a mut dyn Visitor,
    labels: Labels<'a>,
    /// Whether these are the labels that the visitor got last.
    is_current: bool,
}

impl<'a> Series<'a> {
    pub fn new(visitor: &'a mut dyn Visitor, labels: Labels<'a>) -> Self {
        Self { visitor, labels, is_current: false }
    }

    pub fn read<Subject, Getter>(&mut self, rows: &'static [Row<Getter>], subject: &Subject) -> &mut Self
    where
        Getter: Fn(&Subject, &'static Metric, &mut Series<'_>),
    {
        for row in rows {
            (row.getter)(subject, &row.metric, self);
        }
        self
    }

    pub fn add(&mut self, metric: &'static Metric, points: impl Points) {
        points.add_to(self, metric);
    }
}

/// What a getter returns: a number, an `Option` of one, or several with further labels.
pub trait Points {
    fn add_to(self, series: &mut Series<'_>, metric: &'static Metric);
}

impl Points for f64 {
    fn add_to(self, series: &mut Series<'_>, metric: &'static Metric) {
        if !self.is_finite() {
            return;
        }
        if !series.is_current {
            series.visitor.series(&series.labels);
            series.is_current = true;
        }
        series.visitor.point(metric, self);
    }
}

impl Points for u64 {
    fn add_to(self, series: &mut Series<'_>, metric: &'static Metric) {
        series.add(metric, self as f64);
    }
}

impl Points for u32 {
    fn add_to(self, series: &mut Series<'_>, metric: &'static Metric) {
        series.add(metric, f64::from(self));
    }
}

impl Points for bool {
    fn add_to(self, series: &mut Series<'_>, metric: &'static Metric) {
        series.add(metric, f64::from(self));
    }
}

/// What is unknown is left out.
impl<P: Points> Points for Option<P> {
    fn add_to(self, series: &mut Series<'_>, metric: &'static Metric) {
        if let Some(points) = self {
            series.add(metric, points);
        }
    }
}

/// Points with labels beyond those of their subject.
pub struct Labelled<'a, P>(pub Labels<'a>, pub P);

impl<P: Points> Points for Labelled<'_, P> {
    fn add_to(self, series: &mut Series<'_>, metric: &'static Metric) {
        Series::new(series.visitor, series.labels.join(&self.0)).add(metric, self.1);
        series.is_current = false;
    }
}

/// The points of each item of an iterator.
pub struct Each<I>(pub I);

impl<I: Iterator<Item: Points>> Points for Each<I> {
    fn add_to(self, series: &mut Series<'_>, metric: &'static Metric) {
        self.0.for_each(|points| series.add(metric, points));
    }
}

/// A series for each value of the label `key`.
pub fn by<'a, P: Points>(key: &'static str, parts: impl IntoIterator<Item = (&'a str, P)>) -> impl Points {
    Each(parts.into_iter().map(move |(value, points)| Labelled(Labels::NONE.with(key, value), points)))
}

pub fn by_direction<P: Points>(receive: P, transmit: P) -> impl Points {
    by("network.io.direction", [("receive", receive), ("transmit", transmit)])
}
