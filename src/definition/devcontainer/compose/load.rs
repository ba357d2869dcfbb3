//! Reads hostile input: merges Compose files, with those that they include and the services that they extend.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::Value;
use serde_yaml::Value as Yaml;

use super::spelling::{self, full, merge};
use super::variables::{Budget, Scope, Values};
use super::{Files, Text, Wanted};
use crate::definition::devcontainer::{Object, json};
use crate::error::{Context, Error, Result};
use crate::host::yaml;
use crate::text;

const MAX_FILES: usize = 64;
const MAX_DEPTH: usize = 16;
/// Holds the keys of an object that have the tag `!reset` or `!override`. No key of Compose's is like it.
const REPLACES: &str = "!";

/// One service, as all files together have it.
#[derive(Default)]
pub struct Merged {
    pub keys: Value,
    /// What it wants of the host: variables, and files that git ignores.
    pub asked: BTreeSet<String>,
    pub withheld: BTreeSet<PathBuf>,
    /// Why it cannot run as it is meant to.
    pub lacks: Option<String>,
}

impl Merged {
    fn add(&mut self, mut later: Self) {
        let replaced = later.keys.as_object_mut().and_then(|keys| keys.remove(REPLACES));
        if let Some(earlier) = self.keys.as_object_mut() {
            json::items(replaced.as_ref()).iter().for_each(|key| drop(earlier.remove(&json::plain(key))));
        }
        merge(&mut self.keys, later.keys);
        self.asked.extend(later.asked);
        self.withheld.extend(later.withheld);
        self.lacks = later.lacks.or(self.lacks.take());
    }
}

pub struct Loader<'a> {
    pub files: Files<'a>,
    pub project: &'a Path,
    pub granted: &'a [String],
    pub services: BTreeMap<String, Merged>,
    /// What the files of variables want, and so every service.
    pub common: Merged,
    parsed: BTreeMap<PathBuf, Rc<Value>>,
    budget: Budget,
}

fn to_json(value: &Yaml, depth: usize, budget: &Budget) -> Result<Value> {
    budget.spend(8 + value.as_str().map_or(0, str::len))?;
    Ok(match value {
        Yaml::Tagged(tagged) if tagged.tag == "reset" => Value::Null,
        Yaml::Tagged(tagged) => to_json(&tagged.value, depth, budget)?,
        Yaml::Sequence(items) => items.iter().map(|it| to_json(it, depth + 1, budget)).collect::<Result<_>>()?,
        Yaml::Mapping(entries) => {
            let (mut object, mut replaced) = (Object::new(), Vec::new());
            for (key, value) in entries {
                let key = json::plain(&to_json(key, depth + 1, budget)?);
                // That is the depth of a service.
                replaced.extend((depth == 2 && matches!(value, Yaml::Tagged(_))).then(|| key.clone()));
                object.insert(key, to_json(value, depth + 1, budget)?);
            }
            object.extend((!replaced.is_empty()).then(|| (REPLACES.to_owned(), replaced.into())));
            object.into()
        }
        scalar => serde_json::to_value(scalar).unwrap_or_default(),
    })
}

impl<'a> Loader<'a> {
    pub fn new(files: Files<'a>, project: &'a Path, granted: &'a [String]) -> Self {
        let (services, common, parsed, budget) = Default::default();
        Self { files, project, granted, services, common, parsed, budget }
    }

    pub fn text(&mut self, path: &Path, wanted: Wanted) -> Result<Option<Text>> {
        let found = (self.files)(path, wanted)?;
        self.budget.spend(1024 + found.as_ref().map_or(0, |found| found.text.len())).map(|()| found)
    }

    fn parse(&mut self, path: &Path) -> Result<Rc<Value>> {
        if !self.parsed.contains_key(path) {
            if self.parsed.len() == MAX_FILES {
                return Err(Error::new(format!("it names more than {MAX_FILES} Compose files")));
            }
            let mut tree: Yaml = yaml::read(&self.text(path, Wanted::Compose)?.unwrap_or_default().text, path)?;
            // Each round resolves one level of a merge within a merge.
            (0..4).try_for_each(|_| tree.apply_merge()).context(path.display())?;
            self.parsed.insert(path.to_owned(), Rc::new(to_json(&tree, 0, &self.budget)?));
        }
        Ok(Rc::clone(&self.parsed[path]))
    }

    /// Adds a file's variables, unless git ignores it and it is not granted. One that is missing has none.
    pub fn variables(&mut self, path: &Path, known: &Values, into: &mut Values, wants: &mut Merged) -> Result<()> {
        let Some(Text { text, withheld }) = self.text(path, Wanted::Variables)? else { return Ok(()) };
        if let Some(real) = withheld {
            wants.withheld.insert(real.clone());
            if !self.granted.contains(&super::file_request(&real)) {
                return Ok(());
            }
        }
        let mut scope = Scope::new(known, self.granted, &self.budget);
        scope.read_file(&text, into).map_err(|error| error.within(path.display()))?;
        wants.asked.extend(scope.asked);
        Ok(())
    }

    /// Reads one Compose project, and returns its variables. Those that are `given` win.
    pub fn load(&mut self, part: &Part, given: &Values, depth: usize) -> Result<Values> {
        let (mut values, mut common) = (Values::new(), std::mem::take(&mut self.common));
        part.variables.iter().try_for_each(|path| self.variables(path, given, &mut values, &mut common))?;
        self.common = common;
        values.extend(given.clone());
        self.budget.spend(values.iter().map(|(name, value)| name.len() + value.len()).sum())?;
        for path in &part.files {
            let file = self.parse(path)?;
            for included in json::items(file.get("include")) {
                if depth == MAX_DEPTH {
                    return Err(Error::new(format!("{} includes itself, or too long a chain", path.display())));
                }
                let mut included = included.clone();
                self.fill(&mut included, &values, &mut Merged::default())?;
                self.load(&Part::included(&included, &part.directory), &values, depth + 1)?;
            }
            for name in file["services"].as_object().into_iter().flat_map(Object::keys) {
                let service = self.service(path, &part.directory, name, &values, 0)?;
                self.services.entry(name.clone()).or_default().add(service);
            }
        }
        Ok(values)
    }

    fn fill(&mut self, value: &mut Value, values: &Values, wants: &mut Merged) -> Result<()> {
        let mut scope = Scope::new(values, self.granted, &self.budget);
        spelling::fill(value, &mut scope)?;
        wants.add(Merged { asked: scope.asked, lacks: scope.lacks, ..Merged::default() });
        Ok(())
    }

    fn service(&mut self, path: &Path, directory: &Path, name: &str, values: &Values, depth: usize) -> Result<Merged> {
        let about = |error: Error| error.within(format_args!("{}: service {}", path.display(), text::line(name, 80)));
        let file = self.parse(path)?;
        let mut keys = match file["services"].get(name) {
            _ if depth == MAX_DEPTH => return Err(about(Error::new("it extends itself, or too long a chain"))),
            Some(keys @ (Value::Object(_) | Value::Null)) => keys.clone(),
            _ => return Err(about(Error::new("there is no such service, or it has no keys"))),
        };
        // The user can judge a path from `~` without handing over a variable.
        for volume in keys.get_mut("volumes").and_then(Value::as_array_mut).into_iter().flatten() {
            let inside = volume.as_str().and_then(|it| it.strip_prefix("${HOME}/").or(it.strip_prefix("$HOME/")));
            inside.map(|inside| format!("~/{inside}")).into_iter().for_each(|from_home| *volume = from_home.into());
        }
        let mut own = Merged::default();
        self.fill(&mut keys, values, &mut own).map_err(about)?;
        let (mut keys, mut scope) =
            (keys.as_object().cloned().unwrap_or_default(), Scope::new(values, self.granted, &self.budget));
        spelling::unify(&mut keys, &file, directory, &mut scope).map_err(about)?;
        own.asked.extend(scope.asked);
        let mut merged = match keys.remove("extends") {
            None => Merged::default(),
            Some(extends) => {
                let other = extends.get("file").map(|other| full(directory, &json::plain(other)));
                let start = other.as_deref().and_then(Path::parent).unwrap_or(directory);
                let name = json::plain(extends.get("service").unwrap_or(&extends));
                self.service(other.as_deref().unwrap_or(path), start, &name, values, depth + 1)?
            }
        };
        let replaced = keys.get(REPLACES).cloned();
        merged.add(Merged { keys: keys.into(), ..own });
        // They also replace what earlier files have said.
        replaced.into_iter().for_each(|replaced| merged.keys[REPLACES] = replaced);
        Ok(merged)
    }
}

/// Files that are merged, and whose paths start at one directory.
pub struct Part {
    files: Vec<PathBuf>,
    directory: PathBuf,
    variables: Vec<PathBuf>,
}

impl Part {
    pub fn of(files: Vec<PathBuf>) -> Self {
        let directory = files.first().and_then(|first| first.parent()).map(Path::to_owned).unwrap_or_default();
        Self { variables: vec![directory.join(".env")], directory, files }
    }

    fn included(entry: &Value, start: &Path) -> Self {
        let paths = |value| json::items(value).iter().map(|path| full(start, &json::plain(path))).collect::<Vec<_>>();
        let usual = Self::of(paths(entry.get("path").or(Some(entry))));
        let directory = paths(entry.get("project_directory")).pop().unwrap_or(usual.directory);
        let variables = entry.get("env_file").map_or_else(|| vec![directory.join(".env")], |named| paths(Some(named)));
        Self { files: usual.files, directory, variables }
    }
}
