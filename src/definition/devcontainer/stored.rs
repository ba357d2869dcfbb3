//! The copy of a repository's configuration that a box is made from. Reads hostile input.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64ct::{Base64, Encoding};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::compose::{self, Composition, Text, Wanted};
use super::{Base, Object};
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, store};
use crate::name::BoxName;
use crate::text;

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub file: PathBuf,
    pub project: PathBuf,
    pub config: Object,
    /// Its build arguments still hold their variables.
    pub base: Option<Base>,
    /// Whether its Compose files are read from `texts`. Otherwise an earlier release has left the next two.
    #[serde(default)]
    pub has_services: bool,
    /// What the box's Compose service sets, in the keys of a `devcontainer.json`.
    pub service: Object,
    pub notes: Vec<String>,
    /// The configuration, its lock file, Compose files and Dockerfiles.
    pub texts: BTreeMap<PathBuf, String>,
    /// Compose's `.env` and the like.
    #[serde(default)]
    pub variable_files: BTreeMap<PathBuf, String>,
    /// Those of them that git ignores, each with its real path in the project.
    #[serde(default)]
    pub withheld: BTreeMap<PathBuf, PathBuf>,
    /// Why a file that a Compose service names could not be read.
    #[serde(default)]
    pub unread: BTreeMap<PathBuf, Error>,
    pub features: BTreeMap<String, BTreeMap<PathBuf, FeatureFile>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FeatureFile {
    pub base64: String,
    pub is_executable: bool,
}

impl store::Record for Stored {}

pub(super) fn directory(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.records(name).join("devcontainer")
}

impl Stored {
    pub fn folder(&self) -> PathBuf {
        self.file.parent().unwrap_or(&self.project).to_owned()
    }

    pub fn composition(&self, granted: &[String]) -> Result<Option<Composition>> {
        let mut files = |path: &Path, wanted| {
            let kept = if wanted == Wanted::Variables { &self.variable_files } else { &self.texts };
            match (kept.get(path), self.unread.get(path)) {
                (Some(text), _) => Ok(Some(Text { text: text.clone(), withheld: self.withheld.get(path).cloned() })),
                (_, Some(error)) => Err(error.clone()),
                _ if wanted == Wanted::Variables => Ok(None),
                _ => Err(Error::new(format!(
                    "a granted variable leads to {}, of which there is no copy",
                    path.display()
                ))),
            }
        };
        let read = || compose::read(&self.config, &self.folder(), &self.project, granted, &mut files);
        self.has_services.then(read).transpose()
    }

    pub fn lock_file(&self) -> PathBuf {
        let dot = if self.file.ends_with(".devcontainer.json") { "." } else { "" };
        self.folder().join(format!("{dot}devcontainer-lock.json"))
    }

    /// The digest that the lock file gives each feature. An empty file locks none.
    pub fn locked_features(&self) -> Result<BTreeMap<String, String>> {
        let path = self.lock_file();
        let Some(text) = self.texts.get(&path).filter(|text| !text.trim().is_empty()) else {
            return Ok(BTreeMap::new());
        };
        let lock: serde_json::Value = serde_json::from_str(text).context(path.display())?;
        let digest = |(id, entry): (&String, &serde_json::Value)| {
            let hex = entry["integrity"].as_str().and_then(|digest| digest.strip_prefix("sha256:"));
            let hex = hex.filter(|hex| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
            let wrong = || Error::new(format!("{}: {} has no valid `integrity`", path.display(), text::line(id, 200)));
            Ok((id.clone(), format!("sha256:{}", hex.ok_or_else(|| wrong().hint("correct that entry, or remove it"))?)))
        };
        lock["features"].as_object().into_iter().flatten().map(digest).collect()
    }

    /// The files and directories that it was taken from.
    pub fn sources(&self) -> impl Iterator<Item = PathBuf> {
        self.texts
            .keys()
            .chain(self.variable_files.keys())
            .cloned()
            .chain(self.features.keys().map(|id| self.folder().join(id)))
    }

    /// Named by its content, so that saving the record is what switches to a new copy.
    pub(super) fn feature_folder(&self, paths: &Paths, name: &BoxName, id: &str) -> Option<PathBuf> {
        let digest = text::digest(serde_json::to_vec(self.features.get(id)?).ok()?);
        Some(directory(paths, name).join("features").join(digest))
    }

    pub fn save(&self, paths: &Paths, name: &BoxName) -> Result<()> {
        for (id, files) in &self.features {
            let Some(folder) = self.feature_folder(paths, name, id) else { continue };
            for (path, kept) in files {
                let bytes = Base64::decode_vec(&kept.base64).context(path.display())?;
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
        for (path, text) in &self.variable_files {
            let unshown =
                || format!("(ignored by git or masked, {} lines, {})\n", text.lines().count(), text::digest(text));
            all.insert(path.clone(), if self.withheld.contains_key(path) { unshown() } else { text.clone() });
        }
        all.extend(self.has_services.then(|| ("services".into(), "Its Compose services run beside the box.\n".into())));
        for (id, files) in &self.features {
            for (path, kept) in files {
                let text = Base64::decode_vec(&kept.base64).ok().and_then(|bytes| String::from_utf8(bytes).ok());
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
            similar::TextDiff::from_lines(old, new).unified_diff().header(&name, &name).to_string()
        };
        old.keys().chain(new.keys().filter(|path| !old.contains_key(*path))).map(diff).collect()
    }
}
