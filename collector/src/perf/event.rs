//! Event names in perf's spelling.

use std::io;

use anyhow::{Context, anyhow};
use perf_event_open_sys::bindings::{PERF_TYPE_RAW, PERF_TYPE_SOFTWARE};

use super::{Code, Counter, Pinned, Pmu, generic, tracepoint, why_slow};
use crate::root::Root;
use crate::spelling::unknown;
use crate::system::policy::Policy;
use crate::units::CpuId;

const MOST_MODIFIERS: usize = 4;

/// A code, and the CPUs on which it holds. `None` is all of them.
type Variant = (Option<Vec<CpuId>>, Code);

/// Something that perf can count.
#[derive(Clone, Debug)]
pub struct Event {
    name: String,
    key: String,
    /// One for each kind of core that has the event.
    variants: Vec<Variant>,
}

impl Event {
    /// Takes a generic name, `rNNNN`, `pmu/name/` or `pmu/term=1,.../`, each with an optional
    /// `u` or `k` modifier, or a tracepoint as `group:name`. An event that several CPUs share is
    /// refused: no task owns its count.
    pub fn parse(root: &Root, name: &str) -> Result<Self, String> {
        let name = name.trim();
        let (mut variants, modifiers, label) = match name.split_once('/') {
            Some((pmu, rest)) => {
                let (terms, modifiers) = rest.split_once('/').unwrap_or((rest, ""));
                let label = terms.split(',').find_map(|term| term.trim().strip_prefix("name="));
                (vec![of_pmu(root, pmu, terms)?], modifiers, label)
            }
            None => {
                let (bare, modifiers) = name.split_once(':').unwrap_or((name, ""));
                // perf's modifiers are a few letters, and a tracepoint's name is a word.
                if modifiers.len() > MOST_MODIFIERS || modifiers.contains('_') {
                    (vec![(None, tracepoint::find(root, bare, modifiers)?)], "", None)
                } else {
                    (of_any_core(root, bare)?, modifiers, None)
                }
            }
        };
        let modifiers = modifiers.trim_start_matches(':');
        if modifiers.contains(|c| c != 'u' && c != 'k') {
            return Err(format!("{name:?} has a modifier other than u (user) and k (kernel)"));
        }
        for (_, code) in variants.iter_mut().filter(|_| !modifiers.is_empty()) {
            code.exclude_user = !modifiers.contains('u');
            code.exclude_kernel = !modifiers.contains('k');
        }
        let key = key_of(label.unwrap_or(name));
        if key.is_empty() {
            return Err(format!("the name in {name:?} needs a letter or a digit"));
        }
        Ok(Self { name: name.to_owned(), key, variants })
    }

    /// Splits `a,pmu/x=1,y=2/,b` into names. A comma between slashes belongs to its event.
    pub fn split_list(list: &str) -> Vec<&str> {
        let mut is_inside = false;
        let names = list.split(|c| {
            is_inside ^= c == '/';
            c == ',' && !is_inside
        });
        names.map(str::trim).filter(|name| !name.is_empty()).collect()
    }

    /// `instructions`, if `cpu` can count it, it is cheap to read at each switch, and it is not
    /// among `named` already.
    pub fn for_ipc(root: &Root, cpu: CpuId, named: &[Self]) -> Option<Self> {
        let event = Self::parse(root, "instructions").ok()?;
        if named.iter().any(|other| other.key == event.key) || event.open(cpu).is_err() {
            return None;
        }
        let here = Pinned::here().ok()?;
        let slow = event.open(here.cpu).ok().and_then(|counter| why_slow(&event, &counter, &here));
        slow.inspect(|why| log::debug!("no IPC without `-e instructions`: {why}"))
            .is_none()
            .then_some(event)
    }

    /// The name as it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name in records, made of `[a-z0-9_]`.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// How the event is encoded for `cpu`. `None` if that kind of core does not have it.
    pub fn code(&self, cpu: CpuId) -> Option<Code> {
        let serves = |cpus: &Vec<CpuId>| cpus.binary_search(&cpu).is_ok();
        let variant = self.variants.iter().find(|(cpus, _)| cpus.as_ref().is_none_or(serves));
        variant.map(|&(_, code)| code)
    }

    /// Starts to count on `cpu`, for all tasks.
    pub fn open(&self, cpu: CpuId) -> anyhow::Result<Counter> {
        let counter = match self.code(cpu) {
            Some(code) => Counter::open(code, cpu).map_err(|error| anyhow!(explain(&error))),
            None => Err(anyhow!("that kind of core does not have it; leave it out with --cpu")),
        };
        counter.with_context(|| format!("cannot count {} on CPU {cpu}", self.name))
    }
}

fn key_of(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_ascii_lowercase()
}

fn generic_or_raw(name: &str) -> Option<Code> {
    generic::find(name).or_else(|| {
        let digits = name.strip_prefix('r')?;
        let config = u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()?;
        Some(Code { kind: PERF_TYPE_RAW, config: [config, 0, 0], ..Code::default() })
    })
}

fn of_pmu(root: &Root, name: &str, terms: &str) -> Result<Variant, String> {
    let pmu = Pmu::find(root, name).ok_or_else(|| {
        unknown("PMU of this host", name, Pmu::names(root).iter().map(String::as_str))
    })?;
    if pmu.readers().is_some() {
        return Err(format!(
            "the {name} PMU counts for several CPUs at once, so its events cannot be charged to \
             a task; `procfreq cpus` shows energy and idle states"
        ));
    }
    let is_core = name == "cpu" || pmu.cpus.is_some();
    let code = match generic_or_raw(terms) {
        Some(code) if is_core && code.kind != PERF_TYPE_SOFTWARE => pmu.adopt(code)?,
        _ => pmu.encode(terms)?,
    };
    Ok((pmu.cpus, code))
}

fn of_any_core(root: &Root, name: &str) -> Result<Vec<Variant>, String> {
    let pmus = Pmu::of_cores(root);
    if let Some(code) = generic_or_raw(name) {
        if code.kind == PERF_TYPE_SOFTWARE || pmus.len() < 2 {
            return Ok(vec![(None, code)]);
        }
        return pmus.iter().map(|pmu| Ok((pmu.cpus.clone(), pmu.adopt(code)?))).collect();
    }
    let lists = |pmu: &&Pmu| pmu.events().iter().any(|event| event.eq_ignore_ascii_case(name));
    let variants: Vec<Variant> = (pmus.iter().filter(lists))
        .map(|pmu| Ok((pmu.cpus.clone(), pmu.encode(name)?)))
        .collect::<Result<_, String>>()?;
    if !variants.is_empty() {
        return Ok(variants);
    }
    let msr = Pmu::find(root, "msr").map(|pmu| pmu.events()).unwrap_or_default();
    if msr.iter().any(|event| event == name) {
        return Ok(vec![of_pmu(root, "msr", name)?]);
    }
    let generic = generic::all().into_iter().map(|(name, _)| name);
    let known: Vec<_> = generic.chain(pmus.iter().flat_map(Pmu::events)).chain(msr).collect();
    Err(unknown("event", name, known.iter().map(String::as_str)))
}

/// The cause and the remedy behind an error from `perf_event_open`.
pub(super) fn explain(error: &io::Error) -> String {
    let advice = match error.raw_os_error().unwrap_or(0) {
        errno @ (libc::EACCES | libc::EPERM | libc::ENOSYS)
            if let Some(policy) = Policy::current().explain_perf(errno) =>
        {
            return policy;
        }
        libc::ENOENT | libc::EOPNOTSUPP => {
            "no PMU here has this event; a guest needs its hypervisor to pass a PMU through"
        }
        libc::EINVAL => "the PMU refuses this event or its modifiers; see `perf list`",
        libc::ENODEV | libc::ENXIO => "that CPU is offline",
        libc::EMFILE | libc::ENFILE => "too many open files; raise the limit (`ulimit -n`)",
        libc::EBUSY => "another program has the PMU to itself; stop it",
        libc::ENOSYS => "the kernel was built without CONFIG_PERF_EVENTS, or a sandbox hides it",
        _ => return error.to_string(),
    };
    advice.to_owned()
}
