//! Checks that each module of `rdma/src` uses only those below it, so that they form no cycle.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::paths;

/// From the bottom up.
const LAYERS: &[&str] = &[
    "types",
    "ring",
    "device",
    "memory",
    "work",
    "datapath",
    "lifeline",
    "verbs",
    "connect",
    "net",
    "cm",
    "connection",
    "tokio",
    "sim",
    "model",
];

pub fn run() -> Result<()> {
    let root = paths::root().join("rdma/src");
    let exports = code(&fs::read_to_string(root.join("lib.rs"))?);
    // A name at the crate's root is a module, or is re-exported from one.
    let layer_of = |name: &str| {
        let reexports = || {
            exports
                .split(';')
                .filter_map(|item| item.split_once("pub use "))
        };
        let home = || reexports().find(|(_, path)| words(path).any(|word| word == name));
        let position = |name| LAYERS.iter().position(|layer| *layer == name);
        position(name).or_else(|| position(words(home()?.1).next()?))
    };
    let (mut faults, mut uses) = (Vec::new(), 0);
    for file in files(&root)? {
        let relative = file.strip_prefix(&root)?.with_extension("");
        let path: Vec<_> = relative
            .iter()
            .filter_map(|part| part.to_str())
            .filter(|part| *part != "mod")
            .collect();
        if path == ["lib"] || path.last() == Some(&"tests") {
            continue;
        }
        let own = layer_of(path[0])
            .with_context(|| format!("`{}` is not in the list of layers", path[0]))?;
        let (text, to_root) = (
            code(&fs::read_to_string(&file)?),
            "super::".repeat(path.len()),
        );
        for name in names_after(&text, "crate::").chain(names_after(&text, &to_root)) {
            uses += 1;
            if let Some(used) = layer_of(name).filter(|&used| used > own) {
                faults.push(format!(
                    "{} uses `{name}`, in `{}`",
                    file.display(),
                    LAYERS[used]
                ));
            }
        }
    }
    ensure!(uses > 0, "no module uses another, so the check is broken");
    ensure!(
        faults.is_empty(),
        "modules use layers above their own:\n{}",
        faults.join("\n")
    );
    println!("{uses} uses between and within modules; none leads upward");
    Ok(())
}

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_dir() => found.extend(files(&path)?),
            path if path.extension().is_some_and(|extension| extension == "rs") => found.push(path),
            _ => {}
        }
    }
    Ok(found)
}

/// Without comments, and without the unit tests that end a file.
fn code(text: &str) -> String {
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    lines
        .filter_map(|line| line.split("//").next())
        .collect::<Vec<_>>()
        .join("\n")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
}

/// The first segment of each path that follows `prefix`, in braces or not.
fn names_after<'t>(text: &'t str, prefix: &str) -> impl Iterator<Item = &'t str> {
    text.split(prefix).skip(1).flat_map(|rest| {
        let (mut starts, mut depth) = (vec![0], 0);
        for (offset, character) in rest.char_indices() {
            match character {
                '{' => depth += 1,
                '}' => depth -= 1,
                ',' if depth == 1 => starts.push(offset),
                _ => {}
            }
            if depth <= 0 {
                break;
            }
        }
        starts.into_iter().filter_map(move |start| {
            words(&rest[start..])
                .next()
                .filter(|_| !rest[start + 1..].trim_start().starts_with('}'))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_name_a_module_is_found_and_comments_are_not() {
        let text =
            code("use crate::{a::{x, y}, b,\n};\n// crate::c\nfn f() { $crate::D::new(e, f) }");
        assert_eq!(
            names_after(&text, "crate::").collect::<Vec<_>>(),
            ["a", "b", "D"]
        );
    }
}
