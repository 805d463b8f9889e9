//! `procfreq doctor`, on this host and on copied trees.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output};

use procfreq_tests::{assert_timing, procfreq, procfreq_path, timed};
use serde_json::{Value, json};
use tempfile::TempDir;

const NOBODY: u32 = 65_534;

fn doctor(args: &[&str]) -> Output {
    procfreq(&["doctor"]).args(args).output().unwrap()
}

/// Runs a copy of the binary, since the original can lie where only root may look.
fn doctor_as_nobody(args: &[&str]) -> Output {
    let folder = tree(&[]);
    let copy = folder.path().join("procfreq");
    fs::copy(procfreq_path(), &copy).unwrap();
    let output = Command::new(copy).arg("doctor").args(args).uid(NOBODY).gid(NOBODY).output();
    output.expect("this test needs root, to become another user")
}

fn tree(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
    for (file, text) in files {
        let path = folder.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn root_option(folder: &Path) -> String {
    format!("--root={}", folder.display())
}

fn json_of(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("no JSON object: {output:?}"))
}

fn reason<'a>(diagnosis: &'a Value, feature: &str) -> &'a str {
    diagnosis["unavailable"][feature].as_str().unwrap_or_else(|| panic!("{feature}: {diagnosis}"))
}

#[test]
fn every_feature_is_either_available_or_explained() {
    let output = doctor(&["--format=json"]);
    assert!(output.status.success());
    let diagnosis = json_of(&output);
    assert!(diagnosis["sources"]["ebpf"].is_string(), "this test needs root: {diagnosis}");
    // SAFETY: `sysconf` has no preconditions.
    assert_eq!(diagnosis["topology"]["cpus"], unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) });
    let features = "privilege btf lockdown aperf cycles probe steal pid_namespace cgroup quota cpuidle \
                    tsc c0_residency smi core_cstates package_cstates energy power_throttling \
                    core_temperature package_temperature thermal_limits power_limits";
    for feature in features.split_whitespace() {
        let [is_there, is_missing] =
            ["sources", "unavailable"].map(|map| diagnosis[map][feature].is_string());
        assert_ne!(is_there, is_missing, "{feature}: {diagnosis}");
    }
}

#[test]
fn without_privilege_it_names_the_remedy_and_cannot_verify() {
    let output = doctor_as_nobody(&["--format=json"]);
    assert!(output.status.success());
    assert!(reason(&json_of(&output), "privilege").contains("sudo"));
    assert!(reason(&json_of(&output), "probe").contains("see privilege"));

    let output = doctor_as_nobody(&["--verify"]);
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("sudo"));
}

#[test]
fn a_copied_tree_needs_no_privilege_and_takes_nothing_from_this_host() {
    let folder = tree(&[
        ("sys/devices/system/cpu/online", "2-3,5\n"),
        ("sys/devices/system/cpu/cpu2/topology/thread_siblings_list", "2-3\n"),
        ("sys/devices/system/cpu/cpu2/cpuidle/state0/name", "POLL\n"),
        ("sys/devices/system/cpu/cpu2/cpuidle/state1/name", "C1\x1b[2J\n"),
        ("sys/devices/cpu_core/cpus", "0-3\n"),
        ("sys/devices/cpu_atom/cpus", "4-5\n"),
        ("sys/kernel/security/lockdown", "none integrity [confidentiality]\n"),
    ]);
    let root = root_option(folder.path());
    let diagnosis = json_of(&doctor_as_nobody(&[&root, "--format=json"]));
    assert_eq!(diagnosis, json_of(&doctor(&[&root, "--format=json"])));
    let core_types = json!({"cpu_atom": [5], "cpu_core": [2, 3]});
    let topology =
        json!({"packages": 1, "dies": 1, "cores": 2, "cpus": 3, "core_types": core_types});
    assert_eq!(diagnosis["topology"], topology);
    assert_eq!(diagnosis["idle_states"], json!(["POLL", "C1\x1b[2J"]));
    assert_eq!(
        Vec::from_iter(diagnosis["sources"].as_object().unwrap().keys()),
        ["cpuidle", "cycles"]
    );
    assert_eq!(
        (diagnosis["facts"].get("kernel"), diagnosis["facts"].get("cpu_model")),
        (None, None)
    );
    assert!(reason(&diagnosis, "btf").contains("CONFIG_DEBUG_INFO_BTF"));
    assert!(reason(&diagnosis, "lockdown").contains("confidentiality"));

    assert!(!doctor(&[&root]).stdout.contains(&0x1b));
    assert_eq!(doctor(&[&root, "--verify"]).status.code(), Some(2));
}

#[test]
fn a_folder_that_is_no_machine_is_an_error() {
    for online in [None, Some(""), Some("0-99999999999"), Some("\u{0}\u{1}junk")] {
        let folder = tree(online.map(|list| ("sys/devices/system/cpu/online", list)).as_slice());
        let output = doctor(&[&root_option(folder.path())]);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
        assert!(String::from_utf8_lossy(&output.stderr).contains("cpu/online"));
    }
}

#[test]
fn verify_passes_on_this_host() {
    timed(|| {
        let output = doctor(&["--verify", "--format=json"]);
        let diagnosis = json_of(&output);
        let checks = diagnosis["checks"].as_array().unwrap();
        let check = |name: &str| checks.iter().find(|check| check["name"] == name).expect(name);
        for name in ["run_time", "idle_time"] {
            check(name);
        }
        for name in ["page_faults", "books"] {
            assert_eq!(check(name)["passed"], true, "{checks:?}");
        }
        assert_timing!(output.status.success(), "{checks:?}");
    });
}
