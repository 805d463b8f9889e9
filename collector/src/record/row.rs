//! Records about tasks: processes, threads, and their groups.
//!
//! These are the tables of figures. `figure.rs` says how to read a line of one.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

use super::combine::{derived, largest, latest, sum, sum_buckets, sum_each, sum_present, union};
use super::figure::figures;
use super::{Figures, Frequency, Policy, Reason, Record, Timestamp};
use crate::units::{CpuId, Cycles, Nanos};

/// What a row stands for.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum RowKind {
    #[default]
    Process,
    Thread,
    Comm,
    Program,
    Cgroup,
}

impl RowKind {
    pub fn record(self, row: &Row) -> Record<'_> {
        match self {
            Self::Process => Record::Process(row),
            Self::Thread => Record::Thread(row),
            Self::Comm => Record::Comm(row),
            Self::Program => Record::Program(row),
            Self::Cgroup => Record::Cgroup(row),
        }
    }

    /// The record of a row that covers a whole run or recording.
    pub fn total(self, row: &Row) -> Record<'_> {
        if self == Self::Process { Record::ProcessTotal(row) } else { self.record(row) }
    }

    /// Whether a row stands for any number of processes.
    pub fn is_group(self) -> bool {
        !matches!(self, Self::Process | Self::Thread)
    }
}

figures! {
    /// A process, a thread, all processes of one name or program, or a cgroup.
    #[derive(Clone)]
    pub struct Row {
        /// The process ID in procfreq's PID namespace.
        pid: Option<u32>, latest, Id "PID";
        /// The thread ID in procfreq's PID namespace.
        tid: Option<u32>, latest, Id "TID";
        /// The task's name, which any user can choose.
        comm: Option<String>, latest, Text "COMM";
        /// What a person would call it: the executable and, for an interpreter, its script.
        program: Option<String>, latest, Text "PROGRAM";
        /// Its command line, which can hold secrets. Only with `--fields +cmdline`.
        cmdline: Option<String>, latest, Text "CMDLINE";
        /// Left out if the parent is outside procfreq's PID namespace.
        ppid: Option<u32>, latest, Id "PPID";
        /// The real user ID.
        uid: Option<u32>, latest, Id "UID";
        /// Its scheduling policy.
        policy: Option<Policy>, latest, Text "POLICY";
        /// Its nice value, from -20 to 19.
        nice: Option<i32>, latest, Id "NI";
        /// When the process started. RFC 3339, UTC.
        started_at: Option<Timestamp>, latest, Text "STARTED";
        /// Names the process uniquely, through PID reuse and reboots.
        process_key: Option<String>, latest, Text "KEY";
        /// How many threads the process has or, once it has exited, the most that it was seen to have in this interval.
        threads: Option<u32>, largest, Count "THR";
        /// True in exactly one row of each process or thread: its last.
        exited: Option<bool>, largest, Text "EXITED";
        /// The status that the process exited with.
        exit_code: Option<i32>, latest, Id "EXIT";
        /// The signal that ended the process.
        signal: Option<i32>, latest, Id "SIGNAL";
        /// How many processes were active in this group.
        processes: Option<u64>, largest, Count "PROCS";
        #[serde(flatten)]
        cgroup: Arc<CgroupKeys>, Arc::clone_from, ..CgroupKeys;
        /// True in the extra rows of a process that was active in several cgroups. They have no `idle_ns`.
        other_cgroup: Option<bool>, derived, Text "OTHER_CGROUP";
        /// The tightest CPU quota on the cgroup or an ancestor, in percent of one CPU.
        quota_pct: Option<u64>, latest, Count "QUOTA%";
        /// The ancestor whose quota the figures of throttling are about. Left out if it is the cgroup's own.
        quota_cgroup: Option<String>, latest, Text "QUOTA_CGROUP";
        /// Time for which that quota throttled the whole cgroup, summed over CPUs.
        throttled_ns: Option<Nanos>, sum_present, Share "THROT", metric "throttled_seconds_total";
        /// Quota periods in which the cgroup was throttled.
        throttled_periods: Option<u64>, sum_present, Count "THROTTLES", metric "throttled_periods_total";
        /// All quota periods that passed, throttled or not.
        quota_periods: Option<u64>, sum_present, Count "PERIODS", metric "quota_periods_total";
        #[serde(flatten)]
        usage: Usage, Usage::combine, ..Usage;
        /// Where it ran and waited. Not written.
        #[serde(skip)]
        places: Vec<Place>, derived;
        /// The quota of `quota_cgroup`, which need not be the tightest. Not written.
        #[serde(skip)]
        ancestor_quota_pct: Option<u64>, latest;
        /// It descends from the command that `run` started. Not written.
        #[serde(skip)]
        in_tree: bool, bool::clone_from;
    }
}

figures! {
    /// A cgroup, and what its path tells.
    #[derive(Clone, Eq, Hash)]
    pub struct CgroupKeys {
        /// The path from the root of the host's hierarchy.
        cgroup: Option<String>, latest, Text "CGROUP";
        /// The systemd unit.
        unit: Option<String>, latest, Text "UNIT";
        /// The ID that Docker, containerd, CRI-O or Podman gave the container.
        container_id: Option<String>, latest, Text "CONTAINER";
        /// The Kubernetes pod's name.
        pod: Option<String>, latest, Text "POD";
        /// The Kubernetes pod's namespace.
        pod_namespace: Option<String>, latest, Text "NAMESPACE";
        /// The Kubernetes pod's UID.
        pod_uid: Option<String>, latest, Text "POD_UID";
    }
}

figures! {
    /// Where the time of some tasks went.
    #[derive(Clone)]
    pub struct Usage {
        #[serde(flatten)]
        frequency: Frequency, Frequency::add, ..Frequency;
        /// Time on a CPU, summed over threads.
        run_ns: Option<Nanos>, sum, Share "RUN", metric "run_seconds_total";
        /// The part of `run_ns` that the hypervisor took.
        steal_ns: Option<Nanos>, sum, Share "STEAL", metric "steal_seconds_total";
        /// Time in user mode, as the kernel counts it.
        user_ns: Option<Nanos>, sum, Share "USER";
        /// Time in the kernel, as the kernel counts it.
        sys_ns: Option<Nanos>, sum, Share "SYS";
        /// Runnable but not on a CPU, quota throttling included, summed over threads.
        runq_ns: Option<Nanos>, sum, Share "RUNQ", metric "runq_seconds_total";
        /// The part of `runq_ns` in which an idle CPU was waking up. It is never contention.
        runq_wake_ns: Option<Nanos>, sum, Share "WAKING", metric "runq_wake_seconds_total";
        /// The longest single wait for a CPU, or the part of it that lies in the interval.
        runq_max_ns: Option<Nanos>, largest, Time "MAXWAIT";
        /// Waits for a CPU by length, keyed by the upper bound in µs, a power of two.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        runq_hist: BTreeMap<u64, u64>, sum_buckets, List "WAIT_HIST";
        /// Uninterruptible sleep, summed over threads.
        blocked_ns: Option<Nanos>, sum, Share "BLOCK", metric "blocked_seconds_total";
        /// Wall time in which none of its threads ran or was runnable.
        idle_ns: Option<Nanos>, sum, Share "IDLE";
        /// Time off the CPU and not runnable, by reason, summed over the threads that were active.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        sleep_ns: BTreeMap<Reason, Nanos>, sum_buckets, List "SLEEPS", metric "sleep_seconds_total" by "reason";
        /// Page faults that had to wait for storage.
        major_faults: Option<u64>, sum, Count "MAJFLT";
        /// Times it left a CPU.
        switches: Option<u64>, sum, Count "SWITCH", metric "switches_total";
        /// Times it left a CPU while still runnable.
        preemptions: Option<u64>, sum, Count "PREEMPT";
        /// Moves between CPUs.
        migrations: Option<u64>, sum, Count "MIGR";
        /// Where it ran longest.
        top_cpu: Option<CpuId>, derived, Id "CPU";
        /// Where it waited longest.
        runq_cpu: Option<CpuId>, derived, Id "WAITCPU";
        /// Times it was woken from sleep.
        wakeups: Option<u64>, sum, Count "WAKE", metric "wakeups_total";
        /// Wakeups by a timer.
        wakeups_timer: Option<u64>, sum, Count "W_TIMER";
        /// Wakeups by an interrupt other than a timer.
        wakeups_irq: Option<u64>, sum, Count "W_IRQ";
        /// Wakeups by another task.
        wakeups_task: Option<u64>, sum, Count "W_TASK";
        /// Times a CPU left idle to run it.
        idle_exits: Option<u64>, sum, Count "IDLE_EXITS";
        /// The CPU idle time that those exits ended.
        idle_ended_ns: Option<Nanos>, sum, Time "IDLE_ENDED";
        /// `idle_ended_ns` by idle state.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        cstate_ns: BTreeMap<Arc<str>, Nanos>, sum_buckets, List "CSTATES";
        /// On-CPU time by 100 MHz band, keyed by the band's lower edge.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        mhz_hist: BTreeMap<u32, Nanos>, sum_buckets, List "MHZ_HIST";
        /// Its share of package energy, by cycles. An estimate.
        energy_uj_est: Option<u64>, sum, Count "UJ_EST";
        /// Hardware limits that were active where it ran.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        limited_by: BTreeMap<Arc<str>, bool>, union, List "LIMITED_BY";
        /// Counts of the perf events named with `-e`.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        events: BTreeMap<Arc<str>, u64>, sum_each, List "EVENTS";
    }
}

/// A row's use of one CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub cpu: CpuId,
    pub run: Nanos,
    pub runq: Nanos,
    pub cycles: Cycles,
}

impl Place {
    /// The CPU with the most of some time, if there is any.
    pub fn longest(places: &[Self], time: fn(&Self) -> Nanos) -> Option<CpuId> {
        let used = places.iter().filter(|place| time(place) > Nanos::ZERO);
        used.max_by_key(|place| time(place)).map(|place| place.cpu)
    }
}

/// The one way to add rows. A sum starts as its first part: a default row measured nothing, so a
/// sum with it has nothing either.
impl AddAssign<&Row> for Row {
    fn add_assign(&mut self, later: &Row) {
        if self.places.is_empty() {
            self.usage.places().for_each(|place| book(&mut self.places, place));
        }
        match &later.places[..] {
            [] => later.usage.places().for_each(|place| book(&mut self.places, place)),
            places => places.iter().for_each(|&place| book(&mut self.places, place)),
        }
        // A process's own row has the idle time for its rows in other cgroups too.
        let idle = match (self.other_cgroup == Some(true), later.other_cgroup == Some(true)) {
            (false, true) => self.usage.idle_ns,
            (true, false) => later.usage.idle_ns,
            _ => None,
        };
        let is_of_two_releases =
            self.usage.runq_wake_ns.is_some() != later.usage.runq_wake_ns.is_some();
        self.combine(later);
        self.other_cgroup = self.other_cgroup.and(later.other_cgroup);
        let usage = &mut self.usage;
        usage.idle_ns = usage.idle_ns.or(idle);
        if is_of_two_releases {
            // The older release recorded neither map, so a sum would cover only part of the time.
            (usage.sleep_ns, usage.runq_hist) = Default::default();
        }
        usage.top_cpu = Place::longest(&self.places, |at| at.run).or(usage.top_cpu);
        usage.runq_cpu = Place::longest(&self.places, |at| at.runq).or(usage.runq_cpu);
    }
}

/// What to call a task: its `program` where that tells more than its `comm`. A name that the task
/// chose itself, or that a link gave it, is the one its users know.
pub fn best_name<'a>(comm: Option<&'a str>, program: Option<&'a str>) -> Option<&'a str> {
    let tells_more =
        |program: &&str| comm.is_none_or(|comm| program.contains(comm) || program.contains(' '));
    program.filter(tells_more).or(comm)
}

impl Row {
    pub fn name(&self) -> Option<&str> {
        best_name(self.comm.as_deref(), self.program.as_deref())
    }

    /// The cgroup whose quota throttles it, if any does.
    pub fn quota_path(&self) -> Option<&str> {
        self.quota_cgroup.as_deref().or(self.cgroup.cgroup.as_deref())
    }

    /// `None` if there is no part.
    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Row>) -> Option<Row> {
        let mut parts = parts.into_iter();
        let mut sum = parts.next()?.clone();
        parts.for_each(|part| sum += part);
        Some(sum)
    }
}

impl Usage {
    /// The part of `runq_ns` that another task or a quota caused.
    pub fn cpu_wait(&self) -> Option<Nanos> {
        Some(self.runq_ns? - self.runq_wake_ns.unwrap_or_default())
    }

    /// The reason with the most sleep.
    pub fn main_sleep(&self) -> Option<Reason> {
        self.sleep_ns.iter().max_by_key(|(_, time)| **time).map(|(&reason, _)| reason)
    }

    /// A time that 99 in 100 waits for a CPU did not exceed: the upper bound of a bucket.
    pub fn runq_p99(&self) -> Option<Nanos> {
        let all: u128 = self.runq_hist.values().map(|&count| u128::from(count)).sum();
        let mut seen = 0;
        let (bound, _) = self.runq_hist.iter().find(|&(_, &count)| {
            seen += u128::from(count);
            seen * 100 >= all * 99
        })?;
        // `runq_max_ns` has only the part of a wait that lies in its interval.
        let (bound, longest) = (Nanos(bound.saturating_mul(1000)), self.runq_max_ns);
        Some(longest.filter(|longest| longest.0 > bound.0 / 2).map_or(bound, |max| max.min(bound)))
    }

    /// A recorded row names only the CPUs where it ran and waited longest, so they get all of it.
    fn places(&self) -> impl Iterator<Item = Place> + use<> {
        let at = |cpu| Place { cpu, ..Place::default() };
        let ran = self.top_cpu.zip(self.run_ns).map(|(cpu, run)| Place { run, ..at(cpu) });
        let waited = self.runq_cpu.zip(self.runq_ns).map(|(cpu, runq)| Place { runq, ..at(cpu) });
        ran.into_iter().chain(waited)
    }
}

fn book(places: &mut Vec<Place>, part: Place) {
    match places.iter_mut().find(|place| place.cpu == part.cpu) {
        Some(place) => {
            place.run += part.run;
            place.runq += part.runq;
            place.cycles += part.cycles;
        }
        None => places.push(part),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn total(parts: &[Value]) -> Value {
        let mut rows =
            parts.iter().map(|part| serde_json::from_value::<Row>(part.clone()).unwrap());
        let mut total = rows.next().unwrap();
        rows.for_each(|row| total += &row);
        json!(total)
    }

    #[test]
    fn a_sum_that_lacks_a_part_is_left_out() {
        let whole =
            json!({"run_ns": 1, "idle_ns": 2, "energy_uj_est": 3, "events": {"a": 4, "b": 5}});
        let part = json!({"run_ns": 1, "events": {"a": 4}});
        for parts in [[&whole, &part, &whole], [&part, &whole, &whole], [&whole, &whole, &part]] {
            assert_eq!(total(&parts.map(Value::clone)), json!({"run_ns": 3, "events": {"a": 12}}));
        }
    }

    #[test]
    fn a_row_in_another_cgroup_leaves_the_idle_time_alone() {
        let (own, other) =
            (json!({"run_ns": 5, "idle_ns": 2}), json!({"run_ns": 1, "other_cgroup": true}));
        assert_eq!(total(&[other.clone(), own, other]), json!({"run_ns": 7, "idle_ns": 2}));
    }

    #[test]
    fn a_part_from_before_sleeps_were_measured_leaves_them_out() {
        let new = json!({"runq_wake_ns": 0, "sleep_ns": {"disk": 2}});
        assert_eq!(total(&[new.clone(), new.clone()])["sleep_ns"], json!({"disk": 4}));
        assert_eq!(total(&[new.clone(), json!({}), new]), json!({}));
    }

    #[test]
    fn p99_is_the_bucket_that_holds_the_99th_wait_in_100() {
        let p99 = |slow: u64, longest: u64| {
            let usage =
                json!({"runq_hist": {"4": 100 - slow, "4096": slow}, "runq_max_ns": longest});
            serde_json::from_value::<Usage>(usage).unwrap().runq_p99().unwrap().0
        };
        assert_eq!(
            [p99(1, 3_000_000), p99(2, 3_000_000), p99(2, 9)],
            [4_000, 3_000_000, 4_096_000]
        );
    }

    #[test]
    fn the_top_cpu_is_that_of_the_sum() {
        let on = |cpu, run| json!({"top_cpu": cpu, "run_ns": run});
        assert_eq!(total(&[on(0, 5), on(1, 3), on(1, 3), on(2, 4)])["top_cpu"], 1);
    }
}
