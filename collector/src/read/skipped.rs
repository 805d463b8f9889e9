//! How many lines were left out, where and why.

use std::fmt;

/// Only this many places are named. All lines are counted.
const MAX_PLACES: usize = 5;

/// Shows as one sentence, such as `skipped 1 line: a.jsonl line 7 (cut short)`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Skipped {
    pub count: u64,
    places: Vec<Stretch>,
}

/// Consecutive lines that were left out for one reason.
#[derive(Clone, Debug, PartialEq)]
struct Stretch {
    file: String,
    first: u64,
    last: u64,
    reason: String,
}

impl Skipped {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn add(&mut self, file: &str, line: u64, reason: &str) {
        self.count += 1;
        let follows = |place: &&mut Stretch| {
            place.last + 1 == line && place.reason == reason && place.file == file
        };
        if let Some(place) = self.places.last_mut().filter(follows) {
            place.last = line;
        } else if self.places.len() < MAX_PLACES {
            let (file, reason) = (file.to_owned(), reason.to_owned());
            self.places.push(Stretch { file, first: line, last: line, reason });
        }
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "skipped {} line{}", self.count, if self.count == 1 { "" } else { "s" })?;
        let mut named = 0;
        for Stretch { file, first, last, reason } in &self.places {
            let lines = if last > first {
                format!("lines {first}-{last}")
            } else {
                format!("line {first}")
            };
            write!(f, "{} {file} {lines} ({reason})", if named == 0 { ":" } else { "," })?;
            named += last - first + 1;
        }
        if named < self.count { write!(f, " and {} more", self.count - named) } else { Ok(()) }
    }
}
