//! What a box's state is. Snapshots, restores, builds, deletes and changes of settings all go by this.
//!
//! It has three kinds: directories of ours, the own files of its container and of its services', and the volumes that
//! its image declares.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::mount_source::{Fixed, MountSource};
use super::record::Container;
use super::{Locked, Sandbox, recovery, setup, snapshot};
use crate::backend::{Engine, Kind, State, Volumes};
use crate::definition::service::ENGINE;
use crate::error::{Error, Result};
use crate::host::file;
use crate::progress::Progress;
use crate::project::job::{self, Job};
use crate::protocol::layout;
use crate::text;

/// Where programs and their caches, settings and logs are. What a container has written elsewhere is data.
const NOT_DATA: &str = "/bin /boot /dev /etc /lib /lib32 /lib64 /nix /proc /run /sbin /sys /tmp /root/.cache \
    /root/.npm /root/.bash_history /root/.ash_history /var/cache /var/db/sudo /var/lock /var/log /var/run /var/tmp \
    /var/lib/alternatives /var/lib/apk /var/lib/apt /var/lib/dbus /var/lib/dnf /var/lib/dpkg /var/lib/pacman \
    /var/lib/pam /var/lib/python /var/lib/rpm /var/lib/shells.state /var/lib/sudo /var/lib/systemd /var/lib/ucf \
    /var/lib/vim /var/lib/zypp /var/mail/user /var/spool/mail/user";
/// The same, in `/usr` and in `/usr/local`.
const PROGRAMS: &str = "bin cargo etc games go include lib lib32 lib64 libexec man rustup sbin share";
/// The store of the box's engine, and the /tmp that they share. An archive has neither: it cannot hold what layers need.
pub(super) const ENGINE_PARTS: [&str; 2] = ["engine", "engine-tmp"];
const MAX_DATA_PLACES: usize = 100;

/// A directory or file of ours that belongs to a box.
pub(super) struct Part {
    /// In a snapshot.
    pub name: &'static str,
    pub live: PathBuf,
    /// Snapshots of version 1 lack it, and restoring one leaves it as it is.
    pub is_optional: bool,
    /// Otherwise it goes with the box.
    pub goes_with_home: bool,
}

/// Where a snapshot has the volumes of `like`.
pub(super) fn volumes_in(snapshot: &Path, like: &Volumes) -> Volumes {
    let name = |target: &PathBuf| text::hex(&blake3::hash(target.as_os_str().as_encoded_bytes()).as_bytes()[..16]);
    like.keys().map(|target| (target.clone(), snapshot.join(format!("volume-{}", name(target))))).collect()
}

/// Copies each volume that both have. Neither's container may be running.
pub(super) fn copy_volumes(engine: &dyn Engine, from: &Volumes, to: &Volumes) -> Result<()> {
    for (from, to) in from.iter().filter_map(|(target, from)| Some((from, to.get(target)?))) {
        // One that the user may not look at exists all the same.
        if from.try_exists().unwrap_or(true) {
            engine.remove_tree(to)?;
            engine.copy_tree(from, to)?;
        }
    }
    Ok(())
}

/// The directory that a written file is named by, such as `/var/lib/postgresql`.
fn place_of(path: &Path) -> PathBuf {
    let depth = if path.starts_with("/var/lib") || path.starts_with("/usr/local") { 4 } else { 3 };
    path.iter().take(depth).collect()
}

/// Where the container has data among its own files, such as a database's. A new image would not have it.
pub(super) async fn data_in(
    engine: &dyn Engine,
    container: &Container,
    volumes: &Volumes,
) -> Result<BTreeSet<PathBuf>> {
    let mounted = container.spec.mounts.iter().map(|it| &it.target).chain(volumes.keys()).map(|it| &**it);
    let others: Vec<&Path> = NOT_DATA.split(' ').map(Path::new).chain(mounted).collect();
    let is_data = |path: &Path| {
        let is_ours = path.to_string_lossy().starts_with(layout::BUILDS) || path.starts_with(layout::HOME);
        let in_usr = path.strip_prefix("/usr").map(|it| it.strip_prefix("local").unwrap_or(it));
        let is_program =
            in_usr.is_ok_and(|it| it.iter().next().is_none_or(|top| PROGRAMS.split(' ').any(|it| top == it)));
        !is_ours && !is_program && !overlaps(path, &others)
    };
    places_written(engine, container, is_data).await
}

pub(super) fn overlaps(path: &Path, others: &[&Path]) -> bool {
    others.iter().any(|other| path.starts_with(other) || other.starts_with(path))
}

/// With those where its image has data that an earlier container wrote.
pub(super) async fn places_written(
    engine: &dyn Engine,
    container: &Container,
    is_data: impl Fn(&Path) -> bool,
) -> Result<BTreeSet<PathBuf>> {
    let written = engine.written(&container.name).await?;
    let is_above =
        |path: &PathBuf| written.range::<PathBuf, _>(path..).nth(1).is_some_and(|next| next.starts_with(path));
    let places = written.iter().filter(|path| !is_above(path) && is_data(path)).map(|path| place_of(path));
    Ok(places
        .chain(container.data.iter().cloned())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .take(MAX_DATA_PLACES)
        .collect())
}

pub(super) fn parts(sandbox: &Sandbox) -> [Part; 6] {
    let Sandbox { paths, name } = sandbox;
    let engine = MountSource::fixed(paths, name, Fixed::Engine);
    let part = |name, live| Part { name, live, is_optional: false, goes_with_home: false };
    [
        Part { goes_with_home: true, ..part("home", paths.home(name)) },
        part("review", paths.review(name)),
        Part { goes_with_home: true, ..part("setup.json", setup::finished_path(sandbox)) },
        Part { is_optional: true, ..part("volumes", MountSource::fixed(paths, name, Fixed::Volumes).path().into()) },
        Part { is_optional: true, ..part(ENGINE_PARTS[0], engine.path().join("store")) },
        Part { is_optional: true, ..part(ENGINE_PARTS[1], engine.path().join("tmp")) },
    ]
}

/// The box's container in the engine, unless that has lost it.
pub(super) async fn present_container(sandbox: &Sandbox, engine: &dyn Engine) -> Result<Option<Container>> {
    let Some(current) = sandbox.record()?.current.filter(|it| Kind::of_spec(&it.spec).is_in_engine()) else {
        return Ok(None);
    };
    Ok((engine.state(&current.name).await? != State::Missing).then_some(current))
}

/// Gives a new container the volumes of the stopped one. If any data would be lost, a snapshot is taken first.
/// Returns where the new one has data among its own files.
pub(super) async fn hand_over(
    locked: &Locked<'_>,
    new: &str,
    keeps_files: bool,
    progress: &dyn Progress,
) -> Result<BTreeSet<PathBuf>> {
    let Some(old) = present_container(locked, &*locked.engine).await? else { return Ok(BTreeSet::new()) };
    let (from, to) = (locked.engine.volumes(&old.name).await?, locked.engine.volumes(new).await?);
    let mut data = data_in(&*locked.engine, &old, &from).await?;
    let mut lost = if keeps_files { BTreeSet::new() } else { std::mem::take(&mut data) };
    lost.extend(from.iter().filter(|(at, source)| !to.contains_key(*at) && has_files(source)).map(|it| it.0.clone()));
    save_before_losing(locked, &format!("the new {} lacks", locked.name), &lost, progress).await?;
    copy_volumes(&*locked.engine, &from, &to).map(|()| data)
}

/// Takes a snapshot, unless nothing is `lost`. `loser` begins the sentence that says so.
pub(super) async fn save_before_losing(
    locked: &Locked<'_>,
    loser: &str,
    lost: &BTreeSet<PathBuf>,
    progress: &dyn Progress,
) -> Result<()> {
    if lost.is_empty() {
        return Ok(());
    }
    let tag = snapshot::unused_tag(locked, "before-build-")?;
    let places: Vec<String> = lost.iter().map(|place| text::line(&place.to_string_lossy(), 200)).collect();
    if locked.paths.is_far() {
        return Err(Error::new(format!("a new build would lose the data in {}", places.join(", ")))
            .hint("move that into the home, or remove it; or define a new box"));
    }
    progress.warn(&format!(
        "{loser} the data in {}; the box as it is now is saved first, as the snapshot {tag}",
        places.join(", ")
    ));
    let _review = recovery::of_copy(locked)?;
    snapshot::save_state(locked, &tag, progress).await
}

/// What the services keep, each as `SERVICE:PATH`. Volumes that nothing mounts any more are counted.
pub async fn data_of_services(sandbox: &Sandbox) -> Result<Vec<String>> {
    let (engine, record) = (&*sandbox.engine(), sandbox.record()?);
    let (all, mut found) = (MountSource::fixed(&sandbox.paths, &sandbox.name, Fixed::Volumes), Vec::new());
    for (name, sidecar) in &record.services {
        let mounts = sidecar
            .container
            .spec
            .mounts
            .iter()
            .filter(|it| file::resolved(&it.source).starts_with(file::resolved(all.path())));
        let volumes = mounts.filter(|it| has_files(&it.source)).map(|it| it.target.clone());
        let own = sidecar.data(engine).await?.unwrap_or(sidecar.container.data.clone());
        found.extend(volumes.chain(own).map(|place| match place == Path::new(layout::ENGINE_VOLUMES) {
            true => format!("{name}: its volumes"),
            false => format!("{name}:{}", text::line(&place.to_string_lossy(), 200)),
        }));
    }
    let store = MountSource::fixed(&sandbox.paths, &sandbox.name, Fixed::Engine).join("store/images");
    found.extend(store.path().exists().then(|| format!("{ENGINE}: its images and containers")));
    let used: Vec<PathBuf> =
        record.into_containers().flat_map(|it| it.spec.mounts).map(|it| file::resolved(&it.source)).collect();
    let volumes = file::names_in(all.path())?.into_iter().map(|name| file::resolved(&all.path().join(name)));
    let unused = volumes.filter(|volume| !used.contains(volume) && has_files(volume)).count();
    found.extend((unused > 0).then(|| format!("volumes that nothing mounts now: {unused}")));
    Ok(found)
}

/// All data outside the home and the project, by its paths in the box. With `since`, only what was written after that.
pub async fn data_outside_home(sandbox: &Sandbox, since: Option<SystemTime>) -> Result<BTreeSet<PathBuf>> {
    if sandbox.is_away() {
        return super::away::data_outside_home(sandbox, since.is_some());
    }
    let engine = &*sandbox.engine();
    let Some(container) = present_container(sandbox, engine).await? else { return Ok(BTreeSet::new()) };
    let own_volumes = MountSource::fixed(&sandbox.paths, &sandbox.name, Fixed::Volumes);
    let mounts = container.spec.mounts.iter().filter(|mount| mount.source.starts_with(own_volumes.path()));
    let volumes = engine.volumes(&container.name).await?;
    let mut data = data_in(engine, &container, &volumes).await?;
    let volumes = volumes.into_iter().chain(mounts.map(|mount| (mount.target.clone(), mount.source.clone())));
    let volumes: Volumes = volumes.filter(|(_, source)| has_files(source)).collect();
    data.extend(volumes.keys().cloned());
    let Some(since) = since.filter(|_| !data.is_empty()) else { return Ok(data) };
    let own = engine.own_files(&container.name).await?;
    let on_host = |place: &PathBuf| match volumes.get(place) {
        Some(source) => (source.with_file_name(""), source.file_name().unwrap_or_default().into()),
        None => (own.clone(), place.iter().skip(1).collect()),
    };
    let job = Job::Written(data.iter().map(on_host).collect(), since);
    let written: Vec<bool> = job::as_box_root(&sandbox.paths, &sandbox.name, &job)?;
    Ok(data.into_iter().zip(written).filter_map(|(place, is_written)| is_written.then_some(place)).collect())
}

/// The bytes on disk of its directories, volumes and snapshots. Images are left out, since boxes share them.
pub async fn size(sandbox: &Sandbox) -> Result<u64> {
    let mut places = vec![sandbox.paths.records(&sandbox.name), snapshot::directory(sandbox)];
    places.extend(parts(sandbox).map(|part| part.live));
    if let Some(container) = sandbox.container()?.filter(|_| sandbox.kind().is_in_engine()) {
        places.extend(sandbox.engine().volumes(&container).await?.into_values());
    }
    sandbox.backend().disk_usage(&places)
}

/// One that is closed to the user has been taken over by a program in the box.
fn has_files(directory: &Path) -> bool {
    file::names_in(directory).map_or(true, |names| !names.is_empty())
}
