//! Shared by the tests of `procfreq report`.

use procfreq_tests::{Recording, procfreq};

pub fn save(recording: &Recording) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text: String = recording.0.iter().map(|record| format!("{}\n", record.0)).collect();
    std::fs::write(&file, text).unwrap();
    file
}

/// The records that `procfreq report` makes of a recording.
pub fn report(recording: &Recording, options: &[&str]) -> Recording {
    let file = save(recording);
    let output = procfreq(&["report"]).arg(file.path()).args(options).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    Recording::parse(str::from_utf8(&output.stdout).unwrap())
}
