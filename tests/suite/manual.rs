//! The manual agrees with the product.

mod configuration;
mod guides;

use std::{fs, path::Path};

use pulldown_cmark::{Event, Options, Parser, Tag};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn page(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// As GitHub makes them from headings.
fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        let is_dropped = |letter: char| !letter.is_alphanumeric() && !" -_".contains(letter);
        words.replace(is_dropped, "").replace(' ', "-")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let patterns = ["*.md", "docs/**/*.md", "python/*.md"];
    let pages = patterns.map(|pattern| glob::glob(&format!("{ROOT}/{pattern}")).unwrap());
    let (mut links, mut broken) = (0, Vec::new());
    for path in pages.into_iter().flatten().map(Result::unwrap) {
        let text = fs::read_to_string(&path).unwrap();
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            let Event::Start(Tag::Link { dest_url: link, .. } | Tag::Image { dest_url: link, .. }) =
                event
            else {
                continue;
            };
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            let has_anchor = || {
                anchors(&fs::read_to_string(&target).unwrap())
                    .iter()
                    .any(|own| own == anchor)
            };
            let is_good =
                link.contains("://") || (target.exists() && (anchor.is_empty() || has_anchor()));
            broken.extend((!is_good).then(|| format!("{}: {link}", path.display())));
            links += 1;
        }
    }
    assert!(links > 100 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_architecture_names_each_folder_and_each_layer_in_its_order() {
    let map = page("docs/architecture.md");
    for entry in fs::read_dir(Path::new(ROOT).join("src")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let is_root = ["lib.rs", "main.rs"].contains(&&*name);
        assert!(
            is_root || map.contains(&format!("`{name}")),
            "{name} is missing"
        );
    }
    let tables = map.split("\n| Layer |").skip(1);
    let tables = Vec::from_iter(tables.map(|rest| rest.split("\n\n").next().unwrap()));
    for (role, table) in ["egress", "ingress"]
        .into_iter()
        .zip([tables[0], tables[1]])
    {
        let cells = table.lines().filter_map(|row| row.split('|').nth(1));
        let listed = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
        let code = page(&format!("src/{role}/stack/mod.rs"));
        // Such as `check(route::route)` and `limit::<Permit>`.
        let lines = code.split_once("vec![").unwrap().1.lines();
        let calls = lines
            .map(str::trim)
            .filter(|line| line.contains("::") && !line.starts_with("//"));
        let layers = calls.map(|line| {
            let name = match line.split_once("::<") {
                Some((before, _)) => before.rsplit('(').next(),
                None => line.rsplit("::").next().unwrap().split(['(', ')']).next(),
            };
            name.unwrap()
        });
        assert_eq!(listed, Vec::from_iter(layers.chain(["forward"])), "{role}");
    }
}
