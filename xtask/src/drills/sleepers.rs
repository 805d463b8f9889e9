//! Incidents in which the victim only sleeps, so that `why` must explain them.

use anyhow::{Result, ensure};

use super::Drill;
use super::answers::{figure, mentions};
use super::servers::DATABASE;
use super::stage::Stage;

pub const DRILLS: &[Drill] = &[
    ("why-row-lock", a_row_lock),
    ("why-monitor", a_monitor_convoy),
    ("why-python-threads", six_python_threads),
    ("why-backend", a_slow_backend),
    ("why-stopped", redis_is_stopped),
    ("why-file-lock", jobs_queue_for_a_file_lock),
];

fn a_row_lock(stage: &mut Stage) -> Result<()> {
    stage.postgres("", ".")?;
    let psql = |sql: &str| format!("psql -At -c \"{sql}\" {DATABASE}");
    let update = "update pgbench_branches set bbalance = 1";
    let waiting = |event: &str| {
        psql(&format!("select pid from pg_stat_activity where wait_event = '{event}'"))
            + " | grep ."
    };
    stage.start(&psql(&format!("{update}; select pg_sleep(60)")))?;
    stage.until(&waiting("PgSleep"))?;
    (0..4).try_for_each(|_| stage.start(&psql(update)))?;
    stage.until(&waiting("transactionid"))?;
    let backend = stage.run(&waiting("transactionid"))?;
    // After a second it wakes once, to look for a deadlock.
    std::thread::sleep(std::time::Duration::from_secs(1));
    // PostgreSQL waits for a row on a latch, which is an epoll.
    stage.why(&backend, &["postgres", "throughout", "epoll"]).map(drop)
}

fn a_monitor_convoy(stage: &mut Stage) -> Result<()> {
    stage.java("", "rest", 8)?;
    stage.java("", "convoy", 8)?;
    let answer = stage.why("$(cat convoy.pid)", &["futex"])?;
    mentions(conclusion(&answer), &["futex", "each other"])
}

fn six_python_threads(stage: &mut Stage) -> Result<()> {
    let threads = "import threading
def work() -> None:
    while True: pass
for _ in range(6): threading.Thread(target=work).start()";
    stage.python("echo $$ > pid; exec", "threads.py", threads)?;
    let answer = stage.why("$(cat pid)", &["threads.py"])?;
    figure(&answer, "%", 60.0..=115.0)?;
    mentions(conclusion(&answer), &["futex"])
}

fn a_slow_backend(stage: &mut Stage) -> Result<()> {
    let server = |port: &str, work: &str| {
        format!(
            "import http.server, os, time, urllib.request
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        {work}
        self.send_response_only(204)
        self.end_headers()
http.server.HTTPServer(('127.0.0.1', int(os.environ['{port}'])), Handler).serve_forever()"
        )
    };
    let get = |port: &str| {
        format!("urllib.request.urlopen('http://127.0.0.1:' + os.environ['{port}']).read()")
    };
    stage.python("", "backend.py", &server("PORT2", "time.sleep(0.3)"))?;
    stage.python("echo $$ > pid; exec", "api.py", &server("PORT", &get("PORT2")))?;
    stage.write("once.py", &format!("import os, urllib.request\n{}", get("PORT")))?;
    stage.until("python3 once.py")?;
    stage.python(
        "",
        "client.py",
        &format!("import os, urllib.request\nwhile True: {}", get("PORT")),
    )?;
    let answer = stage.why("$(cat pid)", &["socket", "backend.py", "timer"])?;
    mentions(conclusion(&answer), &["backend.py"])
}

fn redis_is_stopped(stage: &mut Stage) -> Result<()> {
    stage.redis("")?;
    stage.until("kill -STOP $(cat redis.pid)")?;
    let answer = stage.why("$(cat redis.pid)", &["redis-server"])?;
    mentions(conclusion(&answer), &["stopped"])
}

fn jobs_queue_for_a_file_lock(stage: &mut Stage) -> Result<()> {
    let job = "open my $lock, '>', 'lock'; \
               while (1) { flock $lock, 2; select undef, undef, undef, $ARGV[0]; \
                           flock $lock, 8; select undef, undef, undef, 0.005 }";
    stage.write("backup.pl", job)?;
    stage.write("mailer.pl", job)?;
    stage.start("perl backup.pl 0.4")?;
    stage.start("echo $$ > pid; exec perl mailer.pl 0.001")?;
    let answer = stage.why("$(cat pid)", &["flock", "backup.pl"])?;
    ensure!(conclusion(&answer).contains("lock"), "the last sentence does not name the lock");
    Ok(())
}

/// The sentence that ends an answer.
fn conclusion(answer: &str) -> &str {
    answer.rsplit("\n\n").next().unwrap_or(answer)
}
