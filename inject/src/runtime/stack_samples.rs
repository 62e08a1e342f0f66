//! The occasions on which a thread of the program's takes its own stack. Each comes after its call has reached the
//! driver, so that the GPU works meanwhile, and is paid for from the budget. All must run under [`guard`](super::guard).

use std::time::Duration;

use warpmeter_proto::Sampled;

use super::Runtime;
use crate::budget::Budget;
use crate::measure::{KernelState, SelectedLaunch};
use crate::shm::Region;
use crate::sys::stopwatch::Stopwatch;
use crate::wall_time::StackRequest;

impl Runtime {
    pub fn after_selected_launch(&self, kernel: &KernelState, launch: SelectedLaunch) {
        // A kernel may have thousands of shapes, and a deep Python stack costs more than a timing.
        if launch.is_of_new_shape && !kernel.launch_stacks.is_unused() {
            return;
        }
        if let Some(weight) = kernel.launch_stacks.next() {
            self.take_stack(&[(Sampled::Launch(launch.shape), weight * launch.weight)], true, Budget::spend);
        }
    }

    pub fn after_captured_launch(&self, kernel: &KernelState) {
        if let Some(weight) = kernel.capture_stacks.next() {
            self.take_stack(&[(Sampled::Capture(kernel.kernel.id), weight)], true, Budget::spend_from_income);
        }
    }

    /// The observer has asked for it.
    #[cold]
    pub fn give_requested_stack(&self, of: StackRequest) {
        let has_launched = matches!(of, StackRequest::Submission);
        self.take_stack(&self.host_calls.take_requests(of), has_launched, Budget::spend_from_income);
    }

    pub fn takes_stacks(&self) -> bool {
        self.budget.settings.takes_stacks() && (self.config.is_exact() || !self.budget.is_off())
    }

    fn take_stack(&self, samples: &[(Sampled, f64)], has_launched: bool, pay: fn(&Budget, &Region, Duration)) {
        let (Some(region), stopwatch) = (self.existing_region(), Stopwatch::start()) else { return };
        if has_launched {
            self.stacks.note_launcher();
        }
        if !samples.is_empty() && self.takes_stacks() {
            let stack = self.stacks.own(has_launched);
            samples.iter().for_each(|(sampled, weight)| self.stacks.add_sample(region, *sampled, &stack, *weight));
        }
        pay(&self.budget, region, stopwatch.cost());
    }
}
