//! The shipped table takes real output, and the shipped queries give the records' own figures.

use std::collections::HashSet;
use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::incident::{CAPPED_POD, HOG, STALL, STALLED_POD, VICTIM};
use super::recordings::Recordings;
use super::stage::{HOSTILE, mhz, parse_lines, sum};
use super::tools::Tools;
use crate::shell::Run;

pub fn check(tools: &Tools, recordings: &Recordings) -> Result<()> {
    let mut load = fs::read_to_string("packaging/logs/clickhouse-table.sql")?;
    load += "SET date_time_input_format = 'best_effort';";
    for file in &recordings.files {
        load +=
            &format!("INSERT INTO procfreq FROM INFILE '{}' FORMAT JSONEachRow;", file.display());
    }
    let run = |sql: &str| {
        tools.python("python").args(["-m", "chdb", &format!("{load}\n{sql}"), "JSONEachRow"]).text()
    };
    let query = |sql: &str| {
        parse_lines(&run(&format!("SET output_format_json_quote_64bit_integers = 0; {sql}"))?)
    };

    let (stored, written) =
        (query("SELECT comm, labels['rack'] AS rack FROM procfreq")?, &recordings.records);
    ensure!(stored.len() == written.len(), "{} rows from {} lines", stored.len(), written.len());
    ensure!(stored.iter().any(|row| row["comm"] == HOSTILE), "the spinner's name was changed");
    let labelled = written.iter().filter(|record| record["labels"]["rack"] == "r7").count();
    ensure!(
        stored.iter().filter(|row| row["rack"] == "r7").count() == labelled,
        "a label was lost"
    );

    let queries = fs::read_to_string("packaging/logs/clickhouse-queries.sql")?;
    let answers: Vec<_> =
        queries.trim_end().split_terminator(';').map(query).collect::<Result<_>>()?;
    ensure!(answers.iter().all(|rows| !rows.is_empty()), "a query found nothing: {answers:?}");
    check_frequencies(&answers[0], recordings)?;
    check_incident(&answers.concat(), recordings)?;
    eprintln!(
        "clickhouse: {} rows stored; {} queries agree with them",
        stored.len(),
        answers.len()
    );

    let export = fs::read_to_string("packaging/logs/clickhouse-export.sql")?;
    recordings.check_exports("clickhouse", |host| {
        run(&format!("SET param_host = '{host}'; SET param_hours = 1; {export}"))
    })
}

fn check_frequencies(hosts: &[Value], recordings: &Recordings) -> Result<()> {
    ensure!(
        hosts.len()
            == HashSet::<_>::from_iter(recordings.of_type("summary").map(|r| &r["hostname"])).len(),
        "the first query should list each host: {hosts:?}"
    );
    for host in hosts {
        let expected =
            mhz(recordings.of_type("summary").filter(|r| r["hostname"] == host["hostname"]));
        let found = host["effective_mhz"].as_f64().context("the query gave no frequency")?;
        ensure!((found - expected).abs() <= 0.5, "{host} should have {expected} MHz");
    }
    Ok(())
}

/// `rows` are the answers of all queries.
fn check_incident(rows: &[Value], recordings: &Recordings) -> Result<()> {
    let figure = |column: &str, keys: &[(&str, &str)]| {
        let mut about =
            rows.iter().filter(|row| keys.iter().all(|(key, value)| row[key] == *value));
        about
            .find_map(|row| row[column].as_f64())
            .with_context(|| format!("no {column} for {keys:?} in {rows:?}"))
    };
    let expect = |column: &str, keys: &[(&str, &str)], expected: f64| {
        let found = figure(column, keys)?;
        ensure!((found / expected - 1.0).abs() < 0.001, "{column} is {found}, and not {expected}");
        Ok(())
    };
    let rows_of =
        |pod: &'static str| recordings.of_type("cgroup").filter(move |row| row["pod"] == pod);
    let [stalled, capped] = [STALLED_POD, CAPPED_POD].map(|pod| format!("shop/{pod}"));

    let waited = sum(recordings.stalls(), "wait_ns");
    expect("wait_s", &[("program", VICTIM), ("reason", "cpu"), ("on_program", HOG)], waited / 1e9)?;
    let slept = sum(rows_of(STALLED_POD).map(|row| &row["sleep_ns"]), "timer");
    expect("sleep_s", &[("service", &stalled), ("sleep_reason", "timer")], slept / 1e9)?;
    let [throttled, all] =
        ["throttled_periods", "quota_periods"].map(|key| sum(rows_of(CAPPED_POD), key));
    expect("throttled_pct", &[("service", &capped)], 100.0 * throttled / all)?;
    expect("throttled_s", &[("service", &capped)], sum(rows_of(CAPPED_POD), "throttled_ns") / 1e9)?;
    let bucket_us = ((STALL.end() * 1e6) as u64).next_power_of_two();
    expect("p99_under_ms", &[("service", &stalled)], bucket_us as f64 / 1e3)
}
