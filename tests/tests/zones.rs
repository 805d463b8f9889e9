//! Zones under `procfreq run`. The workload is a release build, so it is stripped.

use procfreq_tests::*;

#[test]
fn running_sleeping_and_waiting_land_in_the_right_zones() {
    timed(|| {
        let cpu = format!("cpu={}", last_cpu());
        let (recording, _) =
            run(&["--zones", "-e", "page-faults"], &[&workload_path(), "zones", "4", "200", &cpu]);
        let paths: Vec<_> =
            recording.of_type("zone").map(|zone| zone["path"].as_str().unwrap()).collect();
        assert_eq!(paths, ["round", "round/compute", "round/sleep", "round/share", "fault"]);
        let zone =
            |name: &str| recording.of_type("zone").find(|zone| zone["name"] == name).unwrap();
        assert_eq!(recording.of_type("notice").count(), 0);

        let tolerance = if guest().is_some() { 120 * MS } else { 40 * MS };
        for (name, expected) in
            [("compute", [800, 0, 0]), ("sleep", [0, 0, 800]), ("share", [400, 400, 0])]
        {
            assert_eq!(zone(name).int("calls"), 4);
            for (key, expected) in ["run_ns", "runq_ns", "idle_ns"].into_iter().zip(expected) {
                assert_timing!(
                    zone(name).int(key).abs_diff(expected * MS) <= tolerance,
                    "{key}: {}",
                    zone(name).0
                );
            }
        }
        assert_eq!(
            zone("round").int("idle_ns"),
            ["compute", "sleep", "share"].map(|name| zone(name).int("idle_ns")).iter().sum::<u64>()
        );
        assert_near(
            "faults",
            zone("fault")["events"]["page_faults"].as_u64().unwrap(),
            100_000,
            0.1,
        );
        match recording.one("command")["mhz"].as_u64() {
            Some(mhz) => assert_time_near("MHz", zone("compute").int("mhz"), mhz, 0.05),
            None => assert!(zone("compute").get("mhz").is_none()),
        }
    });
}

#[test]
fn the_table_shows_zones_as_a_tree() {
    let output =
        procfreq(&["run", "--zones", "--format", "table", &workload_path(), "zones", "1", "5"])
            .output()
            .unwrap();
    let table = String::from_utf8(output.stderr).unwrap();
    let names: Vec<_> = table
        .lines()
        .skip_while(|line| !line.starts_with("ZONE"))
        .take(4)
        .map(|line| line[..9].trim_end())
        .collect();
    assert_eq!(names, ["ZONE", "round", "  compute", "  sleep"], "{table}");
}

#[test]
fn a_command_that_spoils_the_file_gets_a_notice() {
    let (recording, _) = run(
        &[],
        &["sh", "-c", "printf 'path x\\n\\377\\n' >> $PROCFREQ_ZONES; rm $PROCFREQ_ZONES"],
    );
    assert_eq!(recording.one("notice")["code"], "zones_incomplete");
    assert_eq!(
        (recording.of_type("zone").count(), recording.one("command").int("exit_code")),
        (0, 0)
    );
}
