//! The Containerfile, built and run by the commands in its own comments.

use procfreq_tests::Recording;

use crate::{assert_nothing_is_hidden, sh, until};

/// The command in the Containerfile's comments that starts with `podman VERB`.
fn documented(verb: &str) -> String {
    let file = std::fs::read_to_string("packaging/container/Containerfile").unwrap();
    let joined = file.replace("\\\n#", "");
    let mut commands = joined.lines().map(|line| line.trim_start_matches(['#', ' ']));
    commands.find(|command| command.starts_with(&format!("podman {verb} "))).unwrap().to_owned()
}

/// Builds the images `procfreq` and `busybox`. Neither has a base to pull.
pub fn build_images() {
    sh(&format!("mkdir -p target/dist; cp $PROCFREQ target/dist; {}", documented("build")));
    sh(r#"mkdir -p busybox; cd busybox; cp /bin/busybox .
        printf '%s\n' 'FROM scratch' 'COPY busybox /' 'CMD ["/busybox", "sleep", "1d"]' > Containerfile
        podman build -t busybox ."#);
}

#[test]
#[ignore = "for a guest"]
fn podman_runs_the_image_and_it_names_a_neighbour() {
    build_images();
    let neighbour =
        sh("podman run -d --network none --cpus 0.2 busybox /busybox sha256sum /dev/zero");
    let own = sh(&documented("run"));
    until("podman logs procfreq | grep -q '\"start\"' || ! podman top procfreq");
    procfreq_tests::sleep_ms(1000);
    // Stopping ends the first interval.
    let status = sh("podman stop procfreq > /dev/null; podman wait procfreq");
    assert_eq!(status, "0", "{}", sh("podman logs procfreq 2>&1"));
    let recording = Recording::parse(&sh("podman logs procfreq"));
    sh(&format!("podman kill {neighbour}"));

    recording.assert_complete();
    let row = |id: &str| {
        let mut rows = recording.of_type("cgroup").filter(|row| row["container_id"] == id);
        rows.next().unwrap_or_else(|| panic!("no container {id} in {recording:?}"))
    };
    assert!(row(&own).int("run_ns") > 0);
    let row = row(&neighbour);
    assert!(row["quota_pct"] == 20 && row.int("throttled_ns") > 0, "{}", row.0);
    assert_nothing_is_hidden(&recording);
}
