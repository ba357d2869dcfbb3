//! The files of a project from which some box's image is made.

use std::path::{Path, PathBuf};

use super::devcontainer::Base;
use super::devcontainer::stored::Stored;
use super::{Definition, Source, containerfile};
use crate::error::Result;
use crate::host::file;
use crate::host::links::Trail;
use crate::host::paths::Paths;

const MAX_CONTAINERFILE_BYTES: usize = 1 << 20;
const MAX_TAILS: usize = 6;

#[derive(Default)]
pub struct BuildInputs {
    /// Real paths of files and of whole directories, with the links that lead to them.
    pub places: Vec<PathBuf>,
    /// As in a .gitignore at the top of the project.
    pub patterns: Vec<String>,
}

impl BuildInputs {
    pub fn of(paths: &Paths, project: &Path) -> Result<Self> {
        let mut inputs = Self::default();
        for name in super::names(paths)? {
            match Definition::load(paths, &name).map(|definition| definition.source()) {
                Ok(Source::Containerfile(path)) => {
                    let real = file::resolved(&path);
                    if let Some(context) = real.parent().filter(|_| real.is_file()) {
                        let text = file::read_text(&real, MAX_CONTAINERFILE_BYTES).ok().flatten().unwrap_or_default();
                        inputs.add_context(project, context, &containerfile::inputs(&text, &[], None));
                    }
                    inputs.add(project, &path);
                }
                Ok(Source::Devcontainer(_)) => {
                    let Some(copy) = Stored::load(paths, &name)? else { continue };
                    let composed =
                        copy.composition(&[]).ok().flatten().into_iter().flat_map(|it| it.bases.into_values());
                    for base in composed.chain(copy.base.clone()) {
                        let Base::Build { dockerfile, context, args, target } = &base else { continue };
                        let named = containerfile::inputs(dockerfile, args, target.as_deref());
                        inputs.add_context(project, context, &named);
                    }
                    copy.sources().for_each(|source| inputs.add(project, &source));
                }
                _ => {}
            }
        }
        Ok(inputs)
    }

    fn add(&mut self, project: &Path, path: &Path) {
        self.places.extend(Trail::of(path).places().filter(|it| it.starts_with(project) && *it != project).cloned());
    }

    /// A context that holds the whole project would make every change risky, so there only what is named counts.
    fn add_context(&mut self, project: &Path, context: &Path, named: &containerfile::Inputs) {
        if !project.starts_with(context) {
            return self.add(project, context);
        }
        // Where the context was copied to is not followed, so each tail of a path may be the file.
        let tails = named.run_words.iter().flat_map(|word| {
            std::iter::successors(Some(word.as_str()), |path| Some(path.split_once('/')?.1)).take(MAX_TAILS)
        });
        let used = tails.filter(|tail| !tail.starts_with('/') && context.join(tail).is_file());
        for source in named.files.iter().map(String::as_str).chain(used).chain([".dockerignore", ".containerignore"]) {
            let source: PathBuf = context.join(source.trim_start_matches('/')).components().collect();
            match source.strip_prefix(project).ok().and_then(Path::to_str) {
                Some("*") | None => {}
                Some(pattern) if pattern.contains(['*', '?', '[']) => self.patterns.push(format!("/{pattern}")),
                Some(_) => self.add(project, &source),
            }
        }
    }
}
