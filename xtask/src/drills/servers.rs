//! The real servers, on loopback.

use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;

use super::stage::{Stage, open_folder};

const AS_NOBODY: &str = "setpriv --reuid nobody --regid nogroup --clear-groups";
pub const DATABASE: &str = "-h 127.0.0.1 -p $PORT -U drill postgres";
pub const REDIS_LOAD: &str = "redis-benchmark -h 127.0.0.1 -p $PORT -t get -n 100000000 -q";

/// `Threads MODE N` runs N threads that `spin`, take turns at one monitor in a `convoy`, or `rest`
/// between small jobs.
const THREADS_JAVA: &str = r#"
public class Threads {
    static volatile long sink;
    static void work() { for (int i = 0; i < 20000; i++) sink += i; }
    public static void main(String[] args) throws Exception {
        for (int i = 0; i < Integer.parseInt(args[1]); i++) new Thread(() -> {
            try {
                while (true) switch (args[0]) {
                    case "spin" -> work();
                    case "rest" -> { work(); Thread.sleep(50); }
                    default -> { synchronized (Threads.class) { Thread.sleep(5); } Thread.sleep(1); }
                }
            } catch (InterruptedException stop) {}
        }).start();
        new java.io.File("ready-" + args[0]).createNewFile();
    }
}"#;

/// Makes the folder that all drills share: the servers, an empty database and the Java class.
pub fn prepare(unpacked: &Path) -> Result<TempDir> {
    let shared = open_folder()?;
    let stage = Stage::new(Path::new(""), shared.path())?;
    stage.write("Threads.java", THREADS_JAVA)?;
    // Debian's `redis-server` is a link to `redis-check-rdb`, in a package that starts a service.
    let made = stage.run(&format!(
        "javac -d $SHARED Threads.java; cd $SHARED; cp -r '{}/usr' .; mkdir bin data
         ln -s $SHARED/usr/sbin/nginx $SHARED/usr/lib/postgresql/*/bin/* bin
         cp /usr/bin/redis-check-rdb bin/redis-server
         chown nobody data; {AS_NOBODY} initdb --no-sync -A trust -U drill data",
        unpacked.display()
    ));
    made.map(|_| shared).map_err(|error| error.context(stage.transcript(true)))
}

/// In each of these, `prefix` is the start of the script that runs the server.
impl Stage {
    pub fn redis(&mut self, prefix: &str) -> Result<()> {
        self.start(&format!(
            "{prefix} redis-server --bind 127.0.0.1 --port $PORT --save '' --pidfile redis.pid"
        ))?;
        self.until("redis-cli -h 127.0.0.1 -p $PORT ping")
    }

    pub fn nginx(&mut self, prefix: &str, workers: u32) -> Result<()> {
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let folders = folders.map(|kind| format!("{kind}_temp_path {kind};")).concat();
        let port = self.run("echo $PORT")?;
        let config = format!(
            "daemon off; pid nginx.pid; worker_processes {workers}; events {{}}
             http {{ access_log off; {folders}
                     server {{ listen 127.0.0.1:{port} reuseport; return 200 ok; }} }}"
        );
        self.write("nginx.conf", &config)?;
        self.start(&format!("{prefix} nginx -e stderr -p . -c nginx.conf"))?;
        self.until("test -s nginx.pid")
    }

    /// Serves pgbench's tables from a new folder `data` within `parent`.
    pub fn postgres(&mut self, prefix: &str, parent: &str) -> Result<()> {
        self.run(&format!("cp -a $SHARED/data {parent}/data; sync -f {parent}/data"))?;
        self.start(&format!(
            "{prefix} {AS_NOBODY} postgres -D {parent}/data -h 127.0.0.1 -p $PORT -k '' \
             -c shared_memory_type=mmap -c dynamic_shared_memory_type=mmap -c jit=off"
        ))?;
        // A killed server leaves its System V segment, whose ID ends the seventh line.
        self.afterwards(format!(
            "ipcrm -m $(awk 'NR == 7 {{print $2}}' {parent}/data/postmaster.pid)"
        ));
        self.until("pg_isready -h 127.0.0.1 -p $PORT")?;
        self.run(&format!("pgbench -i -I dtp {DATABASE}"))?;
        let rows = "insert into pgbench_branches values (1, 0); \
                    insert into pgbench_accounts select generate_series(1, 1000), 1, 0";
        self.run(&format!("psql -c '{rows}' {DATABASE}")).map(drop)
    }

    /// The JVM's PID is written to `MODE.pid`.
    pub fn java(&mut self, prefix: &str, mode: &str, threads: u32) -> Result<()> {
        self.start(&format!(
            "echo $$ > {mode}.pid; {prefix} exec java -XX:-UsePerfData -cp $SHARED Threads {mode} {threads}"
        ))?;
        self.until(&format!("test -e ready-{mode}"))
    }

    /// Runs `code` as the script `name`.
    pub fn python(&mut self, prefix: &str, name: &str, code: &str) -> Result<()> {
        self.write(name, code)?;
        self.start(&format!("{prefix} python3 {name}"))
    }
}
