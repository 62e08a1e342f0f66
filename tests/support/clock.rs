//! Clocks that a test can step, for the commands that it chooses.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::{Sandbox, fake_library};

static FAKE_CLOCK: LazyLock<PathBuf> = LazyLock::new(|| fake_library("clock"));

impl Sandbox {
    pub fn with_fake_clock<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("LD_PRELOAD", &*FAKE_CLOCK).env("FAKE_CLOCK", self.path("clock"))
    }

    /// Sets how far each clock is ahead of the real one, in seconds.
    pub fn set_clocks(&self, wall: i64, monotonic: u64) {
        fs::write(self.path("clock.new"), format!("{wall} {monotonic}")).unwrap();
        fs::rename(self.path("clock.new"), self.path("clock")).unwrap();
    }
}
