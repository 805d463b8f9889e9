//! OpenSearch takes the shipped template and real output, and answers the shipped query.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::incident::{HOG, VICTIM};
use super::recordings::Recordings;
use super::stage::{Background, HOSTILE, curl, free_address, sum, wait_up_to};
use crate::shell::Run;

const TEMPLATE: &str = "packaging/logs/opensearch-template.json";
const INDEX: &str = "procfreq-test";
/// The maps whose keys a user, the hardware or a measurement chooses.
const OPEN_MAPS: [&str; 5] = ["labels", "unavailable", "events", "cstate_ns", "mhz_hist"];
const NOBODY: u32 = 65_534;

pub struct OpenSearch {
    url: String,
    _server: Background,
    _folder: tempfile::TempDir,
}

impl OpenSearch {
    /// Starts the server that is installed under `prefix`, on loopback, and waits for it.
    pub fn start(prefix: &Path) -> Result<Self> {
        // It refuses to run as root, and another user may not be able to reach the checkout.
        let folder = tempfile::tempdir()?;
        let mut copy = Command::new("cp");
        copy.arg("-rL").args(["libexec/opensearch", "lib/jvm"]).arg(folder.path());
        copy.current_dir(prefix).run()?;
        let home = folder.path().join("opensearch");
        fs::create_dir_all(home.join("plugins"))?;
        let mut server = Command::new(home.join("bin/opensearch"));
        if rustix::process::geteuid().is_root() {
            Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(folder.path()).run()?;
            server.uid(NOBODY).gid(NOBODY);
        }
        let address = free_address()?;
        let port = address.rsplit(':').next().unwrap_or_default();
        let settings = [
            "discovery.type=single-node",
            "network.host=127.0.0.1",
            &format!("http.port={port}"),
            "cluster.routing.allocation.disk.threshold_enabled=false",
        ];
        server.args(settings.map(|setting| format!("-E{setting}"))).current_dir(&home);
        server.env("OPENSEARCH_JAVA_HOME", folder.path().join("jvm")).env("TMPDIR", folder.path());
        // The quick compiler alone, because the server lives for seconds.
        server.env(
            "OPENSEARCH_JAVA_OPTS",
            "-XX:TieredStopAtLevel=1 -XX:-AlwaysPreTouch -XX:-UsePerfData",
        );
        let log = folder.path().join("log");
        let output = File::create(&log)?;
        let server = Background::start(server.stdout(output.try_clone()?).stderr(output))?;

        let this = Self { url: format!("http://{address}"), _server: server, _folder: folder };
        let is_up = || this.call("GET", "_cluster/health?wait_for_status=green", "").map(Some);
        wait_up_to(Duration::from_secs(180), "OpenSearch", is_up)
            .with_context(|| fs::read_to_string(log).unwrap_or_default())?;
        Ok(this)
    }

    fn call(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, body)?;
        let mut curl = curl();
        curl.args(["-X", method, "-H", "Content-Type: application/json", "--data-binary", "@-"]);
        let output = curl.arg(format!("{}/{path}", self.url)).stdin(file.reopen()?).output()?;
        let answer = String::from_utf8_lossy(&output.stdout);
        ensure!(output.status.success(), "{method} {path}: {}: {answer}", output.status);
        Ok(answer.parse()?)
    }

    fn index(&self, records: &[Value]) -> Result<()> {
        let body: String = records.iter().map(|r| format!("{{\"index\":{{}}}}\n{r}\n")).collect();
        let answer = self.call("POST", &format!("{INDEX}/_bulk?refresh=true"), &body)?;
        let items = answer["items"].as_array().context("the answer lists no items")?;
        for (item, record) in items.iter().zip(records) {
            ensure!(item["index"]["status"] == 201, "{record} was rejected: {item}");
        }
        Ok(())
    }

    fn count(&self, query: Value) -> Result<usize> {
        let answer =
            self.call("POST", &format!("{INDEX}/_count"), &json!({"query": query}).to_string())?;
        Ok(answer["count"].as_u64().context("the answer has no count")? as usize)
    }

    fn fields(&self) -> Result<usize> {
        let answer = self.call("GET", &format!("{INDEX}/_field_caps?fields=*"), "")?;
        Ok(answer["fields"].as_object().context("the answer lists no fields")?.len())
    }

    pub fn check(&self, recordings: &Recordings) -> Result<()> {
        let template = fs::read_to_string(TEMPLATE)?;
        let other = fs::read_to_string("packaging/logs/elasticsearch-template.json")?;
        ensure!(
            template.replace("flat_object", "flattened") == other,
            "the two index templates may differ only in their name for a flat object"
        );
        self.call("PUT", "_index_template/procfreq", &template)?;
        let records = &recordings.records;
        self.index(records)?;
        let expect = |query: Value, is_match: &dyn Fn(&&Value) -> bool| {
            let (found, expected) =
                (self.count(query.clone())?, records.iter().filter(is_match).count());
            ensure!(found == expected && found > 0, "{query} finds {found}, and not {expected}");
            Ok(())
        };
        expect(json!({"range": {"@timestamp": {"gte": "now-1h"}}}), &|_| true)?;
        expect(json!({"term": {"comm": HOSTILE}}), &|r| r["comm"] == HOSTILE)?;
        expect(json!({"term": {"labels.rack": "r7"}}), &|r| r["labels"]["rack"] == "r7")?;
        expect(json!({"exists": {"field": "sleep_ns.timer"}}), &|r| {
            r["sleep_ns"]["timer"].is_u64()
        })?;

        self.check_query(recordings)?;
        recordings.check_exports("opensearch", |host| {
            let mut export = Command::new("packaging/logs/opensearch-export.sh");
            export
                .args([&self.url, &format!("hostname:\"{host}\" AND ts:>now-1h"), "--noproxy", "*"])
                .text()
        })?;
        let fields = self.check_fields_are_bounded(&records[0])?;
        eprintln!("opensearch: all {} records indexed, in {fields} fields", records.len());
        Ok(())
    }

    fn check_query(&self, recordings: &Recordings) -> Result<()> {
        let query = fs::read_to_string("packaging/logs/opensearch-waits.json")?;
        let answer = self.call("POST", "procfreq-*/_search", &query)?;
        let mut waiters = answer["aggregations"]["who"]["buckets"].as_array().into_iter().flatten();
        let victim = waiters.find(|who| who["key"] == VICTIM);
        let victim = victim.with_context(|| format!("the victim is not in {answer}"))?;
        let (first, waited) =
            (&victim["for_whom"]["buckets"][0], sum(recordings.stalls(), "wait_ns"));
        ensure!(
            first["key"] == HOG
                && first["wait_ns"]["value"] == waited
                && victim["hosts"]["value"] == 2,
            "the victim waited {waited} ns for the hog on two hosts, and the query says {victim}"
        );
        Ok(())
    }

    /// Returns the number of fields, which a thousand new keys in each open map must not raise.
    fn check_fields_are_bounded(&self, model: &Value) -> Result<usize> {
        let with_keys = |numbers: std::ops::Range<u32>| {
            let mut record = model.clone();
            for map in OPEN_MAPS {
                record[map] = numbers.clone().map(|n| (n.to_string(), n.to_string())).collect();
            }
            record
        };
        self.index(&[with_keys(0..1)])?;
        let before = self.fields()?;
        self.index(&[with_keys(1..1001)])?;
        let after = self.fields()?;
        ensure!(before == after, "new keys in maps took the fields from {before} to {after}");
        Ok(after)
    }
}
