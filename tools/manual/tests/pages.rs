//! What the doc tests cannot check: excerpts of the library's inside, and the table of contents.

use railgrad_manual::PAGES;
use std::fs;
use std::path::Path;

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

fn sources(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension() == Some("rs".as_ref()) => fs::read_to_string(path).unwrap(),
        Err(_) => String::new(),
    }
}

#[test]
fn a_block_that_is_not_compiled_here_quotes_the_sources() {
    let crates = concat!(env!("CARGO_MANIFEST_DIR"), "/../../crates");
    let sources = without_spaces(&sources(crates.as_ref()));
    for (page, text) in PAGES {
        let blocks =
            text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        for (_, code) in blocks.filter(|(tags, _)| tags.contains("ignore")) {
            assert!(
                sources.contains(&without_spaces(code)),
                "{page} quotes what no crate has:\n{code}"
            );
        }
    }
}

#[test]
fn the_readme_links_to_every_page() {
    let (_, readme) = PAGES.iter().find(|(page, _)| *page == "README.md").unwrap();
    for (page, _) in PAGES.iter().filter(|(page, _)| *page != "README.md") {
        assert!(readme.contains(&format!("]({page})")), "the README has no link to {page}");
    }
}
