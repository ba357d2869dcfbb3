//! The copy of a repository's configuration that a box is made from. Reads hostile input.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::variables::Variables;
use super::{Base, Object, compose, json};
use crate::error::{Context, Error, Result};
use crate::gate::review::View;
use crate::host::paths::Paths;
use crate::host::{file, store};
use crate::name::BoxName;
use crate::text;

const MAX_FEATURE_ENTRIES: usize = 1000;
const MAX_FEATURE_BYTES: usize = 4 << 20;

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub file: PathBuf,
    pub project: PathBuf,
    pub config: Object,
    /// Its build arguments still hold their variables.
    pub base: Option<Base>,
    /// What a Compose service sets, in the keys of a `devcontainer.json`.
    pub(super) service: Object,
    pub(super) notes: Vec<String>,
    /// The configuration, Compose files and Dockerfile.
    texts: BTreeMap<PathBuf, String>,
    features: BTreeMap<String, BTreeMap<PathBuf, FeatureFile>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct FeatureFile {
    base64: String,
    is_executable: bool,
}

impl store::Record for Stored {
    const VERSION: u32 = 1;
}

pub(super) fn directory(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.records(name).join("devcontainer")
}

impl Stored {
    /// Reads the repository as it is now.
    pub fn take(file: &Path, view: &View) -> Result<Self> {
        let mut copy = Self { file: file.to_owned(), project: view.project().to_owned(), ..Self::default() };
        copy.config = json::parse(&copy.keep(view, file, "the configuration")?, file)?;
        let in_file = |error: Error| Error { cause: format!("{}: {}", file.display(), error.cause), ..error };
        copy.base = Some(copy.take_base(view).map_err(in_file)?);
        copy.take_features(view).map_err(in_file)?;
        Ok(copy)
    }

    pub(super) fn keep(&mut self, view: &View, path: &Path, what: &str) -> Result<String> {
        let text = view.read_text(path, what)?;
        self.texts.insert(path.components().collect(), text.clone());
        Ok(text)
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.file.parent().unwrap_or(&self.project).to_owned()
    }

    fn take_base(&mut self, view: &View) -> Result<Base> {
        let (source, folder) = match self.config.contains_key("dockerComposeFile") {
            true => compose::service(self, view)?,
            false => (Value::Object(self.config.clone()), self.folder()),
        };
        let project = self.project.clone();
        let mut variables = Variables::new(&project, &[]);
        let build = &source["build"];
        let mut first = |values: &[&Value]| values.iter().find_map(|it| it.as_str()).map(|it| variables.fill(it));
        let Some(path) =
            first(&[&build["dockerfile"], &build["dockerFile"], &source["dockerFile"], &source["dockerfile"]])
        else {
            let none = Error::new("it names no `image`, `build.dockerfile` or `dockerComposeFile`").hint("add one");
            return Ok(Base::Image(first(&[&source["image"]]).ok_or(none)?.parse()?));
        };
        let context = folder.join(first(&[&build["context"], &source["context"]]).unwrap_or_default());
        let target = first(&[&build["target"]]).filter(|target| !target.is_empty());
        let context = project.join(view.inside(&context, "the build context")?).components().collect();
        let text = self.keep(view, &folder.join(path), "the Dockerfile")?;
        let args = json::pairs(build.get("args"));
        if let Some((name, _)) = args.iter().find(|(name, _)| name.is_empty() || name.contains('=')) {
            return Err(Error::new(format!("'{}' is not the name of a build argument", text::line(name, 200))));
        }
        Ok(Base::Build { dockerfile: text, context, args, target })
    }

    fn take_features(&mut self, view: &View) -> Result<()> {
        let ids = self.config.get("features").and_then(Value::as_object).into_iter().flat_map(Object::keys);
        let (mut entries, mut bytes) = (0, 0);
        for id in ids.filter(|id| id.starts_with("./") || id.starts_with("../")) {
            let mut files = BTreeMap::new();
            for (path, name) in view.files(&self.folder().join(id), "the local feature")? {
                let (content, is_executable) = view.read(&path, "the file")?;
                (entries, bytes) = (entries + 1, bytes + content.len());
                if entries > MAX_FEATURE_ENTRIES || bytes > MAX_FEATURE_BYTES {
                    return Err(Error::new("its local features exceed 1000 files or 4 MB"));
                }
                files.insert(name, FeatureFile { base64: BASE64_STANDARD.encode(content), is_executable });
            }
            self.features.insert(id.clone(), files);
        }
        Ok(())
    }

    /// The files and directories that it was taken from.
    pub fn sources(&self) -> impl Iterator<Item = PathBuf> {
        self.texts.keys().cloned().chain(self.features.keys().map(|id| self.folder().join(id)))
    }

    /// Named by its content, so that saving the record is what switches to a new copy.
    pub(super) fn feature_folder(&self, paths: &Paths, name: &BoxName, id: &str) -> Option<PathBuf> {
        let digest = Sha256::digest(serde_json::to_vec(self.features.get(id)?).ok()?);
        Some(directory(paths, name).join("features").join(text::hex(&digest[..16])))
    }

    pub fn save(&self, paths: &Paths, name: &BoxName) -> Result<()> {
        for (id, files) in &self.features {
            let Some(folder) = self.feature_folder(paths, name, id) else { continue };
            for (path, kept) in files {
                let bytes = BASE64_STANDARD.decode(&kept.base64).context(path.display())?;
                file::write_atomic(&folder.join(path), &bytes, if kept.is_executable { 0o755 } else { 0o644 })?;
            }
        }
        store::save(&directory(paths, name).join("import.json"), self)
    }

    pub fn load(paths: &Paths, name: &BoxName) -> Result<Option<Self>> {
        let copy: Self = store::load(&directory(paths, name).join("import.json"))?;
        Ok(copy.base.is_some().then_some(copy))
    }

    pub fn missing(name: &BoxName) -> Error {
        Error::new(format!("the devcontainer.json of {name} has not been imported"))
            .hint(format!("run `litterbox reimport {name}`"))
    }

    fn readable(&self) -> BTreeMap<PathBuf, String> {
        let mut all = self.texts.clone();
        for (id, files) in &self.features {
            for (path, kept) in files {
                let text = BASE64_STANDARD.decode(&kept.base64).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                let text = text.unwrap_or_else(|| format!("binary: {}\n", text::hex(&Sha256::digest(&kept.base64))));
                let mode = if kept.is_executable { "(executable)\n" } else { "" };
                all.insert(self.folder().join(id).join(path).components().collect(), format!("{mode}{text}"));
            }
        }
        all
    }

    /// A unified diff, with the repository's text as it is.
    pub fn difference(&self, newer: &Self) -> String {
        let (old, new) = (self.readable(), newer.readable());
        let diff = |path: &PathBuf| {
            let [old, new] = [&old, &new].map(|files| files.get(path).map_or("", String::as_str));
            let name = text::line(&path.to_string_lossy(), 4096);
            let mut options = diffy::DiffOptions::new();
            options.set_original_filename(name.clone()).set_modified_filename(name);
            if old == new { String::new() } else { options.create_patch(old, new).to_string() }
        };
        old.keys().chain(new.keys().filter(|path| !old.contains_key(*path))).map(diff).collect()
    }
}
