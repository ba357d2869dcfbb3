//! Who the user is in a box, where the home is, and the first files of that and of the volumes.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::mount_source::{Fixed, MountSource};
use super::plan::Plan;
use super::setup::{self, Finished};
use super::{Locked, Sandbox, lifecycle};
use crate::backend::spec::{ContainerSpec, Mount};
use crate::definition::access::Target;
use crate::definition::{Definition, Source};
use crate::error::{Context, Error, Result};
use crate::host::guest_files;
use crate::host::{file, store};
use crate::progress::Progress;
use crate::protocol::{User, layout};

/// Accounts that are not meant for a person have their homes in these.
const SYSTEM_PLACES: &str = "/bin /boot /dev /etc /lib /lib64 /nonexistent /run /sbin /sys /tmp /usr /var/empty";

fn is_unused(directory: &Path) -> bool {
    file::names_in(directory).is_ok_and(|names| names.is_empty())
}

/// A home that has been used at /home/user stays there, since its files name that path.
pub(super) fn user_of(sandbox: &Sandbox, definition: &Definition) -> Result<User> {
    if definition.host_system {
        // Programs from the home name their own path.
        let is_plain =
            |name: &String| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c));
        let (id, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        let name = std::env::var("USER").ok().filter(is_plain);
        return Ok(User { name, id, group, home: file::resolved(&sandbox.paths.user_home) });
    }
    let Some((settings, account)) = definition.imported.as_ref().and_then(|it| Some((it, it.account.as_ref()?))) else {
        return Ok(User::default());
    };
    let finished: Finished = store::load(&setup::finished_path(sandbox))?;
    let may_move = finished.is_at_images_path || is_unused(&sandbox.paths.home(&sandbox.name));
    let project = definition.project.iter().map(|project| &project.path).chain(&settings.project_at);
    let taken: Vec<&PathBuf> = project.chain(definition.mounts.iter().map(|mount| &mount.target.path)).collect();
    let is_free = |home: &PathBuf| {
        !taken.iter().any(|other| home.starts_with(other))
            && !SYSTEM_PLACES.split(' ').any(|place| home.starts_with(place) || Path::new(place).starts_with(home))
    };
    let home = account.home.to_string_lossy().parse::<Target>().ok().map(|home| home.path).filter(is_free);
    Ok(match home.filter(|_| may_move) {
        Some(home) => User { home, ..account.clone() },
        // Its root keeps /root among the container's own files.
        None if account.id == 0 => User::default(),
        None => User { home: layout::HOME.into(), ..account.clone() },
    })
}

/// Comes before anything is put in the home.
pub(super) fn note_place(sandbox: &Sandbox, user: &User) -> Result<()> {
    let path = setup::finished_path(sandbox);
    if user.home == Path::new(layout::HOME) || store::load::<Finished>(&path)?.is_at_images_path {
        return Ok(());
    }
    store::change(&path, |finished: &mut Finished| finished.is_at_images_path = true)
}

/// With one from each place that the project has had, since virtual environments and the like name their own path.
pub(super) fn links(sandbox: &Sandbox, definition: &Definition, plan: &Plan) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let Some(project) = &definition.project else { return Ok(plan.links.clone()) };
    let is_free = |place: &PathBuf| {
        let overlaps = |mount: &Path| mount.starts_with(place) || (place.starts_with(mount) && mount != plan.user.home);
        *place == file::tidied(place) && !plan.container.mounts.iter().any(|mount| overlaps(&mount.target))
    };
    let former = store::load::<Finished>(&setup::finished_path(sandbox))?.former_projects.into_iter().filter(is_free);
    Ok(former.map(|place| (place, project.path.clone())).chain(plan.links.clone()).collect())
}

/// Where a directory lies while it is being filled. No box or volume has such a name.
pub(super) fn half_filled(directory: &Path) -> PathBuf {
    directory.with_file_name(format!(".{}.filling", directory.file_name().unwrap_or_default().display()))
}

pub(super) fn starts_from_image(plan: &Plan) -> bool {
    matches!(plan.source, Source::Containerfile(_) | Source::Devcontainer(_))
}

/// A directory of ours, which will hide the image's `target`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Filling {
    pub source: PathBuf,
    /// As `guest fill` takes it.
    pub kind: &'static str,
    pub target: PathBuf,
}

pub(super) fn unused(mut places: Vec<Filling>) -> Vec<Filling> {
    places.retain(|place| is_unused(&place.source));
    // One volume may have several places.
    places.sort();
    places.dedup_by(|one, other| one.source == other.source);
    places
}

/// For the box's home and volumes.
pub(super) async fn fill(
    locked: &Locked<'_>,
    plan: &Plan,
    id: &str,
    image: &str,
    progress: &dyn Progress,
) -> Result<()> {
    let Sandbox { paths, name } = &**locked;
    let home = starts_from_image(plan).then(|| ("home", paths.home(name), &plan.user.home));
    let volumes = plan.volumes.iter().map(|(target, source)| ("volume", source.clone(), target));
    let all = home.into_iter().chain(volumes).map(|(kind, source, at)| Filling { kind, source, target: at.clone() });
    let empty = unused(all.collect());
    if empty.is_empty() {
        return Ok(());
    }
    progress.step(&format!("Copying the image's files for {name}"));
    lifecycle::stop_locked(locked).await?;
    guest_files::install(paths, &paths.shared(name))?;
    fill_places(locked, empty, &plan.container, id, image).await
}

/// Gives each what the image has at its place, by a container that sees nothing else of the one that `spec` describes.
pub(super) async fn fill_places(
    locked: &Locked<'_>,
    empty: Vec<Filling>,
    spec: &ContainerSpec,
    id: &str,
    image: &str,
) -> Result<()> {
    if empty.is_empty() {
        return Ok(());
    }
    let Sandbox { paths, name } = &**locked;
    let is_guest = |mount: &&Mount| [layout::BUILDS, layout::SHARED].iter().any(|it| mount.target == Path::new(it));
    let mut mounts: Vec<Mount> = spec.mounts.iter().filter(is_guest).cloned().collect();
    // An engine would put the host's own files in place of these.
    let ours = [(Fixed::Hosts, "/etc/hosts"), (Fixed::Resolver, "/etc/resolv.conf")];
    mounts.extend(ours.map(|(source, target)| MountSource::fixed(paths, name, source).at(target.as_ref())));
    let mut arguments = vec!["fill".to_owned()];
    for (index, Filling { kind, source, target }) in empty.iter().enumerate() {
        let (staged, place) = (half_filled(source), format!("{}/{index}", layout::MOUNTS));
        locked.backend().remove_tree(&staged)?;
        file::create_private_dir(&staged)?;
        mounts.push(Mount { source: staged, target: place.clone().into(), writable: true });
        arguments.extend([(*kind).to_owned(), target.to_string_lossy().into_owned(), place]);
    }
    let (mounts, aliases) = Plan::with_plain_sources(mounts, &paths.box_runtime(name), locked.engine.unmountable());
    lifecycle::make_aliases(&aliases)?;
    let spec = ContainerSpec {
        mounts,
        host_network: false,
        is_sidecar: false,
        options: spec.options.limits(),
        ..spec.clone()
    };
    let filled = locked.engine.run_to_end(id, image, &spec, &arguments).await.and_then(|status| match status {
        0 => Ok(()),
        number => Err(Error::foreign("cannot copy the image's files", io::Error::from_raw_os_error(number as i32))),
    });
    for Filling { source, .. } in &empty {
        // A box that was running may have written there meanwhile.
        if filled.is_ok() && is_unused(source) {
            fs::rename(half_filled(source), source).context(source.display())?;
        }
        locked.backend().remove_tree(&half_filled(source))?;
    }
    filled
}
