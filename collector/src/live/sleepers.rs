//! Asks `/proc` which program a process runs, for those that have not run since the start.
//!
//! Reading a command line takes the process's memory lock, which a stuck process can hold for ever.
//! So another thread does it, and is given up on if it takes long.

use std::fs::{self, File};
use std::io::Read;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use foldhash::HashMap;
use procfreq_common::{Identity, MAX_JAVA_COMMAND_LINE};

use crate::model::epoch::{Epoch, ProcessKey, name_from};
use crate::model::program::Program;

/// For one process.
const PATIENCE: Duration = Duration::from_millis(200);
/// While this many threads that have been given up on are still stuck, no more are started.
const MAX_STUCK: usize = 16;

pub struct Sleepers {
    /// `None` for a process that could not be read, and is not tried again.
    known: HashMap<ProcessKey, Option<Arc<Program>>>,
    keeps_cmdline: bool,
    stuck: Vec<JoinHandle<()>>,
}

impl Sleepers {
    pub fn new(keeps_cmdline: bool) -> Self {
        Self { known: HashMap::default(), keeps_cmdline, stuck: Vec::new() }
    }

    pub fn get(&self, who: &Identity) -> Option<Arc<Program>> {
        self.known.get(&ProcessKey::of(who))?.clone()
    }

    /// Reads those of `tasks` that are new and alive, and forgets the processes that have gone.
    pub fn look_up(&mut self, mut tasks: Vec<Identity>, epoch: &Epoch) {
        let mut keys: Vec<ProcessKey> = tasks.iter().map(ProcessKey::of).collect();
        keys.sort_unstable();
        self.known.retain(|key, _| epoch.is_alive(*key) || keys.binary_search(key).is_ok());
        tasks.retain(|who| {
            let key = ProcessKey::of(who);
            who.pid != 0 && epoch.is_alive(key) && !self.known.contains_key(&key)
        });
        self.stuck.retain(|thread| !thread.is_finished());
        if tasks.is_empty() || self.stuck.len() >= MAX_STUCK || !is_our_proc() {
            return;
        }
        tasks.sort_unstable_by_key(ProcessKey::of);
        tasks.dedup_by_key(|who| ProcessKey::of(who));
        let keys: Vec<ProcessKey> = tasks.iter().map(ProcessKey::of).collect();
        let ((answers, inbox), keeps_cmdline) = (channel(), self.keeps_cmdline);
        let read_all =
            move || _ = tasks.iter().try_for_each(|who| answers.send(read(who, keeps_cmdline)));
        let Ok(reader) = Builder::new().name("procfreq-names".into()).spawn(read_all) else {
            return;
        };
        for key in keys {
            let answer = inbox.recv_timeout(PATIENCE);
            let is_stuck = answer.is_err();
            self.known.insert(key, answer.ok().flatten().map(Arc::new));
            if is_stuck {
                self.stuck.push(reader);
                return;
            }
        }
    }
}

/// A `/proc` of another PID namespace has other processes under our numbers.
fn is_our_proc() -> bool {
    fs::read_link("/proc/self")
        .is_ok_and(|pid| pid.to_str() == Some(&std::process::id().to_string()))
}

fn read(who: &Identity, keeps_cmdline: bool) -> Option<Program> {
    let mut line = Vec::new();
    let file = File::open(format!("/proc/{}/cmdline", who.pid)).ok()?;
    file.take(MAX_JAVA_COMMAND_LINE as u64).read_to_end(&mut line).ok()?;
    // Another user's link needs CAP_SYS_PTRACE.
    let path = fs::read_link(format!("/proc/{}/exe", who.pid)).unwrap_or_default();
    let file = path.file_name().map(|name| name.to_string_lossy());
    let file = file.as_deref().map(|name| name.trim_end_matches(" (deleted)"));
    Program::new(file, &line, &name_from(bytemuck::bytes_of(&who.process_comm)), keeps_cmdline)
}
