//! The readings for which the kernel asks hardware or firmware.

use std::time::{Duration, Instant};

use super::cpu::MAX_CORES;
use super::rails::Rails;
use super::rdma::Rdma;
use super::thermal::Thermal;
use crate::model::snapshot::{PowerRails, RdmaPort, Source};
use crate::sources::Meter;
use crate::sources::files::Files;
use crate::sources::worker::{Clock, Probe};
use crate::{Host, Scope};

#[derive(Debug, Default)]
pub struct SensorReadings {
    pub celsius: Option<f64>,
    /// By the core's number.
    pub megahertz: Vec<Option<f64>>,
    pub rdma_ports: Vec<RdmaPort>,
    pub rails: Option<PowerRails>,
    pub gpu_watts: Option<f64>,
}

#[derive(Debug)]
pub struct SensorProbe {
    sys: Files,
    clock: Clock,
    scope: Scope,
    /// When to look again for which sensors there are.
    next_survey: Instant,
    thermal: (Meter, Thermal),
    frequency: Meter,
    /// The cores whose frequency may be read, and those for which it can.
    most_cores: usize,
    scaled_cores: Vec<usize>,
    rdma: (Meter, Rdma),
    rails: Option<(Meter, Rails)>,
}

impl Probe for SensorProbe {
    type Readings = SensorReadings;

    fn meter(&self) -> &Meter {
        &self.thermal.0
    }

    fn read(&mut self, readings: &mut SensorReadings, sources: &mut Vec<Source>) -> Duration {
        let (sys, survey) = (&mut self.sys, self.next_survey <= Instant::now());
        if survey {
            self.next_survey = Instant::now() + self.clock.slow_interval() - self.clock.interval() / 2;
        }
        let (meter, thermal) = &mut self.thermal;
        readings.celsius = meter.measure(|meter| thermal.read(sys, survey, meter));
        self.frequency.measure(|meter| {
            if survey {
                find_scaled_cores(sys, self.most_cores, &mut self.scaled_cores);
            }
            frequencies(sys, &self.scaled_cores, meter, &mut readings.megahertz);
        });
        let (meter, rdma) = &mut self.rdma;
        meter.measure(|meter| rdma.read(sys, survey, meter));
        readings.rdma_ports.clone_from(&rdma.ports);
        sources.extend([&self.thermal.0, &self.frequency, &self.rdma.0].map(Meter::source));
        if let Some((meter, rails)) = &mut self.rails {
            (readings.rails, readings.gpu_watts) = meter.measure(|meter| rails.read(sys, survey, meter));
            sources.push(meter.source());
        }

        let has_any = self.thermal.1.has_sensors() || !self.scaled_cores.is_empty() || !readings.rdma_ports.is_empty();
        if has_any || readings.rails.is_some() {
            self.clock.interval()
        } else {
            self.scope.between_searches(self.clock.slow_interval())
        }
    }
}

impl SensorProbe {
    pub fn new(host: &Host, clock: &Clock) -> Self {
        let full = host.scope == Scope::Full;
        Self {
            sys: Files::under(&host.sysfs),
            clock: clock.clone(),
            scope: host.scope,
            next_survey: clock.origin,
            thermal: (Meter::new("thermal"), Thermal::default()),
            frequency: Meter::new("frequency"),
            most_cores: if full { MAX_CORES } else { 1 },
            scaled_cores: Vec::new(),
            rdma: (Meter::new("rdma"), Rdma::default()),
            rails: full.then(|| (Meter::new("power_rails"), Rails::default())),
        }
    }
}

fn find_scaled_cores(sys: &mut Files, most: usize, cores: &mut Vec<usize>) {
    cores.clear();
    let _ = sys.list("devices/system/cpu", |sys, name| {
        let core = name.strip_prefix("cpu").and_then(|number| number.parse::<usize>().ok()).filter(|core| *core < most);
        cores.extend(core.filter(|_| sys.exists(format_args!("devices/system/cpu/{name}/cpufreq"))));
    });
}

fn frequencies(sys: &mut Files, cores: &[usize], meter: &mut Meter, megahertz: &mut Vec<Option<f64>>) {
    megahertz.clear();
    megahertz.resize(cores.iter().max().map_or(0, |last| last + 1), None);
    for &core in cores {
        let kilohertz = match sys.text(format_args!("devices/system/cpu/cpu{core}/cpufreq/scaling_cur_freq")) {
            // The core is offline.
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => None,
            // One that has been idle may say `<unknown>`.
            text => meter.optional(format_args!("core {core}"), text).and_then(|text| text.parse::<u32>().ok()),
        };
        megahertz[core] = kilohertz.filter(|kilohertz| *kilohertz > 0).map(|kilohertz| f64::from(kilohertz) / 1000.0);
    }
}
