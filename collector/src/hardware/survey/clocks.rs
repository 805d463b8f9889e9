//! Routes to the clocks, the SMI count and the idle states.

use super::Survey;
use super::routes::{OrElse, Route, Zero, absent, all_of};
use crate::model::hardware::models::Residency;
use crate::model::hardware::{Counting, Meaning, Quantity, Scope, registers as msr};
use crate::units::CpuId;

/// An SMI takes far longer than a microsecond.
const SMI_REGISTER: Counting =
    Counting { scale: 1.0, wraps_at: Some(1 << 32), max_per_second: 1e6 };

fn ticks(quantity: Quantity) -> Meaning {
    Meaning::Counter(quantity, Counting::TICKS)
}

impl Survey<'_> {
    pub(super) fn find_clocks(&mut self) {
        let scaled = Counting { scale: self.model.ticks_per_count, ..Counting::TICKS };
        let tsc = ("tsc", msr::TSC, ticks(Quantity::Tsc));
        // The TSC comes last, next to the clock read that times it.
        let all = [
            ("aperf", msr::APERF, Meaning::Counter(Quantity::Aperf, scaled)),
            ("mperf", msr::MPERF, Meaning::Counter(Quantity::Mperf, scaled)),
            ("aperf", msr::APERF, Meaning::Counter(Quantity::AperfAgain, scaled)),
            tsc,
        ];
        for cpu in self.observed.clone() {
            let scope = Scope::Cpu(cpu);
            let with_c0 = match self.processor.has_flag("aperfmperf") {
                true => self.clocks(cpu, &all),
                false => Err(absent("cpuinfo does not list APERF and MPERF")),
            };
            let tsc_route = match &with_c0 {
                Ok((origin, _)) => Ok((*origin, Vec::new())),
                Err(_) => self.clocks(cpu, &[tsc]),
            };
            self.record("c0_residency", scope, with_c0);
            self.record("tsc", scope, tsc_route);
            let smi = self.smi(cpu);
            self.record("smi", scope, smi);
        }
    }

    /// The SMI count is read in the same perf group, which saves an interrupt.
    fn clocks(&mut self, cpu: CpuId, clocks: &[(&str, u32, Meaning)]) -> Route {
        let mut events: Vec<_> = clocks.iter().map(|clock| (clock.0, clock.2)).collect();
        events.extend(self.pmus.lists("msr", "smi").then_some(("smi", ticks(Quantity::Smi))));
        let registers: Vec<_> = clocks.iter().map(|clock| (clock.1, clock.2)).collect();
        self.by_perf("msr", &[cpu], Scope::Cpu(cpu), &events)
            .and_then(|route| match route.1[0].source.read(self.root, self.gateway) {
                Ok((_, totals)) if totals[..clocks.len()].contains(&0) => {
                    Err(absent("the msr PMU lists it, but it does not count"))
                }
                _ => Ok(route),
            })
            .or_try(|| self.by_registers(&[cpu], Scope::Cpu(cpu), &registers, Zero::IsDead))
    }

    fn smi(&mut self, cpu: CpuId) -> Route {
        let last = self.sensors.last().and_then(|sensor| sensor.channels.last());
        if last.is_some_and(|c| (c.scope, c.meaning) == (Scope::Cpu(cpu), ticks(Quantity::Smi))) {
            return Ok(("msr PMU", Vec::new()));
        }
        let register = (msr::SMI_COUNT, Meaning::Counter(Quantity::Smi, SMI_REGISTER));
        let register = self.model.has_smi_count.then_some(register);
        self.by_registers(&[cpu], Scope::Cpu(cpu), register.as_slice(), Zero::IsValue)
    }

    pub(super) fn find_idle_states(&mut self) {
        for (first, cpus) in self.observed_groups(|location| location.core) {
            let scope = Scope::Core(first);
            let route = self.residencies("cstate_core", &[cpus], scope, self.model.core_states);
            self.record("core_cstates", scope, route);
        }
        for (id, cpus) in self.observed_groups(|location| location.package_id) {
            let (scope, planes) = (Scope::Package(id), self.power_planes(&cpus));
            let route = self.residencies("cstate_pkg", &planes, scope, self.model.package_states);
            self.record("package_cstates", scope, route);
        }
    }

    fn residencies(
        &mut self,
        pmu: &str,
        parts: &[Vec<CpuId>],
        scope: Scope,
        states: &[Residency],
    ) -> Route {
        let meaning = |state| ticks(Quantity::Residency(state));
        let events = (1..=10).map(|state| (format!("c{state}-residency"), meaning(state)));
        let events: Vec<_> = events.filter(|event| self.pmus.lists(pmu, &event.0)).collect();
        let registers: Vec<_> = states.iter().map(|&(state, at)| (at, meaning(state))).collect();
        all_of(parts, |cpus| self.by_perf(pmu, cpus, scope, &events)).or_try(|| {
            all_of(parts, |cpus| self.by_registers(cpus, scope, &registers, Zero::IsValue))
        })
    }
}
