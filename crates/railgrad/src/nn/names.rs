//! Dotted names: their parts, and the nearest ones to a name that is unknown.

/// How many names an error suggests.
const SUGGESTED: usize = 5;

/// The most characters of an unknown name that are compared, which bounds the time.
const COMPARED: usize = 256;

/// The name of the `child` of the module that is called `parent`.
pub(super) fn join(parent: &str, child: &str) -> String {
    if parent.is_empty() { child.into() } else { format!("{parent}.{child}") }
}

/// The name of the parent, and the last part.
pub(super) fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

/// Whether `name` is `ending`, or ends in a dot and that.
pub(super) fn ends_in(name: &str, ending: &str) -> bool {
    name.strip_suffix(ending).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// The last parts of `name`, as many as `model` has.
pub(super) fn ending_like<'a>(name: &'a str, model: &str) -> &'a str {
    let dot = name.rmatch_indices('.').nth(model.matches('.').count());
    dot.map_or(name, |(at, _)| &name[at + 1..])
}

/// A clause that lists those of the `known` names that are most like the `unknown` one.
pub(super) fn nearest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let mut ranked: Vec<_> = known
        .into_iter()
        .enumerate()
        .map(|(position, name)| {
            // A name that only lacks its first parts is near.
            let of_ending = edit_distance(unknown, ending_like(name, unknown));
            let of_whole = edit_distance(unknown, name);
            (of_ending.min(of_whole), of_whole, position, name)
        })
        .collect();
    ranked.sort_unstable();
    let mut names = Vec::new();
    for (.., name) in ranked {
        if names.len() < SUGGESTED && !names.contains(&name) {
            names.push(name);
        }
    }
    if names.is_empty() { "there are none".into() } else { format!("the nearest are {names:?}") }
}

/// Levenshtein's distance, a row of the table at a time.
fn edit_distance(unknown: &str, known: &str) -> usize {
    let mut row: Vec<usize> = (0..=known.chars().count()).collect();
    for left in unknown.chars().take(COMPARED) {
        let mut diagonal = row[0];
        row[0] += 1;
        for (column, right) in known.chars().enumerate() {
            let replaced = diagonal + usize::from(left != right);
            diagonal = row[column + 1];
            row[column + 1] = replaced.min(diagonal + 1).min(row[column] + 1);
        }
    }
    row[row.len() - 1]
}
