//! A repository's `devcontainer.json`. The file, its features and its image's label are hostile: they can only ask.

pub mod compose;
pub mod json;
pub mod requests;
pub mod settings;
pub mod stored;
pub mod variables;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Definition;
use super::image_ref::ImageRef;
use crate::error::Result;
use crate::host::paths::Paths;
use crate::host::store;
use crate::name::BoxName;
use crate::protocol::User;
use settings::Settings;
use stored::Stored;

pub type Object = Map<String, Value>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Base {
    Image(ImageRef),
    /// `dockerfile` is the text. `context` lies in the project.
    Build {
        dockerfile: String,
        context: PathBuf,
        args: Vec<(String, String)>,
        target: Option<String>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct FeatureRequest {
    pub id: String,
    pub options: BTreeMap<String, String>,
    /// The stored copy of a local feature.
    pub local: Option<PathBuf>,
}

/// What the image is made from, according to the stored copy.
#[derive(Debug, Clone)]
pub struct Import {
    pub base: Base,
    pub features: Vec<FeatureRequest>,
    pub install_order: Vec<String>,
    pub config: Object,
    /// The digest that the lock file gives each feature, by its id.
    pub locked: BTreeMap<String, String>,
    pub granted: Vec<String>,
}

/// The id of the request to download a feature with the user's login.
pub fn login_request(feature: &str) -> String {
    format!("feature:{feature}")
}

/// Whether it is one of the features that install Docker. A box gets an engine of its own in their place.
pub fn is_engine_feature(id: &str) -> bool {
    let name = id.trim_end_matches('/').rsplit('/').next().and_then(|last| last.split([':', '@']).next());
    !id.starts_with('.') && matches!(name, Some("docker-in-docker" | "docker-outside-of-docker" | "docker-from-docker"))
}

/// The image's label and the features, as of the last build.
#[derive(Default, Serialize, Deserialize)]
pub struct Metadata {
    pub entries: Vec<Object>,
    /// From the image's /etc/passwd. A box that an earlier release has built has none, and keeps uid 1000.
    #[serde(default)]
    pub accounts: Vec<User>,
}

impl store::Record for Metadata {}

impl Metadata {
    pub fn load(paths: &Paths, name: &BoxName) -> Result<Self> {
        store::load(&metadata_path(paths, name))
    }

    pub fn save(&self, paths: &Paths, name: &BoxName) -> Result<()> {
        store::save(&metadata_path(paths, name), self)
    }
}

fn metadata_path(paths: &Paths, name: &BoxName) -> PathBuf {
    stored::directory(paths, name).join("metadata.json")
}

/// Completes a definition from the stored copy, if there is one.
pub(super) fn complete(definition: &mut Definition, paths: &Paths, name: &BoxName) -> Result<()> {
    if let Some(copy) = Stored::load(paths, name)? {
        let Metadata { entries, accounts } = Metadata::load(paths, name)?;
        Settings::read(&copy, &entries, &definition.granted).with_account(&accounts).apply(definition, paths);
    }
    Ok(())
}

impl Import {
    pub fn load(paths: &Paths, name: &BoxName) -> Result<Self> {
        let copy = Stored::load(paths, name)?.ok_or_else(|| Stored::missing(name))?;
        let definition = Definition::load(paths, name)?;
        let mut variables = variables::Variables::new(&copy.project, &definition.granted);
        variables.workspace = definition.imported.unwrap_or_default().workspace.to_string_lossy().into_owned();
        let composed = copy.composition(&definition.granted)?.map(|composition| composition.base);
        let mut base = composed.or(copy.base.clone()).ok_or_else(|| Stored::missing(name))?;
        if let Base::Build { args, .. } = &mut base {
            args.iter_mut().for_each(|(_, value)| *value = variables.fill(value));
        }
        let mut features = Vec::new();
        let listed = copy.config.get("features").and_then(Value::as_object).into_iter().flatten();
        for (id, options) in listed.filter(|(_, options)| **options != false) {
            let options = json::options(options).into_iter().map(|(name, it)| (name, variables.fill(&it))).collect();
            features.push(FeatureRequest { id: id.clone(), options, local: copy.feature_folder(paths, name, id) });
        }
        let install_order =
            json::items(copy.config.get("overrideFeatureInstallOrder")).iter().map(json::plain).collect();
        let (locked, granted) = (copy.locked_features()?, definition.granted.clone());
        Ok(Self { base, features, install_order, config: copy.config.clone(), locked, granted })
    }

    /// Changes when a build would follow different instructions.
    pub fn fingerprint(&self) -> String {
        let features: Vec<_> = self.features.iter().map(|it| (&it.id, &it.options, &it.local)).collect();
        let users = ["remoteUser", "containerUser"].map(|key| self.config.get(key));
        let mut all = serde_json::to_vec(&(&self.base, features, &self.install_order, users)).unwrap_or_default();
        all.extend(self.locked.values().flat_map(|digest| digest.bytes()));
        crate::text::digest(all)
    }
}
