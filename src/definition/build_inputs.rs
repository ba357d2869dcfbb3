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

/// A context that is the whole project would make every change risky, so there only what is copied by name counts.
fn of_context(project: &Path, context: &Path, copied: Vec<String>) -> Vec<PathBuf> {
    if context != project {
        return vec![context.to_owned()];
    }
    let matching = |source: &str| -> Vec<PathBuf> {
        let source = context.join(source.trim_start_matches('/'));
        let (Some(directory), Some(name)) = (source.parent(), source.file_name().and_then(|it| it.to_str())) else {
            return Vec::new();
        };
        let Some((start, _)) = name.split_once(['*', '?', '[']) else { return vec![source] };
        let end = name.rsplit(['*', '?', ']']).next().unwrap_or_default();
        let names = file::names_in(directory).unwrap_or_default().into_iter();
        names
            .filter(|it| name != "*" && it.starts_with(start) && it.ends_with(end))
            .map(|it| directory.join(it))
            .collect()
    };
    copied.iter().map(String::as_str).chain([".dockerignore", ".containerignore"]).flat_map(matching).collect()
}

/// Real paths of files and of whole directories, with the links that lead to them.
pub fn places_in(paths: &Paths, project: &Path) -> Result<Vec<PathBuf>> {
    let mut inputs = Vec::new();
    for name in super::names(paths)? {
        match Definition::load(paths, &name).map(|definition| definition.source()) {
            Ok(Source::Containerfile(path)) => {
                let real = file::resolved(&path);
                if real.starts_with(project) && real.is_file() {
                    let text = file::read_text(&real, MAX_CONTAINERFILE_BYTES).ok().flatten().unwrap_or_default();
                    let copied = containerfile::inputs(&text, &[], None).files;
                    inputs.extend(of_context(project, real.parent().unwrap_or(project), copied));
                }
                inputs.push(path);
            }
            Ok(Source::Devcontainer(_)) => {
                let Some(copy) = Stored::load(paths, &name)? else { continue };
                if let Some(Base::Build { dockerfile, context, args, target }) = &copy.base {
                    let copied = containerfile::inputs(dockerfile, args, target.as_deref()).files;
                    inputs.extend(of_context(project, context, copied));
                }
                inputs.extend(copy.sources());
            }
            _ => {}
        }
    }
    let trails: Vec<Trail> = inputs.iter().map(|path| Trail::of(path)).collect();
    Ok(trails.iter().flat_map(Trail::places).filter(|it| it.starts_with(project) && *it != project).cloned().collect())
}
