//! CPU quotas, and the throttling that they caused between two samples.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::controller::{Controller, REMEDY, Throttling, identity};
use crate::model::names::{Level, Quota};

/// Quotas are read again after this long, so that short intervals stay cheap.
const QUOTA_LIFETIME: Duration = Duration::from_millis(500);
/// The walk at the start stops here. Each further cgroup's first sample then has no throttling.
const MAX_WALK: usize = 4096;
/// Baselines of removed cgroups are not looked for while there are fewer than this.
const MIN_SWEEP: usize = 256;

/// Samples the CPU controller.
#[derive(Debug)]
pub struct Quotas {
    controller: Result<Controller, String>,
    /// Each cgroup's own quota, as read since `quotas_since`.
    quotas: HashMap<PathBuf, Option<u64>>,
    quotas_since: Instant,
    baselines: Baselines,
}

/// The last counters read, by the cgroup's identity, which a rename keeps. A throttled task counts as active, so the
/// counters of a cgroup stand still while it is not sampled, and its baseline stays good.
#[derive(Debug, Default)]
struct Baselines {
    by_id: HashMap<u64, (PathBuf, Throttling)>,
    /// The walk saw every cgroup, so one that is not listed started from zero.
    complete: bool,
    sweep_at: usize,
}

impl Quotas {
    /// `root` is where the host's `/` is mounted.
    pub fn open(root: &Path) -> Self {
        let controller = Controller::find(root);
        let baselines = controller.as_ref().map(Baselines::take).unwrap_or_default();
        Self { controller, quotas: HashMap::new(), quotas_since: Instant::now(), baselines }
    }

    /// Why some or all quotas cannot be seen.
    pub fn unavailable(&self) -> Option<String> {
        match &self.controller {
            Err(reason) => Some(reason.clone()),
            Ok(Controller { top, .. }) if top.is_empty() => None,
            Ok(Controller { top, .. }) => {
                Some(format!("only quotas at or below {top} can be seen; {REMEDY}"))
            }
        }
    }

    /// The limits on those of `paths` that have one, with the throttling since the last call.
    pub fn sample(&mut self, paths: &[&str]) -> HashMap<String, Quota> {
        let Ok(controller) = &self.controller else { return HashMap::new() };
        if self.quotas_since.elapsed() >= QUOTA_LIFETIME {
            self.quotas.clear();
            self.quotas_since = Instant::now();
        }
        // Siblings share their ancestors, whose counters must advance once.
        let mut changes: HashMap<PathBuf, Option<Throttling>> = HashMap::new();
        let mut limit = |path: &str| {
            let folder = controller.folder(path)?;
            let (mut tightest, mut longest, mut throttled) = (None, None, Level::default());
            let levels = folder.ancestors().take_while(|up| up.starts_with(&controller.mount));
            for (steps_up, level) in levels.enumerate() {
                let quota = self.quotas.entry(level.to_owned());
                let Some(quota) = *quota.or_insert_with(|| controller.quota_pct(level)) else {
                    continue;
                };
                let change = changes.entry(level.to_owned());
                let change = change.or_insert_with(|| self.baselines.advance(controller, level));
                let is_tighter = tightest.is_none_or(|tightest| quota < tightest);
                let [time, most] = [*change, longest].map(|it| it.map(|it: Throttling| it.time));
                if time > most || (time == most && is_tighter) {
                    (longest, throttled) = (*change, Level { steps_up, quota_pct: quota });
                }
                tightest = if is_tighter { Some(quota) } else { tightest };
            }
            Some(Quota {
                quota_pct: tightest?,
                level: throttled,
                throttled_ns: longest.map(|change| change.time),
                throttled_periods: longest.map(|change| change.periods),
                quota_periods: longest.map(|change| change.all_periods),
            })
        };
        let limits = paths.iter().filter_map(|&path| Some((path.to_owned(), limit(path)?)));
        let limits = limits.collect();
        self.baselines.sweep();
        limits
    }
}

impl Baselines {
    fn take(controller: &Controller) -> Self {
        let mut by_id = HashMap::new();
        let mut folders = vec![controller.mount.clone()];
        for _ in 0..MAX_WALK {
            let Some(folder) = folders.pop() else { break };
            let Ok(metadata) = folder.metadata() else { continue };
            let throttling = controller.throttling(&folder);
            // A folder with two links has no subfolder. Below one without the controller, none has it.
            if metadata.nlink() != 2 && (throttling.is_some() || folder == controller.mount) {
                let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
                let children = entries.filter(|entry| entry.file_type().is_ok_and(|t| t.is_dir()));
                folders.extend(children.map(|entry| entry.path()));
            }
            if let Some(throttling) = throttling.filter(|found| *found != Throttling::default()) {
                by_id.insert(metadata.ino(), (folder, throttling));
            }
        }
        Self { by_id, complete: folders.is_empty(), sweep_at: MIN_SWEEP }
    }

    /// The throttling since the baseline, which moves to now.
    fn advance(&mut self, controller: &Controller, folder: &Path) -> Option<Throttling> {
        let (id, now) = (identity(folder)?, controller.throttling(folder)?);
        let before = match self.by_id.insert(id, (folder.to_owned(), now)) {
            Some((_, before)) if before.periods <= now.periods => before,
            None if !self.complete && now != Throttling::default() => return None,
            _ => Throttling::default(),
        };
        Some(Throttling {
            time: now.time - before.time,
            periods: now.periods - before.periods,
            all_periods: now.all_periods.saturating_sub(before.all_periods),
        })
    }

    /// Forgets removed cgroups each time the table has doubled.
    fn sweep(&mut self) {
        if self.by_id.len() >= self.sweep_at {
            self.by_id.retain(|id, (folder, _)| identity(folder) == Some(*id));
            self.sweep_at = MIN_SWEEP.max(2 * self.by_id.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Nanos;

    /// A host's tree, with the CPU controller in version 1 or 2.
    struct Tree {
        root: tempfile::TempDir,
        v1: bool,
    }

    impl Tree {
        fn new(v1: bool) -> Self {
            let tree = Self { root: tempfile::tempdir().unwrap(), v1 };
            tree.set("", None, 0);
            let marker = if v1 { "release_agent" } else { "cgroup.controllers" };
            fs::write(tree.folder("").join(marker), "cpuset cpu io\n").unwrap();
            tree
        }

        fn folder(&self, path: &str) -> PathBuf {
            let controller = if self.v1 { "/cpu" } else { "" };
            self.root.path().join(format!("sys/fs/cgroup{controller}{path}"))
        }

        /// Every second period was throttled, for a millisecond.
        fn set(&self, path: &str, pct: Option<u64>, periods: u64) {
            fs::create_dir_all(self.folder(path)).unwrap();
            let write = |file, text: String| fs::write(self.folder(path).join(file), text).unwrap();
            let all = 2 * periods;
            let quota = |none: &str| pct.map_or(none.into(), |pct| (pct * 500).to_string());
            if self.v1 {
                write("cpu.cfs_quota_us", quota("-1") + "\n");
                write("cpu.cfs_period_us", "50000\n".into());
                write(
                    "cpu.stat",
                    format!(
                        "nr_periods {all}\nnr_throttled {periods}\nthrottled_time {periods}000000\n"
                    ),
                );
            } else {
                write("cpu.max", quota("max") + " 50000\n");
                write(
                    "cpu.stat",
                    format!(
                        "nr_periods {all}\nnr_throttled {periods}\nthrottled_usec {periods}000\n"
                    ),
                );
            }
        }
    }

    fn quota(quota_pct: u64, periods: u64) -> Quota {
        let throttled_ns = Some(Nanos(periods * 1_000_000));
        let (throttled_periods, quota_periods) = (Some(periods), Some(2 * periods));
        Quota {
            quota_pct,
            level: Level { steps_up: 0, quota_pct },
            throttled_ns,
            throttled_periods,
            quota_periods,
        }
    }

    #[test]
    fn an_ancestors_throttling_reaches_each_child_once() {
        for tree in [true, false].map(Tree::new) {
            tree.set("/pod", Some(20), 100);
            tree.set("/pod/a", Some(150), 0);
            tree.set("/free", None, 0);
            let mut quotas = Quotas::open(tree.root.path());
            assert_eq!(quotas.unavailable(), None);
            tree.set("/pod", Some(20), 107);
            let sample = quotas.sample(&["/", "/free", "/pod/a", "/pod/removed"]);
            let of_pod = |periods| Quota {
                level: Level { steps_up: 1, quota_pct: 20 },
                ..quota(20, periods)
            };
            let expected = ["/pod/a", "/pod/removed"].map(|path| (path.into(), of_pod(7)));
            assert_eq!(sample, expected.into());
            assert_eq!(sample["/pod/a"].level.above("/pod/a").unwrap(), "/pod");
            assert_eq!(quotas.sample(&["/pod/a"])["/pod/a"], of_pod(0));
        }
    }

    #[test]
    fn a_later_quota_counts_only_later_throttling() {
        let tree = Tree::new(false);
        tree.set("/old", None, 50);
        let mut quotas = Quotas::open(tree.root.path());
        assert!(quotas.sample(&["/old"]).is_empty());
        tree.set("/old", Some(10), 53);
        tree.set("/new", Some(30), 4);
        quotas.quotas_since -= QUOTA_LIFETIME;
        let sample = quotas.sample(&["/old", "/new"]);
        assert_eq!((sample["/old"], sample["/new"]), (quota(10, 3), quota(30, 4)));
    }

    #[test]
    fn removed_cgroups_are_forgotten() {
        let tree = Tree::new(false);
        let mut quotas = Quotas::open(tree.root.path());
        for path in (0..2 * MIN_SWEEP).map(|job| format!("/job{job}")) {
            tree.set(&path, Some(10), 1);
            assert_eq!(quotas.sample(&[&path])[&path], quota(10, 1));
            // Moved away, so that the next folder does not get its inode number, as no cgroup does.
            fs::rename(tree.folder(&path), tree.root.path().join(&path[1..])).unwrap();
        }
        assert!(quotas.baselines.by_id.len() < MIN_SWEEP);
    }

    #[test]
    fn a_containers_own_mount_is_never_taken_for_the_hosts() {
        let tree = Tree::new(false);
        tree.set("", Some(50), 0);
        fs::write(tree.folder("/cgroup.type"), "domain\n").unwrap();
        let mut quotas = Quotas::open(tree.root.path());
        assert!(quotas.unavailable().unwrap().contains("cgroup namespace"));
        assert!(quotas.sample(&["/", "/other"]).is_empty());

        // Outside a namespace, the mount table says which cgroup it is.
        let own = tree.root.path().join("proc/self");
        fs::create_dir_all(own.join("ns")).unwrap();
        std::os::unix::fs::symlink("cgroup:[4026531835]", own.join("ns/cgroup")).unwrap();
        let point = tree.folder("").canonicalize().unwrap();
        let mount = format!("1 2 0:3 /docker/c {} rw - cgroup2 none rw\n", point.display());
        fs::write(own.join("mountinfo"), mount).unwrap();
        let mut quotas = Quotas::open(tree.root.path());
        assert!(quotas.unavailable().unwrap().contains("/docker/c"));
        let sample = quotas.sample(&["/", "/docker/c", "/docker/cc"]);
        assert_eq!(sample, [("/docker/c".into(), quota(50, 0))].into());
    }
}
