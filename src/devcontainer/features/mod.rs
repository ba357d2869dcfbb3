//! Dev Container features: finds them with all that they depend on, and puts them in order.
//!
//! Reads hostile input: each feature's `devcontainer-feature.json`.

mod archive;
pub mod install;
mod login;
mod order;
pub mod registry;

use std::collections::VecDeque;

use order::{Node, name_of};
use serde_json::Value;

use crate::definition::devcontainer::{
    FeatureRequest, Import, Object, is_engine_feature, json, login_request, settings,
};
use crate::error::{Context, Error, Result};
use crate::progress::Progress;
use crate::text;

const MAX_FEATURES: usize = 64;
const MAX_REQUESTS: usize = 256;
const MAX_TOTAL_BYTES: usize = 512 << 20;

pub struct Feature {
    node: Node,
    digest: String,
    manifest: Object,
    archive: Vec<u8>,
}

impl Feature {
    async fn fetch(request: &FeatureRequest, import: &Import, client: &registry::Client<'_>) -> Result<Self> {
        let packed = match &request.local {
            Some(directory) => archive::of_directory(directory).context("cannot read its copy")?,
            None if request.id.starts_with('.') => {
                return Err(Error::new("only another feature names it").hint("list it under `features` too"));
            }
            None => {
                let may_log_in = import.granted.contains(&login_request(&request.id));
                client.download(&request.id, import.locked.get(&request.id).map(String::as_str), may_log_in).await?
            }
        };
        let archive::Contents { manifest, archive } = archive::clean(&packed).context("its archive is refused")?;
        let manifest: Object = jsonc_parser::parse_to_serde_value(&manifest, &Default::default())
            .context("its devcontainer-feature.json is malformed")?;
        let list = |key| manifest.get(key).and_then(Value::as_array).into_iter().flatten().map(json::plain);
        let name = name_of(&request.id);
        let namespace = name.rsplit_once('/').unwrap_or_default().0;
        let node = Node {
            id: request.id.clone(),
            names: list("legacyIds").map(|old| name_of(&format!("{namespace}/{old}"))).chain([name.clone()]).collect(),
            options: request.options.clone(),
            depends_on: Vec::new(),
            installs_after: list("installsAfter").collect(),
        };
        Ok(Self { node, digest: registry::digest_of(&archive), manifest, archive })
    }

    fn entries(&self, key: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.manifest.get(key).and_then(Value::as_object).into_iter().flatten()
    }

    fn dependencies(&self, import: &Import) -> impl Iterator<Item = FeatureRequest> {
        self.entries("dependsOn").map(|(id, options)| FeatureRequest {
            id: id.clone(),
            options: json::options(options),
            local: import.features.iter().find(|it| name_of(&it.id) == name_of(id)).and_then(|it| it.local.clone()),
        })
    }

    /// An entry of metadata for each of Docker's features that it depends on. They are asked for, and not installed.
    pub fn engines(&self) -> impl Iterator<Item = Object> {
        let ids = self.entries("dependsOn").map(|(id, _)| id).filter(|id| is_engine_feature(id));
        ids.map(|id| Object::from_iter([("id".to_owned(), id.as_str().into())]))
    }

    /// What the feature asks of the container, beyond what the image now holds.
    pub fn metadata(&self) -> Object {
        let mut entry = self.manifest.clone();
        entry.retain(|key, _| !settings::describes_feature(key) && key != "$schema");
        entry.insert("id".to_owned(), self.node.id.clone().into());
        if let Some(Value::Object(variables)) = entry.get_mut("containerEnv") {
            variables.retain(|_, value| install::asks_the_host(value));
        }
        entry
    }
}

/// In the order of installation. A feature with the same content and options is there once.
pub async fn resolve(import: &Import, client: &registry::Client<'_>, progress: &dyn Progress) -> Result<Vec<Feature>> {
    let mut queue: VecDeque<(FeatureRequest, Option<usize>)> =
        import.features.iter().map(|it| (it.clone(), None)).collect();
    let (mut features, mut requests) = (Vec::<Feature>::new(), 0);
    while let Some((request, needed_by)) = queue.pop_front() {
        if is_engine_feature(&request.id) {
            continue;
        }
        progress.step(&format!("Fetching the feature {}", text::line(&request.id, 200)));
        let feature = Feature::fetch(&request, import, client).await.map_err(|error| about(&request.id, error))?;
        let same = features.iter().position(|it| it.digest == feature.digest && it.node.options == request.options);
        let index = same.unwrap_or(features.len());
        if same.is_none() {
            queue.extend(feature.dependencies(import).map(|dependency| (dependency, Some(index))));
            features.push(feature);
        }
        if let Some(dependent) = needed_by {
            features[dependent].node.depends_on.push(index);
        }
        requests += 1;
        let bytes: usize = features.iter().map(|feature| feature.archive.len()).sum();
        if features.len() > MAX_FEATURES || requests + queue.len() > MAX_REQUESTS || bytes > MAX_TOTAL_BYTES {
            return Err(Error::new(format!(
                "the limits of {MAX_FEATURES} features, {MAX_REQUESTS} dependencies and {} MB are exceeded",
                MAX_TOTAL_BYTES >> 20
            )));
        }
    }
    let order = order::sort(&features.iter().map(|feature| &feature.node).collect::<Vec<_>>(), &import.install_order)?;
    let mut unsorted: Vec<Option<Feature>> = features.into_iter().map(Some).collect();
    Ok(order.into_iter().filter_map(|index| unsorted[index].take()).collect())
}

fn about(id: &str, error: Error) -> Error {
    Error { cause: format!("the feature {}: {}", text::line(id, 200), text::line(&error.cause, 1024)), ..error }
}
