//! Many processes that are all active in every interval.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::Result;

use super::Bench;

/// If nothing ends them sooner, they end by themselves after this long.
const LIFE: Duration = Duration::from_secs(600);

/// Killed and waited for when dropped.
#[derive(Default)]
pub struct ActiveProcesses(Vec<Child>);

impl ActiveProcesses {
    /// Adds processes that wake once in each `period`, until there are `size`.
    pub fn grow(&mut self, bench: &Bench, size: usize, period: Duration) -> Result<()> {
        let numbers = [LIFE.as_micros() / period.as_micros(), period.as_micros()];
        for index in self.0.len()..size {
            let mut command = Command::new(&bench.workload);
            command.arg("nap").args(numbers.map(|number| number.to_string()));
            command.arg(format!("name=service-{}", index / 10)).stdout(Stdio::null());
            self.0.push(command.spawn()?);
        }
        Ok(())
    }
}

impl Drop for ActiveProcesses {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| drop(child.kill()));
        self.0.iter_mut().for_each(|child| drop(child.wait()));
    }
}
