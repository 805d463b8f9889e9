//! Routes to temperatures, and to the limits that slow a processor.

use std::collections::BTreeMap;

use super::routes::{OrElse, Route, Zero, absent, all_of};
use super::{Ratings, Survey};
use crate::hardware::cpu_file;
use crate::model::hardware::registers::{self as msr, Status};
use crate::model::hardware::{Counting, Meaning, Quantity, Scope};
use crate::units::CpuId;

const HWMON: &str = "sys/class/hwmon";

struct Thermometer {
    driver: &'static str,
    input: String,
    /// The CPU on which the driver reads it, if that takes one.
    read_on: Option<CpuId>,
}

type Thermometers = BTreeMap<Scope, Vec<Thermometer>>;

impl Survey<'_> {
    /// The package's thermal status register and its limit reasons, where it has them.
    pub(super) fn package_statuses(&self, tj_max: Option<i64>) -> [Option<(u32, Status)>; 2] {
        let thermal = (msr::PACKAGE_THERM_STATUS, Status::of_package(tj_max));
        [self.processor.has_flag("pts").then_some(thermal), self.model.limit_reasons]
    }

    pub(super) fn find_heat(&mut self, ratings: &BTreeMap<u32, Ratings>) {
        // Listing the thermometers is slow, and needless where the registers can be read.
        let mut thermometers = None;
        for (first, cpus) in self.observed_groups(|location| location.core) {
            let tj_max = ratings[&self.location(first).package_id].tj_max;
            let status = (msr::THERM_STATUS, Status::of_core(tj_max));
            let status = self.processor.has_flag("dtherm").then_some(status);
            self.find_thermals(Scope::Core(first), &[cpus], status, tj_max, &mut thermometers);
        }
        for (id, cpus) in self.observed_groups(|location| location.package_id) {
            let (scope, tj_max) = (Scope::Package(id), ratings[&id].tj_max);
            let (planes, [thermal, reasons]) =
                (self.power_planes(&cpus), self.package_statuses(tj_max));
            self.find_thermals(scope, &planes, thermal, tj_max, &mut thermometers);
            // Without the reasons, the thermal status still tells of the power limit.
            let has_flags = self.found.get("thermal_limits").is_some_and(|by| by.contains("MSR"));
            let route = (self.statuses(scope, &planes, reasons)).or_try(|| match has_flags {
                true => Ok(("MSR", Vec::new())),
                false => self.statuses(scope, &planes, thermal),
            });
            self.record("power_limits", scope, route);
        }
    }

    /// The status register gives limits and temperature in one read. hwmon would read it again.
    fn find_thermals(
        &mut self,
        scope: Scope,
        parts: &[Vec<CpuId>],
        status: Option<(u32, Status)>,
        tj_max: Option<i64>,
        thermometers: &mut Option<Thermometers>,
    ) {
        let (feature, level) = match scope {
            Scope::Package(_) => ("package_temperature", "package"),
            _ => ("core_temperature", "core"),
        };
        let flags = self.statuses(scope, parts, status);
        let temperature = match &flags {
            Ok((origin, _)) if tj_max.is_some() => Ok((*origin, Vec::new())),
            Ok(_) => Err(absent("TjMax is not known")),
            Err(misses) => Err(misses.clone()),
        };
        let temperature = temperature.or_try(|| {
            let missing =
                || absent("hwmon has no sensor for it (try `modprobe coretemp` or `k10temp`)");
            let thermometers = thermometers.get_or_insert_with(|| self.thermometers());
            all_of(thermometers.get(&scope).ok_or_else(missing)?, |thermometer| {
                thermometer.read_on.map_or(Ok(()), |cpu| self.may_interrupt(cpu))?;
                self.by_file(
                    thermometer.driver,
                    thermometer.input.clone(),
                    scope,
                    Meaning::Millidegrees,
                )
            })
        });
        self.record(feature, scope, temperature);

        // The kernel clears the sticky thermal flag and counts instead. Every CPU has a copy of the
        // count, and reading it interrupts none.
        let events = Meaning::Counter(Quantity::ThermalEvents, Counting::TICKS);
        let count = all_of(parts, |cpus| {
            let file = cpu_file(cpus[0], &format!("thermal_throttle/{level}_throttle_count"));
            self.by_file("thermal_throttle", file, scope, events)
        });
        match (flags, count) {
            (flags @ Ok(_), count @ Ok(_)) => {
                self.record("thermal_limits", scope, flags);
                self.record("thermal_limits", scope, count);
            }
            (flags, count) => self.record("thermal_limits", scope, flags.or_try(|| count)),
        }
    }

    fn statuses(&mut self, scope: Scope, parts: &[Vec<CpuId>], at: Option<(u32, Status)>) -> Route {
        let register = at.map(|(address, status)| (address, Meaning::Status(status)));
        all_of(parts, |cpus| self.by_registers(cpus, scope, register.as_slice(), Zero::IsValue))
    }

    fn thermometers(&self) -> Thermometers {
        let mut thermometers = Thermometers::new();
        // Labels cannot tell the package: old kernels give all the same one. But there is a device
        // for each die, and they are numbered in the dies' order.
        let dies = self.topology.group_by(|location| (location.package_id, location.die_id));
        for (folder, (&(package, _), cpus)) in self.devices("coretemp").iter().zip(&dies) {
            let cores: BTreeMap<_, _> = cpus
                .iter()
                .map(|&cpu| (self.location(cpu).core_id, self.location(cpu).core))
                .collect();
            for (label, input) in self.inputs(folder) {
                let (scope, cpu) = match label.strip_prefix("Core ").map(str::parse) {
                    None => (Scope::Package(package), cpus[0]),
                    Some(id) => match id.ok().and_then(|id: u32| cores.get(&id)) {
                        Some(&first) => (Scope::Core(first), first),
                        None => continue,
                    },
                };
                let thermometer = Thermometer { driver: "coretemp", input, read_on: Some(cpu) };
                thermometers.entry(scope).or_default().push(thermometer);
            }
        }
        // These have one device for each node, and every package has as many nodes.
        let packages: Vec<_> =
            self.topology.group_by(|location| location.package_id).into_keys().collect();
        for driver in ["k10temp", "zenpower", "cpu_thermal"] {
            let devices = self.devices(driver);
            for (index, folder) in devices.iter().enumerate() {
                let package = packages[index * packages.len() / devices.len()];
                // Tctl, the first, has an offset on the models that also show Tdie.
                let input =
                    (self.inputs(folder).remove("Tdie")).unwrap_or(format!("{folder}/temp1_input"));
                let thermometer = Thermometer { driver, input, read_on: None };
                thermometers.entry(Scope::Package(package)).or_default().push(thermometer);
            }
        }
        thermometers
    }

    /// A driver's hwmon folders, in the order of the devices behind them.
    fn devices(&self, driver: &str) -> Vec<String> {
        let folders = self.root.names(HWMON).into_iter().map(|name| format!("{HWMON}/{name}"));
        let is_driver = |folder: &String| {
            self.root.text(format!("{folder}/name")).is_ok_and(|name| name == driver)
        };
        let mut folders: Vec<_> = folders.filter(is_driver).collect();
        folders.sort_by_cached_key(|folder| {
            let link = self.root.path(folder).join("device").read_link().unwrap_or(folder.into());
            let device = link.file_name().unwrap_or_default().to_owned();
            (device.len(), device)
        });
        folders
    }

    /// The temperature files of a hwmon folder, by label.
    fn inputs(&self, folder: &str) -> BTreeMap<String, String> {
        let input = |name: String| {
            let thermometer =
                name.strip_suffix("_label").filter(|name| name.starts_with("temp"))?;
            let label = self.root.text(format!("{folder}/{name}")).ok()?;
            Some((label, format!("{folder}/{thermometer}_input")))
        };
        self.root.names(folder).into_iter().filter_map(input).collect()
    }
}
