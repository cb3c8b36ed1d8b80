//! Lists the pages, so that a new one is tested without being named anywhere.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() {
    let root = "../..";
    println!("cargo::rerun-if-changed={root}/docs");
    let docs = fs::read_dir(format!("{root}/docs")).unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let mut pages: Vec<String> = docs.filter(|page| page.ends_with(".md")).collect();
    pages.extend(["README.md".into(), "CONTRIBUTING.md".into(), "CHANGELOG.md".into()]);
    pages.sort();

    let (mut modules, mut list) = (String::new(), String::new());
    for page in pages {
        let text =
            format!("include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/{root}/{page}\"))");
        let module = page.to_lowercase().replace(['/', '-', '.'], "_");
        let needs = if page == "docs/distributed.md" { r#"feature = "mpi""# } else { "" };
        writeln!(modules, "#[cfg(all(doctest, {needs}))] #[doc = {text}] mod {module} {{}}")
            .unwrap();
        write!(list, "({page:?}, {text}),").unwrap();
    }
    let list = format!(
        "/// The path and the text of each page.\npub const PAGES: &[(&str, &str)] = &[{list}];"
    );
    fs::write(Path::new(&env::var("OUT_DIR").unwrap()).join("pages.rs"), modules + &list).unwrap();
}
