//! Ends an epoch, and takes out what the programs added up in it.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
use bytemuck::Pod;
use foldhash::HashMap;
use procfreq_common::{
    CpuRow, CpuState, Edge, EventCounts, FINE_INSTANTS, Grid, Histogram, Holders, Op, Shared,
    Totals, ZoneKey, ZoneSums, message, pool,
};

use super::cpus::Cpus;
use super::pool::{Pool, Unread};
use super::programs::Programs;
use super::scan::{Scan, Threads};
use super::sizes::Sizes;
use super::start::Request;
use super::table::Table;
use crate::model::epoch::{CpuEpoch, Epoch, Pending, ProcessKey, holders_by_instant};
use crate::units::CpuId;

/// The attached programs and their maps.
pub struct Tracer {
    pub(super) programs: Programs,
    request: Request,
    sizes: Sizes,
    cpus: Cpus,
    /// By CPU number, its totals at the last cut.
    totals: Vec<Totals>,
    /// The grid of the epoch that is running.
    grid: Grid,
    recursion_misses: u64,
    shared: Table<u32, Shared>,
    states: Table<u32, CpuState>,
    threads: Threads,
    zones: Table<ZoneKey, ZoneSums>,
    rows: Pool<CpuRow>,
    edges: Pool<Edge>,
    holders: Table<u32, Holders>,
    event_counts: Table<u32, EventCounts>,
    histograms: Table<u32, Histogram>,
    named: Table<u64, u8>,
    messages: RingBuf<MapData>,
    logger: EbpfLogger<&'static dyn log::Log>,
}

impl Tracer {
    pub(super) fn new(
        mut programs: Programs,
        request: Request,
        sizes: Sizes,
        cpus: Cpus,
    ) -> Result<Self> {
        let ebpf = &mut programs.ebpf;
        Ok(Self {
            request,
            cpus,
            totals: vec![Totals::default(); sizes.cpu_numbers as usize],
            grid: Grid::default(),
            recursion_misses: 0,
            shared: Table::take(ebpf, ".data.shared")?,
            states: Table::take(ebpf, "CPUS")?,
            threads: Threads::new(ebpf, sizes.threads)?,
            zones: Table::take(ebpf, "ZONES")?,
            rows: Pool::new(ebpf, "ROWS", sizes.pools[pool::ROWS], sizes.cpu_numbers)?,
            edges: Pool::new(ebpf, "EDGES", sizes.pools[pool::EDGES], sizes.cpu_numbers)?,
            holders: Table::take(ebpf, "HOLDERS")?,
            event_counts: Table::take(ebpf, "EVENT_COUNTS")?,
            histograms: Table::take(ebpf, "HISTOGRAMS")?,
            named: Table::take(ebpf, "NAMED")?,
            messages: ebpf.take_map("MESSAGES").context("no message ring")?.try_into()?,
            logger: EbpfLogger::init(ebpf)?,
            programs,
            sizes,
        })
    }

    /// The observed CPUs that were online at the last cut.
    pub fn online(&self) -> Vec<CpuId> {
        self.cpus.online()
    }

    /// Whether the hypervisor had reported any stolen time by the last cut.
    pub fn has_seen_steal(&self) -> bool {
        self.totals.iter().any(|totals| totals.steal > 0)
    }

    /// Readable when [`Self::read_messages`] should be called.
    pub fn messages(&self) -> BorrowedFd<'_> {
        self.messages.as_fd()
    }

    /// Gives each name that has come to `learn`. Returns whether a pool is filling up, so that the
    /// epoch should end early.
    pub fn read_messages(&mut self, mut learn: impl FnMut(u32, &[u8])) -> bool {
        let mut is_filling = false;
        while let Some(bytes) = self.messages.next() {
            match bytes.first_chunk().copied().map(u32::from_ne_bytes) {
                None | Some(message::FILLING) => is_filling = true,
                Some(kind) => learn(kind, &bytes),
            }
        }
        is_filling
    }

    /// Has the programs send a name again if they meet it again.
    pub fn forget_name(&self, id: u64) {
        // The map drops old entries by itself, so this one may be gone.
        let _ = self.named.remove(id);
    }

    /// Has the programs send the names of the cgroups of the thread in `slot`.
    pub fn name_cgroups(&self, slot: u32) -> Result<()> {
        self.programs.run(None, Op::NameCgroups, &[slot.into()]).map(drop)
    }

    /// The processes that this one has started so far are no longer its tree.
    pub fn begin_tree(&self) -> Result<()> {
        self.programs.run(None, Op::NewTree, &[]).map(drop)
    }

    /// Ends the epoch and begins one that is planned to last `length`. `sleepers_since` is as in
    /// [`Epoch`]. `at_cut` runs as soon as every CPU has passed the cut.
    pub fn cut(
        &mut self,
        length: Duration,
        sleepers_since: Option<u64>,
        at_cut: impl FnOnce(),
    ) -> Result<Epoch> {
        let mut epoch = Epoch { grid: self.grid, sleepers_since, ..Epoch::default() };
        self.cpus.discover(&self.request, &mut epoch.notices)?;
        let step = (length.as_nanos() as u64).div_ceil(FINE_INSTANTS);
        let [rows, edges] = self.sizes.chunks_before_cut(self.threads.count).map(u64::from);
        self.programs.run(None, Op::Cut, &[step, rows, edges])?;
        self.cpus.flush(&self.programs, &mut epoch.notices)?;
        at_cut();
        let shared = self.shared.get(0)?[0];
        (self.grid, epoch.end, epoch.suspended) =
            (shared.grid, shared.grid.start, shared.suspended);
        (epoch.loader, epoch.tree) = (shared.loader, shared.tree as u32);

        // The threads must be read before the rows. A spell or an exit moves from the one to the
        // other, and is written there before it is cleared here, so this order misses none.
        let (programs, request) = (&self.programs, &self.request);
        let mut scan = Scan { programs, request, epoch: &mut epoch, throttled: HashMap::default() };
        (self.threads.for_each(|thread| scan.visit(thread)))
            .context("cannot read the table of threads")?;
        for (state, cpu) in self.states.get(0)?.iter().zip((0..self.totals.len() as u32).map(CpuId))
        {
            self.drain(cpu, state, &mut epoch)
                .with_context(|| format!("cannot read the rows of CPU {cpu}"))?;
            if self.cpus.is_online(cpu) {
                self.cpus.revive(cpu, state);
            }
        }
        epoch.alive.sort_unstable();
        let misses = self.programs.recursion_misses();
        epoch.recursion_misses =
            misses.saturating_sub(std::mem::replace(&mut self.recursion_misses, misses));
        self.logger.flush();
        Ok(epoch)
    }

    /// Takes what has been charged to zones so far.
    pub fn take_zones(&self) -> Result<Vec<(ZoneKey, ZoneSums)>> {
        let mut zones = Vec::new();
        self.zones.for_each(|key, sums| zones.push((key, *sums)))?;
        zones.iter().try_for_each(|(key, _)| self.zones.remove(*key))?;
        Ok(zones)
    }

    /// Takes a CPU's closed rows and edges, and looks into its open rows for what began before the cut.
    fn drain(&mut self, cpu: CpuId, state: &CpuState, epoch: &mut Epoch) -> Result<()> {
        let before = self.totals[cpu.0 as usize];
        let (row_cursor, edge_cursor) = (&state.cursors[pool::ROWS], &state.cursors[pool::EDGES]);
        let mut rows = self.rows.read(cpu.0, row_cursor)?;
        let mut edges = self.edges.read(cpu.0, edge_cursor)?;
        let closed_rows = self.rows.closed(cpu.0, row_cursor);
        let (after, row_count, edge_count, holders) = match state.grid.start {
            // A CPU that is not observed passes no cut, and has rows only for exits.
            0 => {
                let (now, then) = (state.totals.lost, before.lost);
                (0..now.len())
                    .for_each(|cause| epoch.lost_elsewhere[cause] += now[cause] - then[cause]);
                let closed = rows.entries.iter().take(closed_rows);
                let count = closed.take_while(|row| row.exited_at <= epoch.end).count();
                (Totals { lost: now, ..before }, count, 0, None)
            }
            start if start == epoch.end => {
                let closed_edges = self.edges.closed(cpu.0, edge_cursor);
                (state.at_cut, closed_rows, closed_edges, Some(state.holders_index() ^ 1))
            }
            // It went offline before the cut, and passes that before it writes again.
            _ => (state.totals, usize::MAX, usize::MAX, Some(state.holders_index())),
        };

        // These lie beside the rows, so they are read before the chunks are given back.
        let mut event_counts = beside(&self.event_counts, &rows, !self.request.events.is_empty())?;
        let mut histograms = beside(&self.histograms, &rows, self.request.histogram)?;
        self.edges.take(cpu.0, &mut edges, edge_count)?;
        for row in self.rows.take(cpu.0, &mut rows, row_count)? {
            epoch.alive.push(ProcessKey::of(&row.who));
            let slot = u32::MAX;
            epoch
                .names_in_use
                .extend([row.who.cgroup, row.who.cpu_cgroup, row.who.program].map(|id| (id, slot)));
            if epoch.needs(&row.carried) || self.request.is_chosen(&row.who, epoch) {
                epoch.pending.push(Pending { who: row.who, spell: row.carried, cpu });
            }
        }
        let count = rows.entries.len();
        event_counts.truncate(count);
        histograms.truncate(count);
        self.totals[cpu.0 as usize] = after;

        // An edge names its row by its place in the pool, and from here on by its place in the epoch.
        let places: HashMap<u32, u32> = rows.indices().zip(0..count as u32).collect();
        edges.entries.retain_mut(|edge| {
            places.get(&edge.head.row).map(|&place| edge.head.row = place).is_some()
        });
        let holders = match holders.filter(|_| count > 0 && !self.request.only_cpus) {
            Some(index) => holders_by_instant(&self.holders.get(index)?[0], &rows.entries),
            None => Vec::new(),
        };
        // The first totals of a CPU are only its baseline.
        let totals = (before.until != 0 && after.until != before.until).then_some((before, after));
        if totals.is_some() || count > 0 {
            epoch.cpus.push(CpuEpoch {
                cpu,
                totals,
                skew: state.skew,
                rows: rows.entries,
                edges: edges.entries,
                holders,
                event_counts,
                histograms,
            });
        }
        Ok(())
    }
}

/// Reads the entries of a table that has one for each row, if it `is_used`.
fn beside<V: Pod>(table: &Table<u32, V>, rows: &Unread<CpuRow>, is_used: bool) -> Result<Vec<V>> {
    let mut values = Vec::new();
    for run in rows.runs.iter().filter(|_| is_used) {
        let start = values.len();
        values.resize(start + run.count as usize, V::zeroed());
        table.read_range(run.first, &mut values[start..])?;
    }
    Ok(values)
}
