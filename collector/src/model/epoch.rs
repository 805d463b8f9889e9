//! What the programs added up between two cuts. An interval is one epoch or several.

use procfreq_common::{
    CpuRow, Edge, EventCounts, Grid, Histogram, Holders, INSTANTS, Identity, Spell, Stamp, Totals,
    left, lost,
};

use crate::record::Notice;
use crate::units::CpuId;

#[derive(Clone, Debug, Default)]
pub struct Epoch {
    /// Its `start` is the epoch's.
    pub grid: Grid,
    pub end: u64,
    /// The boot clock less the monotonic clock.
    pub suspended: u64,
    pub cpus: Vec<CpuEpoch>,
    /// If an interval ends here: threads that fell asleep from this time on are pending too.
    pub sleepers_since: Option<u64>,
    /// Threads with a spell that [`Self::needs`], and those that were asked for.
    /// A thread can be in it twice.
    pub pending: Vec<Pending>,
    /// The process of each thread that was alive at the end, sorted.
    pub alive: Vec<ProcessKey>,
    /// The IDs of those threads' cgroups and programs, with repeats, each with a thread's slot.
    pub names_in_use: Vec<(u64, u32)>,
    /// The collector's process ID on the host.
    pub loader: u32,
    /// The `tree` of the command that it has started last.
    pub tree: u32,
    /// What the CPUs that are not observed have lost.
    pub lost_elsewhere: [u64; lost::COUNT],
    /// How many rows and pending threads lack a name, because the ring of messages was full.
    pub names_lost: u64,
    pub recursion_misses: u64,
    pub notices: Vec<Notice>,
}

#[derive(Clone, Debug, Default)]
pub struct CpuEpoch {
    pub cpu: CpuId,
    /// At the start and at the end. `None` if it was not observed, and has only exits to report.
    pub totals: Option<(Totals, Totals)>,
    pub skew: u64,
    pub rows: Vec<CpuRow>,
    /// The `row` in each one's head is an index into `rows`.
    pub edges: Vec<Edge>,
    /// For each sampling instant, the index in `rows` of the thread that was on the CPU. It is
    /// empty if none ever was.
    pub holders: Vec<Option<u32>>,
    /// Beside `rows`, or empty.
    pub event_counts: Vec<EventCounts>,
    /// Beside `rows`, or empty.
    pub histograms: Vec<Histogram>,
}

/// A spell that no row of the epoch has taken. If the thread still sleeps, its cause says why.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pending {
    pub who: Identity,
    pub spell: Spell,
    pub cpu: CpuId,
}

impl Epoch {
    /// Whether a spell that is open at the end adds to the records.
    pub fn needs(&self, spell: &Spell) -> bool {
        spell.left != Stamp::NONE
            && spell.left.time() < self.end
            && (spell.left.tag() == left::BLOCKED
                || spell.ready(self.end) < self.end
                || self.sleepers_since.is_some_and(|since| spell.left.time() >= since))
    }

    pub fn is_alive(&self, process: ProcessKey) -> bool {
        self.alive.binary_search(&process).is_ok()
    }

    /// Who each row and each pending thread is.
    pub fn identities(&self) -> impl Iterator<Item = &Identity> {
        let rows = self.cpus.iter().flat_map(|cpu| &cpu.rows).map(|row| &row.who);
        rows.chain(self.pending.iter().map(|pending| &pending.who))
    }
}

/// Spreads the runs that the programs noted over their instants. `rows` have serials that follow
/// each other, and there is at least one.
pub fn holders_by_instant(runs: &Holders, rows: &[CpuRow]) -> Vec<Option<u32>> {
    let mut holders = vec![None; INSTANTS as usize];
    for (last, run) in runs.iter().enumerate() {
        let row = run.serial.wrapping_sub(rows[0].head.serial);
        if let Some(held) = holders.get_mut(run.first as usize..=last)
            && (row as usize) < rows.len()
        {
            held.fill(Some(row));
        }
    }
    holders
}

/// Tells a process from any other with the same PID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessKey(u64, u32);

impl ProcessKey {
    pub fn of(who: &Identity) -> Self {
        Self(who.process_born, who.host_pid)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadKey(u64, u32);

impl ThreadKey {
    pub fn of(who: &Identity) -> Self {
        Self(who.born, who.host_tid)
    }
}

/// A name that the kernel ended with a NUL. Bytes that are not UTF-8 become U+FFFD.
pub fn name_from(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
}
