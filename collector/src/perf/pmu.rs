//! A performance monitoring unit, as sysfs describes it.

use perf_event_open_sys::bindings::PERF_TYPE_RAW;

use super::Code;
use crate::root::Root;
use crate::spelling::unknown;
use crate::units::CpuId;

const PMU_FOLDER: &str = "sys/bus/event_source/devices";
/// Intel's PMUs for the kinds of core in a hybrid processor.
const HYBRID: [&str; 3] = ["cpu_core", "cpu_atom", "cpu_lowpower"];
const CONFIG_WORDS: [&str; 3] = ["config", "config1", "config2"];

#[derive(Clone, Debug)]
pub struct Pmu {
    pub name: String,
    /// The CPUs that it serves, if it belongs to one kind of core.
    pub cpus: Option<Vec<CpuId>>,
    root: Root,
    folder: String,
}

impl Pmu {
    pub fn find(root: &Root, name: &str) -> Option<Self> {
        // A copied tree can have the device without the bus's link to it.
        let folders = [format!("{PMU_FOLDER}/{name}"), format!("sys/devices/{name}")];
        let is_pmu = |at: &String| ["type", "cpus"].iter().any(|f| root.path(at).join(f).is_file());
        let folder = folders.into_iter().find(is_pmu)?;
        let cpus = root.cpu_list(&format!("{folder}/cpus")).ok();
        Some(Self { name: name.to_owned(), cpus, root: root.clone(), folder })
    }

    pub(super) fn names(root: &Root) -> Vec<String> {
        root.names(PMU_FOLDER)
    }

    /// The PMUs that count cycles and instructions: one for each kind of core, or none.
    pub fn of_cores(root: &Root) -> Vec<Self> {
        if let Some(only) = Self::find(root, "cpu") {
            return vec![only];
        }
        let mut names = Self::names(root);
        names.extend(HYBRID.map(String::from));
        names.sort();
        names.dedup();
        let pmus = names.iter().filter_map(|name| Self::find(root, name));
        pmus.filter(|pmu| pmu.cpus.as_ref().is_some_and(|cpus| !cpus.is_empty())).collect()
    }

    /// If several CPUs share each of its counters: the CPUs on which the kernel reads them.
    pub fn readers(&self) -> Option<Vec<CpuId>> {
        let mask = self.root.cpu_list(&format!("{}/cpumask", self.folder));
        mask.ok().filter(|_| self.cpus.is_none())
    }

    /// What one count of a listed event is worth, in the event's unit.
    pub fn scale(&self, event: &str) -> Option<f64> {
        self.text(&format!("events/{event}.scale"))?.parse().ok()
    }

    /// The names of the events that it lists.
    pub fn events(&self) -> Vec<String> {
        let mut names = self.root.names(format!("{}/events", self.folder));
        names.retain(|name| !name.contains('.'));
        names
    }

    fn text(&self, file: &str) -> Option<String> {
        self.root.text(format!("{}/{file}", self.folder)).ok()
    }

    fn kind(&self) -> Result<u32, String> {
        (self.text("type").and_then(|text| text.parse().ok()))
            .ok_or_else(|| format!("sysfs gives no type for the {} PMU", self.name))
    }

    /// Directs a generic or raw event at this core PMU.
    pub(super) fn adopt(&self, mut code: Code) -> Result<Code, String> {
        if code.kind == PERF_TYPE_RAW {
            code.kind = self.kind()?;
        } else if HYBRID.contains(&self.name.as_str()) {
            // Arm's driver picks the PMU by CPU, and older ones refuse these bits.
            code.config[0] |= u64::from(self.kind()?) << 32;
        }
        Ok(code)
    }

    /// Encodes terms such as `event=0x3c,edge`, among which may be the name of a listed event.
    pub fn encode(&self, terms: &str) -> Result<Code, String> {
        let mut code = Code { kind: self.kind()?, ..Code::default() };
        let events = self.events();
        for term in terms.split(',').map(str::trim) {
            let listed = events.iter().find(|event| event.eq_ignore_ascii_case(term));
            match listed.and_then(|event| self.text(&format!("events/{event}"))) {
                Some(terms) => terms.split(',').try_for_each(|term| self.set(term, &mut code))?,
                None => self.set(term, &mut code)?,
            }
        }
        Ok(code)
    }

    fn set(&self, term: &str, code: &mut Code) -> Result<(), String> {
        let (name, value) = term.split_once('=').unwrap_or((term, "1"));
        let (name, value) = (name.trim(), value.trim());
        let format = match name {
            "name" | "period" => return Ok(()),
            _ if CONFIG_WORDS.contains(&name) => Some(format!("{name}:0-63")),
            _ => self.text(&format!("format/{name}")),
        };
        let Some(format) = format else {
            let (what, known) = match term.contains('=') {
                true => ("term", self.root.names(format!("{}/format", self.folder))),
                false => ("event", self.events()),
            };
            let what = format!("{what} of this host's {} PMU", self.name);
            return Err(unknown(&what, name, known.iter().map(String::as_str)));
        };
        let number = match value.to_lowercase().strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => value.parse(),
        };
        let number = number.map_err(|_| format!("{name} needs a number, not {value:?}"))?;
        deposit(&format, number, &mut code.config)
            .ok_or_else(|| format!("{value} does not fit in {name}, which is {format}"))
    }
}

/// Spreads `value` over the bits that a format such as `config:0-7,32-35` names, lowest first.
fn deposit(format: &str, mut value: u64, config: &mut [u64; 3]) -> Option<()> {
    let (word, ranges) = format.split_once(':')?;
    let word = &mut config[CONFIG_WORDS.iter().position(|&known| known == word)?];
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        for bit in low.parse::<u32>().ok()?..=high.parse().ok()? {
            *word = *word & !1u64.checked_shl(bit)? | (value & 1) << bit;
            value >>= 1;
        }
    }
    (value == 0).then_some(())
}
