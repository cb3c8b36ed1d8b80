//! Prints the public API from rustdoc's JSON, an item to a line: `railgrad-api FOLDER CRATE...`.
//!
//! Rustdoc leaves out the members of what a crate re-exports, so those of the kernels' types are taken
//! from the kernels' own JSON. Any other type of the kernels in a signature is an error.

use public_api::{Builder, PublicItem};
use rustdoc_types::{Crate, Id, ItemEnum};
use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::path::Path;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const KERNELS: &str = "railgrad_kernels";

/// One crate's items, as text and as rustdoc has them.
struct Listing {
    items: Vec<PublicItem>,
    json: Crate,
}

impl Listing {
    fn read(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(format!("{name}.json"));
        let text = fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        let api = Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
        Ok(Self { items: api.into_items().collect(), json: serde_json::from_slice(&text)? })
    }

    fn kind(&self, id: Option<Id>) -> Option<&ItemEnum> {
        Some(&self.json.index.get(&id?)?.inner)
    }

    /// Whether an item says nothing that another line does not, or only what the compiler decides.
    fn is_noise(&self, item: &PublicItem) -> bool {
        match (self.kind(item.parent_id()), self.kind(Some(item.id()))) {
            (
                Some(ItemEnum::Impl(block)),
                Some(ItemEnum::Function(_) | ItemEnum::AssocConst { .. }),
            ) => block.trait_.is_some(),
            (_, Some(ItemEnum::Impl(block))) => match block.trait_.as_ref().map(|path| &*path.path)
            {
                Some("Send" | "Sync") => false,
                Some(name) => block.is_synthetic || name == "StructuralPartialEq",
                None => block.generics.params.is_empty(),
            },
            _ => false,
        }
    }

    /// The lines of the items that `is_wanted`. One with several paths lists its members under the
    /// shortest only.
    fn lines(&self, is_wanted: impl Fn(&PublicItem) -> bool) -> Vec<String> {
        let items = self.items.iter().filter(|item| is_wanted(item) && !self.is_noise(item));
        let mut items: Vec<_> = items.map(|item| (item, item.to_string())).collect();
        items.sort_by_key(|(_, line)| line.len());
        let mut seen = HashSet::new();
        items.retain(|(item, line)| {
            let is_name = matches!(self.kind(item.parent_id()), Some(ItemEnum::Module(_)));
            let name = is_name.then(|| last_segment(subject_of(line)).to_owned());
            seen.insert((item.id(), item.parent_id(), name))
        });
        items.into_iter().map(|(_, line)| line).collect()
    }

    /// The kernels' path of each item that this crate re-exports from them, and its path here.
    fn reexports(&self) -> HashMap<String, String> {
        let mut exports = HashMap::<String, String>::new();
        for item in &self.items {
            let Some(ItemEnum::Use(import)) = self.kind(Some(item.id())) else { continue };
            let source = import.id.and_then(|id| self.json.paths.get(&id));
            let Some(source) = source.filter(|source| source.path[0] == KERNELS) else { continue };
            let own = subject_of(&item.to_string()).to_owned();
            let known = exports.entry(source.path.join("::")).or_insert(own.clone());
            if own.len() < known.len() {
                *known = own;
            }
        }
        exports
    }

    /// The lines of the items at `paths`, and of their members.
    fn lines_under(&self, paths: &HashMap<String, String>) -> Vec<String> {
        let parents: HashMap<_, _> =
            self.items.iter().filter_map(|item| Some((item.id(), item.parent_id()?))).collect();
        let is_listed = |id: Id| {
            self.json.paths.get(&id).is_some_and(|own| paths.contains_key(&own.path.join("::")))
        };
        let ancestors = |id| std::iter::successors(Some(id), |id| parents.get(id).copied());
        self.lines(|item| {
            is_listed(item.id()) || item.parent_id().is_some_and(|id| ancestors(id).any(is_listed))
        })
    }
}

fn is_in_path(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == ':'
}

/// The path of the item that a line declares, or of the type that it implements something for.
fn subject_of(line: &str) -> &str {
    let implementor = line.split_once(" for ").map_or("", |(_, rest)| rest);
    let mut words = [implementor, line].into_iter().flat_map(|text| text.split(|c| !is_in_path(c)));
    words.find(|word| word.starts_with("railgrad")).unwrap_or(line).trim_end_matches(':')
}

fn last_segment(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or(path)
}

/// `path` as it stays when an item moves: a re-export by its public name, and another crate's item
/// without its modules.
fn steady(path: &str, own: &str, exports: &HashMap<String, String>) -> Result<String> {
    let segments: Vec<&str> = path.split("::").collect();
    let name = segments.iter().position(|segment| segment.starts_with(char::is_uppercase));
    let (item, member) = segments.split_at(name.map_or(segments.len(), |name| name + 1));
    // The kernels may have several paths to an item, so its name decides.
    let is_source =
        |source: &&String| item[0] == KERNELS && item.ends_with(&[last_segment(source)]);
    let item = match (item, exports.keys().find(is_source).map(|source| &exports[source])) {
        (_, Some(public)) if own == "railgrad" => public.clone(),
        (_, Some(public)) => return steady(public, own, exports),
        // The private trait that seals `Element`.
        ([KERNELS, .., "Cast"], _) => "Cast".into(),
        ([KERNELS, ..], _) => return Err(format!("{path} is not re-exported").into()),
        (["core" | "alloc" | "std", .., name], _) => (*name).into(),
        ([first, .., name], _) if *first != own => format!("{first}::{name}"),
        _ => item.join("::"),
    };
    Ok([&[&*item], member].concat().join("::"))
}

fn steady_line(line: &str, own: &str, exports: &HashMap<String, String>) -> Result<String> {
    let steady = |piece: &str| {
        let path = piece.trim_end_matches(|c| !is_in_path(c) || c == ':');
        let steady = steady(path, own, exports).map_err(|error| format!("in `{line}`, {error}"))?;
        Ok(steady + &piece[path.len()..])
    };
    // `public-api` prints `Iterator<Item: Bound>` without its colon.
    // The bounds of a derived `Share` spell out private fields.
    let line = line.split(" where for<'__deferred").next().unwrap_or(line);
    let spaced = line.replace("<Itemrailgrad", "<Item: railgrad");
    spaced.split_inclusive(|c| !is_in_path(c)).map(steady).collect()
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [folder, crates @ ..] = &arguments[..] else {
        return Err("usage: railgrad-api FOLDER CRATE...".into());
    };
    let read = |name| Listing::read(folder.as_ref(), name);
    let exports = read("railgrad")?.reexports();
    println!("# The public API, with all features. `.ci/api --record` writes this file.");
    for name in crates {
        let mut sections = vec![(name.clone(), read(name)?.lines(|_| true))];
        if name == "railgrad" {
            let members = read(KERNELS)?.lines_under(&exports);
            sections.push((format!("{name}, re-exported from {KERNELS}"), members));
        }
        for (title, lines) in sections {
            println!("\n## {title}\n");
            let lines = lines.iter().map(|line| steady_line(line, name, &exports));
            let mut lines = lines.collect::<Result<Vec<_>>>()?;
            // Not in rustdoc's order, which changes when code moves.
            lines.sort_by_cached_key(|line| (subject_of(line).to_owned(), line.clone()));
            lines.dedup();
            lines.iter().for_each(|line| println!("{line}"));
        }
    }
    Ok(())
}
