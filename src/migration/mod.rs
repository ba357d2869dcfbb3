//! Brings boxes and keys over from Litterbox 0.5, whose directory is only read.
//!
//! Old homes are hostile: they are copied whole, and nothing in them is followed or interpreted.

mod old;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use ssh_key::PrivateKey;

use crate::backend;
use crate::definition::{self, Definition};
use crate::error::{Context, Error, Result};
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::host::store::{self, Record};
use crate::keys::{self, Passphrase, attachments};
use crate::name::{BoxName, KeyName};
use crate::sandbox::recovery;

#[derive(Default, Serialize)]
pub struct Report {
    pub carried: Vec<String>,
    pub carried_before: Vec<String>,
    /// What has no counterpart here.
    pub left: Vec<String>,
    /// What another run can bring, once the cause is gone.
    pub failed: Vec<String>,
}

/// What was carried once is not carried again, so that what the user deleted or detached stays so.
#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    done: BTreeSet<String>,
}

impl Record for Ledger {}

/// Opens an encrypted PKCS#8 key, and gives the passphrase that did it.
pub type Unlock<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(PrivateKey, Passphrase)>;

struct Migration<'a> {
    paths: &'a Paths,
    from: &'a Path,
    ledger: Ledger,
    report: Report,
}

pub fn ensure_is_old_directory(from: &Path) -> Result<()> {
    if !from.join("definitions").is_dir() && !from.join("keys.ron").exists() {
        return Err(Error::new(format!("{} holds nothing of Litterbox 0.5", from.display()))
            .hint("name its directory with --from"));
    }
    Ok(())
}

pub fn run(paths: &Paths, from: &Path, unlock: Unlock) -> Result<Report> {
    let _lock = Lock::exclusive(&ledger_path(paths).with_extension("lock"))?;
    let mut migration = Migration { paths, from, ledger: store::load(&ledger_path(paths))?, report: Report::default() };
    migration.boxes()?;
    match old::read::<old::Keys>(&from.join("keys.ron")) {
        Ok(old) => old.keys.iter().try_for_each(|key| migration.key(key, unlock))?,
        Err(error) => migration.report.failed.push(format!("keys: {error}")),
    }
    Ok(migration.report)
}

fn ledger_path(paths: &Paths) -> PathBuf {
    paths.data.join("migrated.json")
}

impl Migration<'_> {
    /// Another directory's box of the same name is another box.
    fn entry(&self, what: &str) -> String {
        format!("{what} from {}", self.from.canonicalize().as_deref().unwrap_or(self.from).display())
    }

    /// Whether `what` has been carried, now or earlier.
    fn once(&mut self, what: String, carry: impl FnOnce(&mut Vec<String>) -> Result<()>) -> Result<bool> {
        if self.ledger.done.contains(&self.entry(&what)) {
            self.report.carried_before.push(what);
            return Ok(true);
        }
        let mut left = Vec::new();
        if let Err(error) = carry(&mut left) {
            self.report.failed.push(format!("{what}: {error}"));
            return Ok(false);
        }
        self.report.left.extend(left.iter().map(|item| format!("{what}: {item}")));
        self.ledger.done.insert(self.entry(&what));
        self.report.carried.push(what);
        store::save(&ledger_path(self.paths), &self.ledger).map(|()| true)
    }

    fn boxes(&mut self) -> Result<()> {
        let (paths, definitions, homes) = (self.paths, self.from.join("definitions"), self.from.join("homes"));
        let files = file::names_in(&definitions)?;
        let names: Vec<&str> = files.iter().filter_map(|file| file.strip_suffix(".Dockerfile")).collect();
        for &name in &names {
            let home = homes.join(name);
            let has_none = home.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
            if has_none || self.once(format!("home of {name}"), |left| copy_home(paths, name, &home, left))? {
                self.once(format!("box {name}"), |left| define(paths, name, &definitions, left))?;
            }
        }
        let is_known = |file: &str| file.rsplit_once('.').is_some_and(|(name, _)| names.contains(&name));
        let strays = files.iter().filter(|file| !is_known(file)).map(|file| definitions.join(file));
        let orphans = file::names_in(&homes)?.into_iter().filter(|home| !names.contains(&home.as_str()));
        let unowned = strays.chain(orphans.map(|home| homes.join(home)));
        self.report.left.extend(unowned.map(|path| format!("{}: it belongs to no Dockerfile", path.display())));
        Ok(())
    }

    fn key(&mut self, old: &old::Key, unlock: Unlock) -> Result<()> {
        let paths = self.paths;
        let has_key = self.once(format!("key {}", old.name), |_| {
            let key: KeyName = old.name.parse()?;
            let (private, passphrase) = unlock(&old.encrypted_key)?;
            match keys::describe(paths, &key) {
                Ok(had) if had.public.key_data() == private.public_key().key_data() => Ok(()),
                Ok(_) => Err(Error::new("another key has that name").hint("export and delete that one first")),
                Err(_) => keys::add(paths, &key, private, Some(&passphrase)),
            }
        })?;
        for name in &old.attached_litterboxes {
            // A box or key that merely has the same name must gain nothing.
            let has_both = has_key && self.ledger.done.contains(&self.entry(&format!("box {name}")));
            self.once(format!("attachment of key {} to {name}", old.name), |_| {
                if !has_both {
                    return Err(Error::new("the key or the box was not carried"));
                }
                let (key, name) = (old.name.parse()?, name.parse()?);
                match attachments::find(paths, &key, &name)? {
                    Some(_) => Ok(()),
                    None => attachments::attach(paths, attachments::from_key_file(paths, &key)?, &name),
                }
            })?;
        }
        Ok(())
    }
}

fn name_is_taken() -> Error {
    Error::new("a box or home of that name exists here").hint("rename the old box's files, or delete the new box")
}

fn define(paths: &Paths, name: &str, definitions: &Path, left: &mut Vec<String>) -> Result<()> {
    let name: BoxName = name.parse()?;
    let dockerfile = file::read(&definitions.join(format!("{name}.Dockerfile")), old::MAX_FILE_BYTES)?;
    let dockerfile = dockerfile.ok_or_else(|| Error::new("its Dockerfile is a broken link"))?;
    let settings: old::Settings = old::read(&definitions.join(format!("{name}.ron")))?;
    let containerfile = paths.config.join("containerfiles").join(name.as_str()).join("Containerfile");
    let text = settings.definition(&containerfile, left)?;
    Definition::parse(&text, &paths.definition(&name), paths)?;
    let wanted = [(&containerfile, dockerfile.as_slice()), (&paths.definition(&name), text.as_bytes())];
    for (path, bytes) in wanted {
        if file::read(path, old::MAX_FILE_BYTES)?.is_some_and(|had| had != bytes) {
            return Err(name_is_taken());
        }
    }
    let copies = |line: &str| line.split_whitespace().next().is_some_and(|word| ["COPY", "ADD"].contains(&word));
    if String::from_utf8_lossy(&dockerfile).lines().any(copies) {
        left.push(format!("any files for COPY and ADD; put them beside {}", containerfile.display()));
    }
    let mut missing = wanted.into_iter().filter(|(path, _)| !path.exists());
    missing.try_for_each(|(path, bytes)| file::create_atomic(path, bytes, file::PRIVATE))
}

fn copy_home(paths: &Paths, name: &str, old: &Path, left: &mut Vec<String>) -> Result<()> {
    let name: BoxName = name.parse()?;
    recovery::ensure_settled(&crate::sandbox::Sandbox::new(paths, &name))?;
    let (old, home) = (old.canonicalize().context(old.display())?, paths.home(&name));
    if definition::exists(paths, &name) || home.symlink_metadata().is_ok() {
        return Err(name_is_taken());
    }
    if is_mounted(&old) {
        return Err(Error::new("the old box is running, and could redirect the copy").hint("stop it first"));
    }
    // No box can have this name.
    let partial = home.with_file_name(format!(".{name}.partial"));
    backend::engine(paths).remove_tree(&partial)?;
    file::create_private_dir(&partial)?;
    match backend::engine(paths).copy_tree(&old, &partial) {
        Ok(0) => (),
        Ok(devices) => left.push(format!("{devices} device files; use `litterbox device {name} PATH`")),
        Err(error) => return backend::engine(paths).remove_tree(&partial).and(Err(error)),
    }
    fs::rename(&partial, &home).context(home.display())
}

/// Whether some process has this directory as the home of an old box.
fn is_mounted(directory: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let mut processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.any(|process| identity(&process.path().join("root/home/user")) == identity(directory))
}
