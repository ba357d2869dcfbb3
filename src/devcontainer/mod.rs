//! Takes a repository's `devcontainer.json` in: the copy that a box is made from, and its features.
//!
//! Reads hostile input. What the stored copy then means is in [`crate::definition::devcontainer`].

pub mod features;
pub mod repository;

use std::collections::BTreeMap;
use std::path::Path;

use base64ct::{Base64, Encoding};
use serde_json::Value;

use crate::definition::devcontainer::compose::{self, Text, Wanted};
use crate::definition::devcontainer::settings::Settings;
use crate::definition::devcontainer::stored::{FeatureFile, Stored};
use crate::definition::devcontainer::variables::Variables;
use crate::definition::devcontainer::{Base, Object, json};
use crate::definition::service::{self, Services};
use crate::error::{Error, Result};
use crate::project::View;

const MAX_FEATURE_ENTRIES: usize = 1000;
const MAX_FEATURE_BYTES: usize = 4 << 20;

/// Reads the repository as it is now.
pub fn take(file: &Path, view: &View) -> Result<Stored> {
    let mut copy = Stored { file: file.to_owned(), project: view.project().to_owned(), ..Stored::default() };
    copy.config = json::parse(&keep(&mut copy, view, file, "the configuration")?, file)?;
    let in_file = |error: Error| error.within(file.display());
    copy.base = Some(take_base(&mut copy, view).map_err(in_file)?);
    take_features(&mut copy, view).map_err(in_file)?;
    let lock_file = copy.lock_file();
    if lock_file.is_file() && view.shares(&lock_file) {
        keep(&mut copy, view, &lock_file, "the lock file")?;
        copy.locked_features()?;
    }
    Ok(copy)
}

fn keep(copy: &mut Stored, view: &View, path: &Path, what: &str) -> Result<String> {
    let text = view.read_text(path, what)?;
    copy.texts.insert(path.components().collect(), text.clone());
    Ok(text)
}

fn take_base(copy: &mut Stored, view: &View) -> Result<Base> {
    if copy.config.contains_key("dockerComposeFile") {
        return take_compose_files(copy, view);
    }
    let (source, folder, project) = (Value::Object(copy.config.clone()), copy.folder(), copy.project.clone());
    let mut variables = Variables::new(&project, &[]);
    let build = &source["build"];
    let mut first = |values: &[&Value]| values.iter().find_map(|it| it.as_str()).map(|it| variables.fill(it));
    let Some(path) = first(&[&build["dockerfile"], &build["dockerFile"], &source["dockerFile"], &source["dockerfile"]])
    else {
        let none = Error::new("it names no `image`, `build.dockerfile` or `dockerComposeFile`").hint("add one");
        return Ok(Base::Image(first(&[&source["image"]]).ok_or(none)?.parse()?));
    };
    let context = folder.join(first(&[&build["context"], &source["context"]]).unwrap_or_default());
    let target = first(&[&build["target"]]).filter(|target| !target.is_empty());
    let context = project.join(view.inside(&context, "the build context")?).components().collect();
    let text = keep(copy, view, &folder.join(path), "the Dockerfile")?;
    Ok(Base::Build { dockerfile: text, context, args: json::build_arguments(build.get("args"))?, target })
}

fn take_compose_files(copy: &mut Stored, view: &View) -> Result<Base> {
    let (config, folder, project) = (copy.config.clone(), copy.folder(), copy.project.clone());
    let mut files = |path: &Path, wanted| {
        let mut kept = |what| keep(copy, view, path, what).map(|text| Some(Text { text, withheld: None }));
        let found = match wanted {
            Wanted::Compose => kept("the Compose file"),
            Wanted::Dockerfile => kept("the Dockerfile"),
            Wanted::Variables => keep_variables(copy, view, path),
        };
        found.inspect_err(|error| drop(copy.unread.insert(path.to_owned(), error.clone())))
    };
    let base = compose::read(&config, &folder, &project, &[], &mut files)?.base;
    if let Base::Build { context, .. } = &base {
        view.inside(context, "the build context")?;
    }
    copy.has_services = true;
    let mut services = Services::new();
    service::adopt(&mut services, Settings::read(copy, &[], &[]).services);
    service::ensure_startable(&services).map(|()| base)
}

/// One that git ignores is kept too, for the day that it is granted. No box sees the copy.
fn keep_variables(copy: &mut Stored, view: &View, path: &Path) -> Result<Option<Text>> {
    const WHAT: &str = "the file of variables";
    // One outside the project counts as missing, or a box could learn which files the host has.
    // Python's environments are often called `.env` too.
    let Some(real) = view.inside(path, WHAT).ok().filter(|_| path.is_file()) else { return Ok(None) };
    let (text, withheld) = (view.read_even_if_ignored(path, WHAT)?, (!view.shares(path)).then_some(real));
    copy.variable_files.insert(path.to_owned(), text.clone());
    copy.withheld.extend(withheld.clone().map(|real| (path.to_owned(), real)));
    Ok(Some(Text { text, withheld }))
}

fn take_features(copy: &mut Stored, view: &View) -> Result<()> {
    let ids = copy.config.get("features").and_then(Value::as_object).into_iter().flat_map(Object::keys);
    let (mut entries, mut bytes) = (0, 0);
    for id in ids.filter(|id| id.starts_with("./") || id.starts_with("../")) {
        let mut files = BTreeMap::new();
        for (path, name) in view.files(&copy.folder().join(id), "the local feature")? {
            let (content, is_executable) = view.read(&path, "the file")?;
            (entries, bytes) = (entries + 1, bytes + content.len());
            if entries > MAX_FEATURE_ENTRIES || bytes > MAX_FEATURE_BYTES {
                return Err(Error::new("its local features exceed 1000 files or 4 MB"));
            }
            files.insert(name, FeatureFile { base64: Base64::encode_string(&content), is_executable });
        }
        copy.features.insert(id.clone(), files);
    }
    Ok(())
}
