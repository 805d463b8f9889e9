//! The DaemonSet as it ships, under an API server, a kubelet and containerd.

use procfreq_tests::Recording;

use crate::{assert_nothing_is_hidden, podman, sh, until};

const KUBECTL: &str = "kubectl --kubeconfig=/root/.kube/config";

fn kubectl(args: &str) -> String {
    sh(&format!("{KUBECTL} {args}"))
}

#[test]
#[ignore = "for a guest"]
fn kubernetes_runs_the_daemonset_and_it_names_a_throttled_pod() {
    podman::build_images();
    sh(include_str!("cluster.sh"));
    kubectl("wait --timeout=300s --for=condition=Ready -n shop pod/web-0");
    kubectl("rollout status --timeout=300s daemonset/procfreq");
    let web = |path: &str| kubectl(&format!("get -n shop pod/web-0 -o 'jsonpath={{{path}}}'"));
    let (uid, container) = (web(".metadata.uid"), web(".status.containerStatuses[0].containerID"));

    // The first interval can end before the pod has run, and a log can end inside an interval.
    // It also has what procfreq wrote to stderr.
    let whole = r#"grep '^{' | sed  '/"type":"summary".*"seq":2,/q'"#;
    until(r#"sleep 5; grep -q '"type":"summary".*"seq":2,' /var/log/pods/*/procfreq/*"#);
    let log = kubectl(&format!("logs daemonset/procfreq | {whole} | tee /tmp/pod.jsonl"));
    let recording = Recording::parse(&log);
    recording.assert_complete();
    assert_eq!(recording.one("start")["hostname"], "guest");
    assert_nothing_is_hidden(&recording);
    let id = container.strip_prefix("containerd://").unwrap();
    let row = recording.of_type("cgroup").filter(|row| row["container_id"] == id).last();
    let row = row.unwrap_or_else(|| panic!("no container {id} in {log}"));
    assert_eq!(["pod_namespace", "pod", "pod_uid"].map(|key| &row[key]), ["shop", "web-0", &uid]);
    assert!(row["quota_pct"] == 10 && row.int("throttled_ns") > 0, "{}", row.0);

    let own = |path: &str| kubectl(&format!("get pods -o 'jsonpath={{.items[0]{path}}}'"));
    let page = sh(&format!("busybox wget -qO- http://{}:9478/metrics", own(".status.podIP")));
    let wanted = [
        "procfreq_cgroup_throttled_seconds_total{",
        id,
        "pod_name=\"web-0\"",
        "pod_namespace=\"shop\"",
    ];
    let series = page.lines().find(|line| wanted.iter().all(|part| line.contains(part)));
    assert!(series.is_some_and(|line| !line.ends_with(" 0")), "{page}");

    let inside = |args: &str| kubectl(&format!("exec daemonset/procfreq -- /procfreq {args}"));
    let chosen = Recording::parse(&inside("watch --root /host -n 1 --pod shop/web-0"));
    let is_web = |row: &procfreq_tests::Record| row["pod"] == "web-0";
    assert!(chosen.of_type("process").all(is_web), "{chosen:?}");
    assert!(chosen.of_type("process").any(|row| row["container_id"] == id), "{chosen:?}");
    for answer in [inside("why --root /host web-0"), sh("$PROCFREQ why web-0 - < /tmp/pod.jsonl")] {
        assert!(answer.contains("quota"), "{answer}");
    }
    assert_eq!(own(".status.containerStatuses[0].restartCount"), "0");
}
