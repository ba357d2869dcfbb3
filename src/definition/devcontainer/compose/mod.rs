//! Reads hostile input: the Compose files of a dev container. One service is the box, and the others run beside it.
//!
//! This reads no file itself. It runs on the repository when the copy is taken, and from then on on that copy, so that
//! a grant takes effect without a new look at the repository.

mod load;
pub(super) mod services;
mod spelling;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::variables::base_name;
use super::{Base, Object, json};
use crate::definition::service::MAX_SERVICES;
use crate::error::{Error, Result};
use crate::text;
use load::{Loader, Merged, Part};
use variables::Values;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Compose,
    Dockerfile,
    /// Only these may be missing, or ignored by git.
    Variables,
}

#[derive(Default)]
pub struct Text {
    pub text: String,
    /// Its real path in the project, if git ignores it. A box then gets what it says only by a grant.
    pub withheld: Option<PathBuf>,
}

pub type Files<'a> = &'a mut dyn FnMut(&Path, Wanted) -> Result<Option<Text>>;

pub struct Composition {
    /// The name of the service that is the box.
    pub main: String,
    pub base: Base,
    /// Those that run, with the box's own. Each has the variables of its `env_file` in its `environment`.
    pub services: BTreeMap<String, Object>,
    /// Of those beside the box.
    pub bases: BTreeMap<String, Base>,
    /// The host's variables, and the files that git ignores, which they want.
    pub asked: BTreeSet<String>,
    pub withheld: BTreeSet<PathBuf>,
    pub notes: Vec<String>,
}

/// The id of the request for a file of variables that git ignores.
pub fn file_request(file: &Path) -> String {
    format!("file:{}", file.display())
}

/// Each service that this one waits for, with Compose's word for how long.
fn dependencies(keys: &Value) -> BTreeMap<String, &str> {
    let links = json::items(keys.get("links")).iter().filter_map(|link| link.as_str()?.split(':').next());
    let network = keys["network_mode"].as_str().and_then(|mode| mode.strip_prefix("service:"));
    let implied = links.chain(network).map(|name| (name.to_owned(), "service_started"));
    let listed = keys["depends_on"].as_object().into_iter().flatten();
    implied
        .chain(listed.map(|(name, how)| (name.clone(), how["condition"].as_str().unwrap_or("service_started"))))
        .collect()
}

/// These, and all that they wait for.
fn with_dependencies<'a>(mut ahead: Vec<String>, keys_of: impl Fn(&str) -> Option<&'a Value>) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    while let Some(name) = ahead.pop() {
        if let Some(keys) = keys_of(&name).filter(|_| all.insert(name.clone())) {
            ahead.extend(dependencies(keys).into_keys());
        }
    }
    all
}

fn base_of(loader: &mut Loader, keys: &Value) -> Result<Base> {
    let build = &keys["build"];
    let Some(context) = build["context"].as_str().or(build["directory"].as_str()).map(PathBuf::from) else {
        let image = keys["image"].as_str().ok_or_else(|| Error::new("it has no `image` or `build`"))?;
        return image.parse().map(Base::Image);
    };
    if !context.starts_with(loader.project) {
        return Err(Error::new(format!("the build context {} is outside the project", context.display())));
    }
    let path = spelling::full(&context, build["dockerfile"].as_str().unwrap_or("Dockerfile"));
    let dockerfile = match build["dockerfile_inline"].as_str() {
        Some(inline) => inline.to_owned(),
        None => loader.text(&path, Wanted::Dockerfile)?.unwrap_or_default().text,
    };
    let target = build["target"].as_str().filter(|target| !target.is_empty()).map(str::to_owned);
    Ok(Base::Build { dockerfile, context, args: json::build_arguments(build.get("args"))?, target })
}

/// `folder` is that of the `devcontainer.json`.
pub fn read(config: &Object, folder: &Path, project: &Path, granted: &[String], files: Files) -> Result<Composition> {
    let main = config.get("service").and_then(Value::as_str);
    let main = main.ok_or_else(|| Error::new("`dockerComposeFile` needs a `service`"))?.to_owned();
    let named = json::items(config.get("dockerComposeFile")).iter().map(|it| spelling::full(folder, &json::plain(it)));
    let place = project.to_string_lossy().into_owned();
    let given = Values::from([("PWD".into(), place), ("COMPOSE_PROJECT_NAME".into(), base_name(project))]);
    let mut loader = Loader::new(files, project, granted);
    let values = loader.load(&Part::of(named.collect()), &given, 0)?;
    let (mut all, mut wants) = (std::mem::take(&mut loader.services), std::mem::take(&mut loader.common));
    let missing = || Error::new(format!("the Compose file has no service '{}'", text::line(&main, 80)));
    let base = base_of(&mut loader, &all.get(&main).ok_or_else(missing)?.keys);
    let base = base.map_err(|error| error.within(format_args!("the service {}", text::line(&main, 80))))?;

    let active: BTreeSet<&str> =
        values.get("COMPOSE_PROFILES").into_iter().flat_map(|it| it.split(',')).map(str::trim).collect();
    let is_active = |service: &Merged| {
        let profiles = json::items(service.keys.get("profiles"));
        profiles.is_empty() || active.contains("*") || profiles.iter().any(|it| active.contains(&*json::plain(it)))
    };
    let chosen: Vec<String> = match json::items(config.get("runServices")) {
        [] => all.iter().filter(|(_, service)| is_active(service)).map(|(name, _)| name.clone()).collect(),
        listed => listed.iter().map(json::plain).collect(),
    };
    let running = with_dependencies([chosen, vec![main.clone()]].concat(), |name| Some(&all.get(name)?.keys));
    if running.len() > MAX_SERVICES + 1 {
        let fix = "choose some with `runServices`, or give the others a profile";
        return Err(Error::new(format!("it starts more than the limit of {MAX_SERVICES} services")).hint(fix));
    }
    let idle: Vec<String> = all.extract_if(.., |name, _| !running.contains(name)).map(|(name, _)| name).collect();
    let mut notes = Vec::from_iter(
        (!idle.is_empty()).then(|| format!("not started, by `profiles` or `runServices`: {}", idle.join(", "))),
    );

    let (mut services, mut bases) = (BTreeMap::new(), BTreeMap::new());
    for (name, mut service) in all {
        let (mut env, files) = (Values::new(), service.keys["env_file"].take());
        let mut paths = json::items(Some(&files)).iter().map(|path| PathBuf::from(json::plain(path)));
        let read = paths.try_for_each(|path| loader.variables(&path, &values, &mut env, &mut wants));
        let mut env = Value::from_iter(env);
        spelling::merge(&mut env, service.keys["environment"].take());
        service.keys["environment"] = env;
        wants.asked.extend(service.asked);
        let is_whole = read.and(service.lacks.map_or(Ok(()), |lacks| Err(Error::new(lacks))));
        if name == main {
            notes.extend(is_whole.err().map(|error| format!("service {name}: {}", error.cause)));
        } else {
            match is_whole.and_then(|()| base_of(&mut loader, &service.keys)) {
                Ok(base) => drop(bases.insert(name.clone(), base)),
                Err(error) => {
                    notes.push(format!("the service {name} is left out: {}", error.cause));
                    continue;
                }
            }
        }
        services.insert(name, service.keys.as_object().cloned().unwrap_or_default());
    }
    Ok(Composition { main, base, services, bases, asked: wants.asked, withheld: wants.withheld, notes })
}
