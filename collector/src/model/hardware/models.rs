//! Which registers each processor has.
//!
//! A read that succeeds proves nothing, because addresses are reused from model to model. A model
//! that is not listed here still gets all that the kernel's PMUs and sysfs offer.

use super::Domain::{self, Cores, Dram, Graphics, Package, Platform};
use super::registers::{self as msr, RaplUnits, Status};

/// The number of an idle state, and the register that counts the time in it.
pub type Residency = (u8, u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BusClock {
    Unknown,
    Mhz(f64),
    /// FSB_FREQ selects one of these.
    Selected(&'static [f64]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Model {
    pub bus_clock: BusClock,
    /// MPERF ticks at the base frequency, which differs a little from the TSC rate.
    pub mperf_at_base: bool,
    /// Clock ticks in one count of APERF and MPERF.
    pub ticks_per_count: f64,
    pub has_smi_count: bool,
    pub core_states: &'static [Residency],
    pub package_states: &'static [Residency],
    /// AMD's RAPL: other addresses, one counter for all dies, and one for each core.
    pub is_amd: bool,
    pub energy: &'static [Domain],
    /// Domains that ignore the unit register, with their joules per count.
    fixed_units: &'static [(Domain, f64)],
    /// The unit register holds 2ⁿ µJ, and not 2⁻ⁿ J.
    pub energy_in_microjoules: bool,
    /// The `power` PMU lists `energy-psys` whether or not the platform has that counter.
    pub always_lists_platform: bool,
    pub throttled: &'static [(Domain, u32)],
    pub limit_reasons: Option<(u32, Status)>,
}

impl Model {
    pub fn find(vendor: &str, family: u32, model: u32) -> Self {
        match (vendor, family) {
            ("GenuineIntel", _) => {
                let row = INTEL.iter().find(|row| row.0 == family && row.1.contains(&model));
                row.map_or(UNKNOWN, |row| row.2)
            }
            ("AuthenticAMD" | "HygonGenuine", 0x17..) => ZEN,
            _ => UNKNOWN,
        }
    }

    pub fn unit_register(&self) -> u32 {
        if self.is_amd { msr::AMD_RAPL_POWER_UNIT } else { msr::RAPL_POWER_UNIT }
    }

    pub fn energy_register(&self, domain: Domain) -> Option<u32> {
        self.energy.contains(&domain).then_some(match domain {
            Package if self.is_amd => msr::AMD_PKG_ENERGY_STATUS,
            Cores if self.is_amd => msr::AMD_CORE_ENERGY_STATUS,
            Package => msr::PKG_ENERGY_STATUS,
            Cores => msr::PP0_ENERGY_STATUS,
            Graphics => msr::PP1_ENERGY_STATUS,
            Dram => msr::DRAM_ENERGY_STATUS,
            Platform => msr::PLATFORM_ENERGY_STATUS,
        })
    }

    pub fn joules_per_count(&self, domain: Domain, units: &RaplUnits) -> f64 {
        self.fixed_units
            .iter()
            .find(|fixed| fixed.0 == domain)
            .map_or(units.joules, |fixed| fixed.1)
    }
}

const C1: Residency = (1, 0x660);
const C3: Residency = (3, 0x3fc);
const C6: Residency = (6, 0x3fd);
const C7: Residency = (7, 0x3fe);
const PC2: Residency = (2, 0x60d);
const PC3: Residency = (3, 0x3f8);
const PC6: Residency = (6, 0x3f9);
const PC7: Residency = (7, 0x3fa);
const PC8: Residency = (8, 0x630);
const PC9: Residency = (9, 0x631);
const PC10: Residency = (10, 0x632);
const ALL_PACKAGE_STATES: &[Residency] = &[PC2, PC3, PC6, PC7, PC8, PC9, PC10];
const BOTH_THROTTLED: &[(Domain, u32)] =
    &[(Package, msr::PKG_PERF_STATUS), (Dram, msr::DRAM_PERF_STATUS)];
const FIXED_DRAM_UNIT: &[(Domain, f64)] = &[(Dram, 1.0 / 65536.0)];

const UNKNOWN: Model = Model {
    bus_clock: BusClock::Unknown,
    mperf_at_base: false,
    ticks_per_count: 1.0,
    has_smi_count: false,
    core_states: &[],
    package_states: &[],
    is_amd: false,
    energy: &[],
    fixed_units: &[],
    energy_in_microjoules: false,
    always_lists_platform: false,
    throttled: &[],
    limit_reasons: None,
};
const ZEN: Model = Model { is_amd: true, energy: &[Package, Cores], ..UNKNOWN };

const NEHALEM: Model = Model {
    bus_clock: BusClock::Mhz(400.0 / 3.0),
    has_smi_count: true,
    core_states: &[C3, C6],
    package_states: &[PC3, PC6],
    ..UNKNOWN
};
const SANDY_BRIDGE: Model = Model {
    bus_clock: BusClock::Mhz(100.0),
    core_states: &[C3, C6, C7],
    package_states: &[PC2, PC3, PC6, PC7],
    energy: &[Package, Cores, Graphics],
    ..NEHALEM
};
const HASWELL: Model =
    Model { limit_reasons: Some((0x690, Status::HASWELL_REASONS)), ..SANDY_BRIDGE };
const SKYLAKE: Model = Model {
    mperf_at_base: true,
    package_states: ALL_PACKAGE_STATES,
    energy: &[Package, Cores, Graphics, Dram, Platform],
    throttled: BOTH_THROTTLED,
    limit_reasons: Some((0x64f, Status::SKYLAKE_REASONS)),
    ..SANDY_BRIDGE
};
const ICE_LAKE: Model = Model { core_states: &[C1, C6, C7], ..SKYLAKE };
const ALDER_LAKE: Model = Model { package_states: &[PC2, PC3, PC6, PC8, PC10], ..ICE_LAKE };
const LUNAR_LAKE: Model =
    Model { package_states: &[PC2, PC6, PC10], limit_reasons: None, ..ALDER_LAKE };

const SANDY_BRIDGE_SERVER: Model =
    Model { energy: &[Package, Cores, Dram], throttled: BOTH_THROTTLED, ..SANDY_BRIDGE };
const HASWELL_SERVER: Model = Model {
    energy: &[Package, Dram],
    fixed_units: FIXED_DRAM_UNIT,
    limit_reasons: Some((0x690, Status::HASWELL_SERVER_REASONS)),
    ..SANDY_BRIDGE_SERVER
};
const SKYLAKE_SERVER: Model = Model {
    core_states: &[C6],
    package_states: &[PC2, PC6],
    limit_reasons: None,
    ..HASWELL_SERVER
};
const ICE_LAKE_SERVER: Model =
    Model { core_states: &[C1, C6], energy: &[Package, Dram, Platform], ..SKYLAKE_SERVER };
const SIERRA_FOREST: Model = Model { fixed_units: &[], ..ICE_LAKE_SERVER };

const SILVERMONT: Model = Model {
    bus_clock: BusClock::Selected(&[83.3, 100.0, 133.3, 116.7, 80.0]),
    core_states: &[C1, C6],
    package_states: &[(6, 0x3fa)],
    energy: &[Package, Cores],
    ..NEHALEM
};

/// Family, models, and what they have.
#[rustfmt::skip]
const INTEL: &[(u32, &[u32], Model)] = &[
    // Nehalem and Westmere
    (6, &[0x1a, 0x1e, 0x1f, 0x2e, 0x25, 0x2c, 0x2f], NEHALEM),
    // Sandy Bridge, Ivy Bridge, and Broadwell with Iris Pro
    (6, &[0x2a, 0x3a, 0x47], SANDY_BRIDGE),
    (6, &[0x3c, 0x46], HASWELL),
    // Haswell for laptops
    (6, &[0x45], Model { package_states: ALL_PACKAGE_STATES, ..HASWELL }),
    // Broadwell
    (6, &[0x3d], Model { package_states: ALL_PACKAGE_STATES, ..SANDY_BRIDGE }),
    // Skylake, Kaby Lake and Comet Lake
    (6, &[0x4e, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6], SKYLAKE),
    // Cannon Lake, Ice Lake, Rocket Lake, Tiger Lake and Lakefield
    (6, &[0x66, 0x7e, 0x9d, 0xa7, 0x8c, 0x8d, 0x8a], ICE_LAKE),
    // Alder Lake, Raptor Lake and Bartlett Lake
    (6, &[0x97, 0x9a, 0xbe, 0xb7, 0xba, 0xbf, 0xd7], ALDER_LAKE),
    // Meteor Lake and Arrow Lake
    (6, &[0xaa, 0xac, 0xb5, 0xc5, 0xc6], Model { limit_reasons: None, ..ALDER_LAKE }),
    // Lunar Lake, Panther Lake and Wildcat Lake
    (6, &[0xbd, 0xcc, 0xe5, 0xd5], LUNAR_LAKE),
    // Nova Lake
    (18, &[0x01, 0x03], LUNAR_LAKE),

    (6, &[0x2d, 0x3e], SANDY_BRIDGE_SERVER),
    (6, &[0x3f], HASWELL_SERVER),
    // Broadwell servers
    (6, &[0x4f, 0x56], Model { core_states: &[C3, C6], package_states: &[PC2, PC3, PC6], ..HASWELL_SERVER }),
    (6, &[0x55], SKYLAKE_SERVER),
    (6, &[0x6a, 0x6c], ICE_LAKE_SERVER),
    // Sapphire, Emerald and Granite Rapids
    (6, &[0x8f, 0xcf, 0xad, 0xae], Model { fixed_units: &[(Platform, 1.0)], always_lists_platform: true, ..ICE_LAKE_SERVER }),
    // Diamond Rapids
    (19, &[0x01], Model { energy: &[], throttled: &[], ..ICE_LAKE_SERVER }),
    // Sierra Forest and Clearwater Forest
    (6, &[0xaf, 0xdd], SIERRA_FOREST),
    // Grand Ridge
    (6, &[0xb6], Model { package_states: &[], ..SIERRA_FOREST }),
    // Xeon Phi
    (6, &[0x57, 0x85], Model { ticks_per_count: 1024.0, core_states: &[(6, 0x3ff)], package_states: &[PC3, PC6], ..SKYLAKE_SERVER }),

    (6, &[0x37], Model { energy_in_microjoules: true, ..SILVERMONT }),
    // Silvermont servers
    (6, &[0x4d], Model { core_states: &[C6], package_states: &[PC3, (6, 0x3fa)], ..SILVERMONT }),
    // Airmont
    (6, &[0x4c], Model { bus_clock: BusClock::Unknown, ..NEHALEM }),
    // Goldmont and Goldmont Plus
    (6, &[0x5c, 0x7a], Model { package_states: ALL_PACKAGE_STATES, energy: &[Package], ..SANDY_BRIDGE }),
    // Goldmont servers
    (6, &[0x5f], Model { energy: &[Package, Cores, Dram], ..SIERRA_FOREST }),
    // Tremont
    (6, &[0x96, 0x9c], Model { core_states: &[C6, C7], energy: &[Package, Cores, Graphics, Dram], limit_reasons: None, ..SKYLAKE }),
    // Tremont servers
    (6, &[0x86], Model { package_states: &[], energy: &[Package], throttled: &[(Package, msr::PKG_PERF_STATUS)], ..SKYLAKE_SERVER }),
];
