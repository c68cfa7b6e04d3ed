//! Cargo keeps the imports between crates running one way. This does so for their modules.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// The code in a file or folder, without comments and tests.
fn code(path: &Path) -> String {
    if path.file_stem().is_some_and(|name| name == "tests") {
        return String::new();
    }
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|line| !line.ends_with("mod tests {"));
    lines.filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// The first segment of each path that starts with `crate::`, also within braces.
fn imports(code: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let name = |path: &str| {
        path.trim_start().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect()
    };
    for rest in code.split("crate::").skip(1) {
        names.insert(name(rest));
        let mut depth = 0;
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => _ = names.insert(name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

#[test]
fn no_module_imports_one_that_imports_it() {
    assert_eq!(
        Vec::from_iter(imports("use crate::{a::{x, y}, b}; crate::c::z(d, e)")),
        ["", "a", "b", "c"]
    );
    let binary = Path::new(env!("CARGO_MANIFEST_DIR"));
    let libraries = fs::read_dir(binary.join("../crates")).unwrap().map(|it| it.unwrap().path());
    for package in libraries.chain([binary.to_owned()]) {
        let paths = fs::read_dir(package.join("src")).unwrap().map(|it| it.unwrap().path());
        let name = |path: &Path| path.file_stem().unwrap().display().to_string();
        let mut left: BTreeMap<_, _> =
            paths.map(|path| (name(&path), imports(&code(&path)))).collect();
        // Takes away the modules that import none of the others. A cycle stays behind.
        while let Some((leaf, _)) = left
            .iter()
            .find(|(name, uses)| uses.iter().all(|it| it == *name || !left.contains_key(it)))
        {
            left.remove(&leaf.clone());
        }
        assert!(left.is_empty(), "a cycle in {}: {left:?}", package.display());
    }
}
