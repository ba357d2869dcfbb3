//! Gives a box a copy of the user's dotfiles. Their install script runs in the box.

use std::fs::File;
use std::io::Seek;
use std::path::Path;

use ignore::WalkBuilder;
use ignore::gitignore::GitignoreBuilder;

use super::steps::script;
use super::{Finished, Step, finished_path};
use crate::definition::Definition;
use crate::definition::personal::Dotfiles;
use crate::error::{Context, Error, Result};
use crate::host::git::Git;
use crate::host::scratch::Scratch;
use crate::host::{file, store};
use crate::project::View;
use crate::protocol::Run;
use crate::sandbox::Sandbox;
use crate::sandbox::mount_source::{MountCheck, Purpose, Refusal};
use crate::text;

pub const ID_START: &str = "dotfiles-";
const INSTALLER: &str = include_str!("dotfiles.sh");
const USUAL_PLACE: &str = "dotfiles";
/// Files that usually hold credentials, with or without their dot, as .gitignore patterns.
const KEPT_BACK: &str = "id_rsa* id_ecdsa* id_ed25519* id_dsa* *.pem *.key *.p12 **/.ssh/* !**/.ssh/config .gnupg gnupg \
    *netrc .authinfo* *git-credentials **/git/credentials credentials.toml .credentials.json **/*aws/credentials *pypirc \
    *pgpass **/gh/hosts.yml **/*docker/config.json **/containers/auth.json **/*kube/config .password-store .env .env.* \
    *_history **/*cargo/credentials";
/// A file that holds one of these has a credential, whatever its name.
const TELLTALES: [&str; 5] =
    ["private key-----", "private key block-----", "putty-user-key-file", "_authtoken", "extraheader"];
const MAX_SEARCHED_BYTES: usize = 64 << 10;

pub fn step(sandbox: &Sandbox, definition: &Definition, base: &Run) -> Option<Step> {
    let dotfiles = definition.dotfiles.as_ref()?;
    let (run, input) = match dotfiles {
        Dotfiles::Repository(url) => (script(base, INSTALLER, [USUAL_PLACE, url]), None),
        Dotfiles::Directory(directory) => {
            // Install scripts often count on where they are.
            let in_home = directory.strip_prefix(&sandbox.paths.user_home).ok().and_then(Path::to_str);
            let is_plain = |place: &&str| place.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c));
            let place = in_home.filter(is_plain).filter(|it| !it.contains("..")).unwrap_or(USUAL_PLACE);
            let (sandbox, directory) = (sandbox.clone(), directory.clone());
            (script(base, INSTALLER, [place]), Some(Box::new(move || pack(&sandbox, &directory)) as _))
        }
    };
    let id = format!("{ID_START}{}", text::digest(dotfiles.to_string()));
    Some(Step { input, replaces: Some(ID_START), ..Step::new(id, Some("your dotfiles"), run) })
}

/// Changes with the files. Empty if there are none, or if the step is going to say what is wrong.
pub fn stamp(sandbox: &Sandbox, definition: &Definition) -> String {
    match &definition.dotfiles {
        Some(Dotfiles::Directory(directory)) if !sandbox.name.is_throwaway() => {
            view(sandbox, directory).and_then(|view| view.stamp()).unwrap_or_default()
        }
        _ => String::new(),
    }
}

/// They may be some box's project, so they are read as one.
fn view(Sandbox { paths, name }: &Sandbox, directory: &Path) -> Result<View> {
    let source =
        MountCheck::new(paths, None)?.source(directory, Purpose::Read, false).map_err(|refusal| match refusal {
            Refusal::Missing(error) => {
                Error::new(format!("cannot read the dotfiles in {}: {error}", directory.display()))
            }
            Refusal::Exposes(danger) => Error::new(format!("a copy of {} would expose {danger}", directory.display()))
                .hint("give `dotfiles:` a directory of its own, or a git URL"),
        })?;
    let mut kept_back = GitignoreBuilder::new(".");
    KEPT_BACK.split(' ').try_for_each(|pattern| kept_back.add_line(None, pattern).map(drop)).context("dotfiles")?;
    View::new(Git::of_box(paths, name, source.path())?, source.path(), vec![kept_back.build().context("dotfiles")?])
}

/// A tar archive with no name.
fn pack(sandbox: &Sandbox, directory: &Path) -> Result<File> {
    let (view, scratch) = (view(sandbox, directory)?, Scratch::new(&sandbox.paths)?);
    let stamp = view.stamp()?;
    store::change(&finished_path(sandbox), |finished: &mut Finished| finished.dotfiles = stamp)?;
    let copy = scratch.path().join("files");
    view.export(view.project(), &copy)?;
    for found in WalkBuilder::new(&copy).standard_filters(false).build().flatten() {
        let bytes = file::read(found.path(), MAX_SEARCHED_BYTES).ok().flatten().unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes).to_lowercase();
        if TELLTALES.iter().any(|telltale| text.contains(telltale)) {
            file::remove_if_present(found.path())?;
        }
    }
    let pack = || {
        let mut archive = tar::Builder::new(File::create_new(scratch.path().join("archive"))?);
        archive.follow_symlinks(false);
        archive.sparse(false);
        archive.mode(tar::HeaderMode::Deterministic);
        archive.append_dir_all(".", &copy)?;
        let mut file = archive.into_inner()?;
        file.rewind().map(|()| file)
    };
    pack().context("cannot pack the dotfiles")
}
