//! Changes one value of a stored definition, and keeps its comments and layout.
//!
//! The change is made twice, to the parsed tree and to the lines, and is saved only if both agree.

use std::ops::Range;
use std::path::Path;

use serde_yaml::{Mapping, Value};

use super::quarantine::Registry;
use super::{Definition, MAX_DEFINITION_BYTES, VERSION};
use crate::error::{Context, Error, Result};
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::host::yaml;
use crate::name::BoxName;

#[derive(Clone, Copy)]
pub enum Change<'a> {
    Add(&'a str),
    Remove(&'a str),
    Set(&'a str),
    Put(&'a Value),
}

/// A change, and the keys that lead to its place.
pub type Step<'a> = (&'a [&'a str], Change<'a>);

/// Does nothing if the item is there already.
pub fn add_to_list(paths: &Paths, name: &BoxName, key_path: &[&str], item: &str) -> Result<()> {
    apply(paths, name, &[(key_path, Change::Add(item))])
}

/// Does nothing if the item is not there.
pub fn remove_from_list(paths: &Paths, name: &BoxName, key_path: &[&str], item: &str) -> Result<()> {
    apply(paths, name, &[(key_path, Change::Remove(item))])
}

/// `true`, `false` and whole numbers are written bare, and everything else as text.
pub fn set(paths: &Paths, name: &BoxName, key_path: &[&str], value: &str) -> Result<()> {
    apply(paths, name, &[(key_path, Change::Set(value))])
}

/// Saves all the changes or none.
pub fn apply(paths: &Paths, name: &BoxName, steps: &[Step]) -> Result<()> {
    update(paths, name, |text, path| in_text(text, path, steps))
}

/// `change` gets those that the definition names itself.
pub fn registries(paths: &Paths, name: &BoxName, change: impl FnOnce(&mut Vec<Registry>) -> Result<()>) -> Result<()> {
    update(paths, name, |text, path| {
        let before = Definition::keys_of(text, path)?.network.registries;
        let mut after = before.clone();
        change(&mut after)?;
        let list = serde_yaml::to_value(&after).context("cannot write the registries")?;
        let step = (after != before).then_some((&["network", "registries"][..], Change::Put(&list)));
        in_text(text, path, step.as_slice())
    })
}

fn update(paths: &Paths, name: &BoxName, change: impl FnOnce(&str, &Path) -> Result<String>) -> Result<()> {
    let _lock = Lock::exclusive(&paths.runtime.join("locks").join(format!("{name}.definition")))?;
    let (path, old) = (paths.definition(name), super::read(paths, name)?);
    let new = change(&old, &path)?;
    if new == old {
        return Ok(());
    }
    super::replace(paths, name, &with_line_ends_of(&path, new)?)
}

/// `path` is for messages.
pub fn in_text(text: &str, path: &Path, steps: &[Step]) -> Result<String> {
    steps.iter().try_fold(text.to_owned(), |text, &(keys, change)| {
        changed(&text, yaml::parse(&text, path, VERSION)?, keys, change).ok_or_else(|| {
            Error::new(format!("cannot change `{}` the way that {} is written", keys.join("."), path.display()))
                .hint("change it in your editor")
        })
    })
}

pub fn with_line_ends_of(path: &Path, text: String) -> Result<String> {
    let had_crlf = file::read(path, MAX_DEFINITION_BYTES)?.is_some_and(|raw| raw.windows(2).any(|end| end == b"\r\n"));
    Ok(if had_crlf { text.replace('\n', "\r\n") } else { text })
}

fn changed(text: &str, mut tree: Value, keys: &[&str], change: Change) -> Option<String> {
    // `network: none` is short for `network: { mode: none }`.
    if let Some(mode) = tree.get_mut("network").filter(|it| it.is_string() && keys[0] == "network") {
        *mode = Mapping::from_iter([("mode".into(), mode.clone())]).into();
    }
    let mut node = &mut tree;
    for &key in keys {
        if node.is_null() {
            *node = Mapping::new().into();
        }
        node = node.as_mapping_mut()?.entry(key.into()).or_insert(Value::Null);
    }
    let mut items = node.as_sequence().cloned().unwrap_or_default();
    match change {
        Change::Set(value) => *node = scalar(value),
        Change::Put(value) => *node = value.clone(),
        _ if !node.is_null() && !node.is_sequence() => return None,
        Change::Add(item) if !items.iter().any(|had| is_item(had, item)) => {
            items.push(scalar(item));
            *node = items.into();
        }
        Change::Remove(item) if items.iter().any(|had| is_item(had, item)) => {
            items.retain(|had| !is_item(had, item));
            *node = items.into();
        }
        _ => return Some(text.to_owned()),
    }
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    let all = 0..lines.len();
    rewrite(&mut lines, all, &tree, keys, change)?;
    let new = lines.join("\n") + "\n";
    (serde_yaml::from_str::<Value>(&new).ok()? == tree).then_some(new)
}

/// Edits the block mapping on the lines `block`, so that it reads as `wanted`.
fn rewrite(lines: &mut Vec<String>, block: Range<usize>, wanted: &Value, keys: &[&str], change: Change) -> Option<()> {
    let (key, deeper) = keys.split_first()?;
    let wanted = wanted.get(key)?;
    let filled: Vec<usize> = block.filter(|&at| !matches!(code(&lines[at]).trim(), "" | "---")).collect();
    let depth = indent(&lines[*filled.first()?]);
    let pad = " ".repeat(depth);
    let is_key = |at: usize| indent(&lines[at]) == depth && !lines[at][depth..].starts_with(['-', ']', '}']);
    let is_ours =
        |at: usize| lines[at].split(':').next().is_some_and(|had| had.trim().trim_matches(['"', '\'']) == *key);
    let Some(head) = filled.iter().copied().find(|&at| is_key(at) && is_ours(at)) else {
        lines.insert(filled.last()? + 1, format!("{pad}{key}: {}", flow(wanted)?));
        return Some(());
    };
    let body: Vec<usize> = filled.iter().copied().filter(|&at| at > head).take_while(|&at| !is_key(at)).collect();
    let end = body.last().unwrap_or(&head) + 1;
    let first = body.first().map(|&at| lines[at].clone()).filter(|_| code(&lines[head]).ends_with(':'));
    let is_block_list = first.as_ref().is_some_and(|line| line.trim_start().starts_with('-'));
    match (first, change) {
        (Some(first), _) if !deeper.is_empty() && !first.trim_start().starts_with('{') => {
            rewrite(lines, head + 1..end, wanted, deeper, change)?;
        }
        (Some(first), Change::Add(item)) if is_block_list => {
            lines.insert(end, format!("{}- {}", &first[..indent(&first)], flow(&scalar(item))?));
        }
        (_, Change::Remove(item)) if is_block_list && !wanted.as_sequence()?.is_empty() => {
            for &at in body.iter().rev() {
                if serde_yaml::from_str::<[Value; 1]>(&lines[at]).is_ok_and(|[had]| is_item(&had, item)) {
                    lines.remove(at);
                }
            }
        }
        _ => {
            let comment = |line: &str| line[code(line).len()..].to_owned();
            let inner = lines[head + 1..end].iter().map(|line| comment(line).trim().to_owned());
            let mut new = vec![format!("{pad}{key}: {}{}", flow(wanted)?, comment(&lines[head]))];
            new.extend(inner.filter(|comment| !comment.is_empty()).map(|comment| format!("{pad}  {comment}")));
            lines.splice(head..end, new);
        }
    }
    Some(())
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// The line without its comment.
fn code(line: &str) -> &str {
    let (mut quote, mut previous) = (None, ' ');
    for (at, c) in line.char_indices() {
        match (quote, c) {
            (None, '#') if previous.is_whitespace() => return line[..at].trim_end(),
            (None, '"' | '\'') if " [{,".contains(previous) => quote = Some(c),
            (Some(open), _) if c == open && previous != '\\' => quote = None,
            _ => (),
        }
        previous = c;
    }
    line.trim_end()
}

fn scalar(text: &str) -> Value {
    match (text.parse::<bool>(), text.parse::<u64>()) {
        (Ok(flag), _) => flag.into(),
        (_, Ok(number)) if number.to_string() == text => number.into(),
        _ => text.into(),
    }
}

fn is_item(value: &Value, item: &str) -> bool {
    value.as_str() == Some(item) || *value == scalar(item)
}

/// `value` on one line.
fn flow(value: &Value) -> Option<String> {
    let pair = |(key, value)| Some(format!("{}: {}", flow(key)?, flow(value)?));
    Some(match value {
        Value::Null => "null".to_owned(),
        Value::Bool(flag) => flag.to_string(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => yaml::quote(text),
        Value::Sequence(items) => format!("[{}]", items.iter().map(flow).collect::<Option<Vec<_>>>()?.join(", ")),
        Value::Mapping(map) => format!("{{ {} }}", map.iter().map(pair).collect::<Option<Vec<_>>>()?.join(", ")),
        Value::Tagged(_) => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::Change::{Add, Remove, Set};
    use super::*;

    #[test]
    fn every_layout_keeps_its_comments() {
        for (before, change, after) in [
            ("v: 1\n# end", Add("x"), "v: 1\na: { b: [x] }\n# end\n"),
            ("a:\n  c: 1 # c\nz: 1", Add("80"), "a:\n  c: 1 # c\n  b: [80]\nz: 1\n"),
            ("a: {b: ['#x']} # c", Add("*.y"), "a: { b: [\"#x\", \"*.y\"] } # c\n"),
            ("a:\n  b:\n  - x # c\n  d: 1", Add("y"), "a:\n  b:\n  - x # c\n  - y\n  d: 1\n"),
            ("a:\n  b: [\n    x, # c\n  ]", Add("y"), "a:\n  b: [x, y]\n    # c\n"),
            ("a:\n  b: ['80']\n", Add("80"), "a:\n  b: ['80']\n"),
            ("a:\n  b:\n    - x\n    - y # c", Remove("x"), "a:\n  b:\n    - y # c\n"),
            ("a:\n  b: # c\n    - x", Remove("x"), "a:\n  b: [] # c\n"),
            ("v: 1\n", Remove("x"), "v: 1\n"),
            ("---\na:\n  b: false  # c", Set("true"), "---\na:\n  b: true  # c\n"),
        ] {
            let tree = serde_yaml::from_str(before).unwrap();
            assert_eq!(changed(before, tree, &["a", "b"], change).as_deref(), Some(after), "{before:?}");
        }
    }

    #[test]
    fn only_a_valid_result_is_saved_with_its_line_ends() {
        let dir = tempfile::tempdir().unwrap();
        let (paths, name) = (Paths::beneath(dir.path()), "a".parse().unwrap());
        super::super::replace(&paths, &name, "version: 1\r\nimage: a\r\n").unwrap();
        set(&paths, &name, &["sudo"], "false").unwrap();
        assert!(add_to_list(&paths, &name, &["network", "allow"], "no host").is_err());
        let saved = std::fs::read_to_string(paths.definition(&name)).unwrap();
        assert_eq!(saved, "version: 1\r\nimage: a\r\nsudo: false\r\n");
    }
}
