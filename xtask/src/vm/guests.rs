//! The guests, as data.

#[derive(Debug)]
pub struct Guest {
    /// Tests find it in `PROCFREQ_GUEST`.
    pub name: &'static str,
    pub arch: &'static Arch,
    pub kernel: Kernel,
    /// Without it, the guest has only busybox, and no disk.
    pub debian: Option<Debian>,
    /// Whether it boots only when it is named, because it takes long.
    pub is_on_request: bool,
    /// How long it may take.
    pub seconds: u32,
    pub cpus: u8,
    /// Added to the kernel's command line.
    pub command_line: &'static str,
    /// What it runs, in this order, less the tests in [`LEFT_OUT`].
    pub tests: &'static [Tests],
}

#[derive(Debug)]
pub enum Kernel {
    /// The meta package that depends on the current build.
    Debian(&'static str),
    /// See [`super::old_verifier`].
    OldVerifier,
}

/// A real Debian 12, which boots systemd and has podman.
#[derive(Debug)]
pub struct Debian {
    pub packages: &'static [&'static str],
    /// Packages of conda-forge, and those of their programs that the guest gets.
    pub from_conda: &'static [&'static str],
    pub conda_programs: &'static [&'static str],
}

pub const GUESTS: &[Guest] = &[
    Guest {
        name: "old-verifier",
        kernel: Kernel::OldVerifier,
        tests: &[Tests::Guest("old_verifier"), Tests::Files(&["cgroups", "zones"])],
        ..BASE
    },
    Guest {
        name: "6.1",
        kernel: Kernel::Debian("linux-image-cloud-amd64"),
        command_line: "possible_cpus=128 PROCFREQ_CGROUP=v1",
        tests: &[Tests::Guest("only_possible"), HOST_TESTS, GUEST_TESTS, LOCKDOWN],
        ..BASE
    },
    BASE,
    Guest {
        name: "arm64",
        arch: &ARM64,
        kernel: Kernel::Debian("linux-image-6.12-cloud-arm64"),
        tests: &[
            GUEST_TESTS,
            Tests::Guest("cpu_0"),
            Tests::Files(&["cgroups", "sleeps", "zones"]),
            LOCKDOWN,
        ],
        ..BASE
    },
    Guest {
        name: "64-cpus",
        kernel: Kernel::Debian("linux-image-cloud-amd64"),
        cpus: 64,
        tests: &[Tests::Guest("many_cpus")],
        ..BASE
    },
    Guest {
        name: "systemd",
        kernel: Kernel::Debian("linux-image-cloud-amd64"),
        debian: Some(Debian { packages: &["logrotate"], from_conda: &[], conda_programs: &[] }),
        tests: &[Tests::Deployed("service:: podman::")],
        ..BASE
    },
    Guest {
        name: "kubernetes",
        kernel: Kernel::Debian("linux-image-cloud-amd64"),
        debian: Some(Debian {
            packages: &["containerd", "containernetworking-plugins", "openssl"],
            from_conda: &[
                "etcd",
                "kubernetes-client=1.34",
                "kubernetes-node=1.34",
                "kubernetes-server=1.34",
            ],
            conda_programs: &[
                "etcd",
                "kube-apiserver",
                "kube-controller-manager",
                "kube-scheduler",
                "kubectl",
                "kubelet",
            ],
        }),
        is_on_request: true,
        seconds: 1500,
        tests: &[Tests::Deployed("kubernetes::")],
        ..BASE
    },
];

const BASE: Guest = Guest {
    name: "6.12",
    arch: &X86_64,
    kernel: Kernel::Debian("linux-image-6.12-cloud-amd64"),
    debian: None,
    is_on_request: false,
    seconds: 900,
    cpus: 2,
    command_line: "",
    tests: &[HOST_TESTS, GUEST_TESTS, LOCKDOWN],
};

/// The rest of `tests/tests` holds times to tolerances that emulation on a busy host need not meet,
/// or does not depend on the kernel.
const HOST_TESTS: Tests =
    Tests::Files(&["cgroups", "cli", "doctor", "exits", "programs", "run", "sleeps", "zones"]);
/// Less those that need a guest's own set-up. Only on arm64 can CPU 0 go offline.
const GUEST_TESTS: Tests = Tests::Guest(
    "--skip many_cpus --skip only_possible --skip cpu_0 --skip old_verifier --skip lockdown",
);
/// Must come last, because only a reboot ends a lockdown.
const LOCKDOWN: Tests = Tests::Guest("lockdown");

/// The tests of those files that no guest runs, each under its reason.
pub const LEFT_OUT: &[&str] = &[
    // They need real speed.
    "threads_too_short_to_meet_a_tick",
    "a_wait_for_a_quota_that_began_before",
    "a_task_that_is_moved_while",
    "a_storm_of_forks_loses_none",
    // It needs to win a race for the next PID, which a slow guest can lose.
    "a_reused_pid_is_another_process",
    // They need a disk.
    "on_a_disk_",
];

/// A choice of tests. Filters are arguments of the test harness: `name`, `--skip name`.
#[derive(Debug)]
pub enum Tests {
    /// Files of `tests/tests`.
    Files(&'static [&'static str]),
    /// Filters for `guest.rs`, whose tests are `#[ignore]`d because they would harm a real host.
    Guest(&'static str),
    /// Filters for `deployed/`, whose tests are ignored for the same reason.
    Deployed(&'static str),
}

impl Tests {
    pub fn is_in(&self, file: &str) -> bool {
        match *self {
            Self::Files(names) => names.contains(&file),
            Self::Guest(_) => file == "guest",
            Self::Deployed(_) => file == "deployed",
        }
    }

    pub fn arguments(&self) -> String {
        match self {
            Self::Files(_) => String::new(),
            Self::Guest(filters) | Self::Deployed(filters) => {
                format!("--include-ignored {filters}")
            }
        }
    }
}

#[derive(Debug)]
pub struct Arch {
    /// The name that Rust, gcc and QEMU use.
    pub name: &'static str,
    pub debian: &'static str,
    /// Debian packages that the host needs.
    pub qemu: &'static str,
    pub tools: &'static [&'static str],
    /// Where programs expect the dynamic loader.
    pub loader: &'static str,
    pub machine: &'static str,
    pub cpu: &'static str,
    pub console: &'static str,
}

impl Arch {
    pub fn gcc(&self) -> String {
        format!("{}-linux-gnu-gcc", self.name)
    }
}

const X86_64: Arch = Arch {
    name: "x86_64",
    debian: "amd64",
    qemu: "qemu-system-x86",
    tools: &[],
    loader: "lib64/ld-linux-x86-64.so.2",
    machine: "q35",
    cpu: "max,la57=off",
    console: "ttyS0",
};

const ARM64: Arch = Arch {
    name: "aarch64",
    debian: "arm64",
    qemu: "qemu-system-arm",
    tools: &["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"],
    loader: "lib/ld-linux-aarch64.so.1",
    machine: "virt,gic-version=3",
    // Not `max`, whose pointer authentication is very slow to emulate.
    cpu: "neoverse-n1,pmu=on",
    console: "ttyAMA0",
};
