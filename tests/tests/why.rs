//! `procfreq why` on real chains of requests. The oracle is how the workload is built.

use procfreq_tests::*;
use rustix::process::Signal;

/// Each transport of the workload, and the reason of a sleep on it.
const TRANSPORTS: [(&str, &str); 4] =
    [("tcp", "socket"), ("epoll", "poll"), ("pipe", "pipe"), ("unix", "socket")];

fn why(args: &[&str]) -> String {
    let output = procfreq(&["why"]).args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    println!("{text}");
    text
}

/// The chain, beside spinners on which the disk's interrupts land. Its real-time priority keeps
/// other work on the host from becoming the answer.
fn stage(transport: &str) -> (Workload, [Workload; 2]) {
    let bystanders = [(); 2].map(|()| Workload::start("spin 20000 name=bystander"));
    (Workload::start(&format!("chain {transport} 20000 fifo=1")), bystanders)
}

fn assert_reaches_the_disk(client: &Workload, reason: &str, args: &[&str]) {
    let pid = client.pid();
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    let children =
        Vec::from_iter(children.split_whitespace().map(|pid| pid.parse::<u64>().unwrap()));
    let [db, api] = children[..] else { panic!("the client has the children {children:?}") };

    let text = why(args);
    let sentence = text.lines().last().unwrap();
    let hops = [format!("for api (pid {api}), which"), format!("for db (pid {db}), which")];
    let places = hops.each_ref().map(|hop| sentence.find(hop));
    assert_timing!(places[0].is_some() && places[0] < places[1], "{text}");
    assert_timing!(text.contains("disk (fsync)"), "{text}");

    let records = Recording::parse(&why(&[args, &["--format", "json"]].concat()));
    let sleeps = || records.of_type("wait").filter(|wait| wait["reason"] != "cpu");
    for (from, to) in [(pid.into(), api), (api, db)] {
        let is_hop = |wait: &Record| {
            wait.int("pid") == from && wait.0["on_pid"] == to && wait["reason"] == reason
        };
        assert_timing!(sleeps().any(is_hop), "no wait of {from} for {to}");
    }
    assert!(sleeps().all(|wait| wait.0["on_comm"] != "bystander"));
}

#[test]
fn a_live_chain_is_followed_to_the_disk() {
    for (transport, reason) in TRANSPORTS {
        timed(|| {
            let (client, _bystanders) = stage(transport);
            assert_reaches_the_disk(&client, reason, &[&client.pid().to_string(), "-d", "500ms"]);
        });
    }
}

#[test]
fn so_is_one_in_a_coarse_recording_of_cgroups() {
    for (transport, reason) in TRANSPORTS {
        timed(|| {
            let (client, _bystanders) = stage(transport);
            let folder = tempfile::tempdir().unwrap();
            let file = folder.path().join("recording");
            let options = ["-i", "60s", "-d", "2s", "--by", "cgroup", "-o"];
            assert!(procfreq(&options).arg(&file).status().unwrap().success());
            assert_reaches_the_disk(&client, reason, &["client", file.to_str().unwrap()]);
        });
    }
}

#[test]
fn a_target_that_sleeps_throughout_is_found_by_name() {
    let sleeper = Workload::start("sleep 20000 1 name=why-sleeper");
    sleep_ms(200);
    let text = why(&["why-sleeper", "-d", "300ms"]);
    assert!(text.contains("never ran") && text.contains("100%  timer"), "{text}");

    signal(sleeper.pid(), Signal::STOP);
    sleep_ms(200);
    let text = why(&["why-sleeper", "-d", "300ms"]);
    assert!(text.lines().last().unwrap().contains("100% stopped"), "{text}");
}

#[test]
fn mistakes_are_explained() {
    let _sleeper = Workload::start("cycle 20000 1 20 1 0 name=why-sleeper");
    let old = "recordings/schema-1.jsonl";
    for (args, status, cause) in [
        (&["why-slepper", "-d", "200ms"][..], 1, r#"the nearest: "why-sleeper""#),
        (&["4194304"], 1, "there is no process 4194304"),
        (&["/no/such/cgroup", old], 1, "no cgroup called"),
        (&["x", old, "--until", "2001-01-01"], 1, "no interval ends between"),
        (&["x", "--since", "5m"], 2, "FILE"),
        (&["x", old, "-d", "5s"], 2, "cannot be used with"),
    ] {
        let output = procfreq(&["why"]).args(args).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains(cause) && output.stdout.is_empty(), "{args:?}: {said}");
        assert_eq!(output.status.code(), Some(status), "{args:?}");
    }
}
