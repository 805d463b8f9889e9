//! What must agree with the code, and cannot be made from it.

use std::fs;
use std::path::{Path, PathBuf};

use procfreq::record::{JSON_SCHEMA, KEYS};
use regex_lite::Regex;

/// The modules of `src`, in the order in which data flows. None imports a later one.
const ORDER: &str = "testing units text spelling cpu_list largest heap root system record model perf \
    hardware cgroup kernel live read analysis why output doctor report cli";

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|&end| end == "rs").map(|_| path.into())),
    }
}

#[test]
fn no_module_imports_a_later_one() {
    let place = |module: &str| {
        let place = ORDER.split(' ').position(|known| known == module);
        place.unwrap_or_else(|| panic!("give `{module}` its place in ORDER"))
    };
    let import = Regex::new(r"crate::(\w+)").unwrap();
    for file in sources(Path::new("src")) {
        let module = Path::new(file.iter().nth(1).unwrap()).file_stem().unwrap().to_str().unwrap();
        // A unit test may use a later module, as the reader's use the writer.
        if ["lib", "main"].contains(&module) || file.ends_with("tests.rs") {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        for found in import.captures_iter(text.split("#[cfg(test)]\nmod tests {").next().unwrap()) {
            assert!(place(&found[1]) <= place(module), "{file:?} imports `{}`", &found[1]);
        }
        assert!(module == "cli" || !text.contains("clap::"), "{file:?} knows the command line");
    }
}

#[test]
fn the_docs_name_every_record_and_key() {
    let pages = ["records", "report", "zones"].map(|page| format!("../docs/{page}.md"));
    let docs = pages.map(|page| fs::read_to_string(page).unwrap()).concat();
    let names = JSON_SCHEMA["$defs"].as_object().unwrap().keys().chain(KEYS.keys());
    let missing: Vec<_> = names.filter(|name| !docs.contains(&format!("`{name}`"))).collect();
    assert!(missing.is_empty(), "the docs lack {missing:?}");

    let records = fs::read_to_string("../docs/records.md").unwrap();
    for found in Regex::new(r"`(\w+_(ns|hist|uj|pct))`").unwrap().captures_iter(&records) {
        assert!(KEYS.contains_key(&found[1]), "no record has the key {}", &found[1]);
    }
}

#[test]
fn the_clickhouse_table_has_a_column_of_the_right_type_for_each_key() {
    let table = fs::read_to_string("../packaging/logs/clickhouse-table.sql").unwrap();
    let column =
        Regex::new(r"(?m)^    `?(\w+)`? (?:Nullable\(|LowCardinality\()*([A-Za-z]+)").unwrap();
    let columns: Vec<_> = column.captures_iter(&table).collect();
    for column in &columns {
        let key = KEYS.get(&column[1]).unwrap_or_else(|| panic!("{} is no key", &column[1]));
        let kind = match &column[2] {
            "Int" => "integer",
            "UInt" if key["minimum"] == 0 => "integer",
            "String" if column[1] == *"evidence" => "object",
            "String" | "DateTime" => "string",
            "Bool" => "boolean",
            "Float" => "number",
            "Map" => "object",
            "Array" => "array",
            _ => "another type",
        };
        assert_eq!(key["type"], kind, "{}", &column[1]);
    }
    // An export must hold all that a report reads, which is every type of record but these two.
    let records = JSON_SCHEMA["$defs"].as_object().unwrap();
    for (_, record) in records.iter().filter(|(kind, _)| *kind != "zone" && *kind != "comparison") {
        for key in record["properties"].as_object().unwrap().keys() {
            let has_column = columns.iter().any(|column| column[1] == *key);
            assert!(has_column, "add a column for `{key}` to packaging/logs/clickhouse-table.sql");
        }
    }
}
