//! Suggestions for a name that the user has misspelt.

/// The message for a `name` that is not one of `known`, with the nearest that is.
pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    match nearest(name, known).first() {
        Some(nearest) => format!("no {what} is called {name:?}; the nearest is {nearest:?}"),
        None => format!("no {what} is called {name:?}"),
    }
}

/// All of `known`, with those most like `name` first.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let name = name.to_lowercase();
    let likeness = |known: &'a str| (strsim::jaro_winkler(&name, &known.to_lowercase()), known);
    let mut all = Vec::from_iter(known.into_iter().map(likeness));
    all.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    all.into_iter().map(|(_, known)| known).collect()
}
