//! Directories that a tool plainly made, and that nobody means to review.
//!
//! A box can make any directory look so. That only keeps its files in the box.

use std::path::Path;

use super::tree::Tree;

const NAMES: [&str; 2] = ["node_modules", "__pycache__"];
/// Files that tell on the directory that they are in.
pub const SIGNS: [&str; 3] = ["pyvenv.cfg", "CACHEDIR.TAG", ".gitignore"];
const MAX_RULES_BYTES: u64 = 1024;

pub fn has_generated_name(directory: &Path) -> bool {
    NAMES.iter().any(|name| directory.ends_with(name))
}

pub fn is_generated(tree: &Tree, directory: &Path) -> bool {
    let [environment, cache, rules] = SIGNS.map(|sign| directory.join(sign));
    // With an exception, such as `!.gitignore`, the directory is meant to be tracked.
    let ignores_itself = |rules: Vec<u8>| {
        let rules = crate::text::normalize(&String::from_utf8_lossy(&rules));
        rules.lines().any(|line| matches!(line.trim(), "*" | "/*" | "**"))
            && !rules.lines().any(|line| line.starts_with('!'))
    };
    has_generated_name(directory)
        || tree.has(&environment)
        || tree.has(&cache)
        || tree.read(rules, MAX_RULES_BYTES).is_some_and(ignores_itself)
}

/// Whether a tool can make all of it again. A directory that only ignores itself may hold the results of long work.
pub fn is_disposable(tree: &Tree, directory: &Path) -> bool {
    const IN_AN_ENVIRONMENT: &str = "bin etc include lib lib64 man share pyvenv.cfg CACHEDIR.TAG .gitignore .lock";
    let is_usual = |name: &Vec<u8>| IN_AN_ENVIRONMENT.split(' ').any(|usual| usual.as_bytes() == name);
    let [environment, cache, _] = SIGNS.map(|sign| tree.has(&directory.join(sign)));
    has_generated_name(directory) || if environment { tree.names_in(directory).iter().all(is_usual) } else { cache }
}
