//! A GB10's power rails, which the spark_hwmon module exposes.

use super::thermal::{each_chip, numbered};
use crate::model::snapshot::PowerRails;
use crate::sources::files::Files;
use crate::sources::health::SourceHealth;

const PLATFORM: &str = "bus/platform/devices/NVDA8800:00";

#[derive(Debug, Default)]
pub struct Rails {
    chip: Option<u32>,
    /// The hwmon channel of each rail.
    gpu: Option<u32>,
    input: Option<u32>,
    system: Option<u32>,
}

impl Rails {
    /// Returns the GPU's watts apart, since their peaks are kept.
    pub fn read(
        &mut self,
        sys: &mut Files,
        rescan: bool,
        health: &mut SourceHealth,
    ) -> (Option<PowerRails>, Option<f64>) {
        if rescan {
            self.rescan(sys);
        }
        let Some(chip) = self.chip else { return (None, None) };
        let mut watts = |channel: Option<u32>, file: &str| {
            let read = sys.number::<u64>(format_args!("class/hwmon/hwmon{chip}/power{}_{file}", channel?));
            health.optional("a rail", read).map(|microwatts| microwatts as f64 / 1e6)
        };
        let [gpu_watts, input_watts, system_watts] =
            [self.gpu, self.input, self.system].map(|channel| watts(channel, "input"));
        let system_limit_watts = watts(self.system, "cap").filter(|limit| *limit > 0.0);
        let [prochot, level, rise] = ["prochot", "pl_level", "tj_max_c"]
            .map(|name| health.optional(name, sys.number::<i32>(format_args!("{PLATFORM}/{name}"))));
        let rails = PowerRails {
            gpu_watts: None,
            input_watts,
            system_watts,
            system_limit_watts,
            prochot: prochot.map(|value| value != 0),
            limit_level: level.and_then(|level| level.try_into().ok()),
            junction_rise_celsius: rise.map(|tenths| f64::from(tenths) / 10.0),
        };
        (Some(rails), gpu_watts)
    }

    fn rescan(&mut self, sys: &mut Files) {
        *self = Self::default();
        each_chip(
            sys,
            |name| name.starts_with("spbm").then_some(()),
            |sys, chip, ()| {
                self.chip = Some(chip);
                let _ = sys.list(format_args!("class/hwmon/hwmon{chip}"), |sys, name| {
                    let Some(channel) = numbered(name, "power", "_label") else { return };
                    match sys.text(format_args!("class/hwmon/hwmon{chip}/{name}")).as_deref() {
                        Ok("gpu") => self.gpu = Some(channel),
                        Ok("dc_input") => self.input = Some(channel),
                        Ok("syspl1") => self.system = Some(channel),
                        _ => {}
                    }
                });
            },
        );
    }
}
