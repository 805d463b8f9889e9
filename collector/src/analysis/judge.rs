//! Applies the rules to one second. A harm that explains another is judged first, and hides it.

use super::clock::Clocks;
use super::contention::Queues;
use super::harm::Verdict;
use super::host::{HostSteal, InterruptLoad, Smis};
use super::quota::Throttled;
use super::sleeps::{Blocked, Faults};
use super::subject::{Scene, Subject};
use super::symptoms::{Killed, Steal, Storm};
use crate::record::{FindingKind, Row};

pub fn verdicts<'a>(scene: &'a Scene, clocks: &Clocks) -> Vec<Verdict<'a>> {
    let mut verdicts = Throttled::judge(scene);
    let (load, loaded_cpus) = InterruptLoad::judge(scene).unzip();
    verdicts.extend(load);
    verdicts.extend(Queues::new(scene, &loaded_cpus.unwrap_or_default()).verdicts());
    for subject in &scene.subjects {
        verdicts.extend(judge_alone(subject, scene, clocks));
    }
    // Steal is the host's finding only when no one subject lost enough to have its own.
    if verdicts.iter().all(|verdict| verdict.harm.kind() != FindingKind::Steal) {
        verdicts.extend(HostSteal::judge(scene));
    }
    verdicts.extend(Smis::judge(scene.interval));
    verdicts
}

fn judge_alone<'a>(
    subject: &'a Subject,
    scene: &Scene,
    clocks: &Clocks,
) -> impl Iterator<Item = Verdict<'a>> {
    let (row, length) = (&*subject.row, scene.length);
    let runners = || subject.sharing(|row: &Row| row.usage.run_ns);
    // Kernel threads wait for devices as their job, and some do so for ever.
    let sleep = match subject.is_kernel {
        true => None,
        false => Faults::judge(subject, length).or_else(|| Blocked::judge(subject, length)),
    };
    let storm = Storm::judge(subject, length).filter(|_| sleep.is_none());
    let steal = Steal::judge(row, length).filter(|_| storm.is_none());
    [
        sleep,
        Killed::judge(subject),
        storm.map(|storm| Verdict::new(subject.id, storm, runners())),
        steal.map(|steal| Verdict::new(subject.id, steal, runners())),
        clocks.judge(row, scene.interval).map(|slow| Verdict::new(subject.id, slow, runners())),
    ]
    .into_iter()
    .flatten()
}
