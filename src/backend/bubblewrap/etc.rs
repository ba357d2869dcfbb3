//! The /etc of a box: what the host's programs need of the host's, and nothing that tells of its users or its secrets.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::launcher::Arguments;
use crate::error::{Context, Result};
use crate::host::ssh_config::glob;
use crate::host::{file, new_root};
use crate::protocol::{User, layout};

/// Settings that often hold a token or a proxy's password, such as gitconfig, npmrc and profile.d, are not among them.
const SHOWN: &str = "alternatives ld.so.cache ld.so.conf ld.so.conf.d ld-musl-* os-release lsb-release *-release \
    debian_version services protocols rpc gai.conf host.conf mime.types magic magic.mime shells locale.alias \
    ssl/certs ssl/cert.pem ssl/ca-bundle.pem ssl/openssl.cnf pki/ca-trust pki/java pki/tls/certs pki/tls/cert.pem \
    pki/tls/openssl.cnf pki/tls/openssl.d ca-certificates crypto-policies gnutls \
    fonts terminfo inputrc profile bash.bashrc bashrc bash_completion bash_completion.d skel zsh zshrc zprofile zshenv \
    vim vimrc nanorc emacs manpath.config man_db.conf man.conf groff DIR_COLORS papersize \
    python* perl java java-* .java R php texmf xml sgml ImageMagick-* vulkan OpenCL glvnd drirc \
    maven/m2.conf maven/logging gdb ghostscript mono lua clang* gtk-* postgresql-common/user_clusters \
    fish/config.fish profiles/per-user";
/// The guest adds to these, so they are copies.
const COPIED: [&str; 2] = ["zsh/zshenv", "zshenv"];
/// As the kernel shows the files of all other users.
const NOBODY: &str = "nobody:x:65534:";

struct Filter<'a> {
    /// It stands for the box's root.
    stage: &'a Path,
    /// The real files of trusted certificates. The guest adds the authorities of the gates there at any time.
    bundles: BTreeSet<PathBuf>,
    hidden: &'a [PathBuf],
}

impl Filter<'_> {
    fn staged(&self, path: &Path) -> PathBuf {
        new_root::beneath(self.stage, path)
    }

    fn with_parents(&self, path: &Path) -> io::Result<PathBuf> {
        let place = self.staged(path);
        fs::create_dir_all(place.with_file_name("")).map(|()| place)
    }

    /// Its parent is there.
    fn show(&self, path: &Path, kind: fs::FileType) -> io::Result<()> {
        let place = self.staged(path);
        let is_special = |directory: &Path| {
            let copied = COPIED.map(|name| Path::new("/etc").join(name));
            self.bundles.iter().chain(&copied).chain(self.hidden).any(|it| it.starts_with(directory))
        };
        // One that the user may not read is left out.
        let copy = |to: &Path| fs::read(path).map_or(Ok(()), |bytes| fs::write(to, bytes));
        if self.hidden.iter().any(|hidden| path.starts_with(hidden)) {
            Ok(())
        } else if kind.is_symlink() {
            // On NixOS they lead through /etc/static.
            let target = path.read_link()?;
            symlink(if target.starts_with("/etc/static") { file::resolved(path) } else { target }, place)
        } else if self.bundles.contains(path) {
            let own = Path::new(layout::TRUST).join(path.to_string_lossy().replace('/', "-"));
            copy(&self.with_parents(&own)?).and_then(|()| symlink(own, place))
        } else if kind.is_file() {
            copy(&place)
        } else if kind.is_dir() && is_special(path) {
            fs::create_dir_all(place)?;
            fs::read_dir(path).into_iter().flatten().flatten().try_for_each(|it| self.show(&it.path(), it.file_type()?))
        } else if kind.is_dir() {
            new_root::bind(path, &place, false)
        } else {
            Ok(())
        }
    }
}

/// Puts it together in `stage`, in the caller's own mount namespace. bwrap would take ten times as long.
pub fn mount(
    arguments: &mut Arguments,
    stage: &Path,
    user: &User,
    hidden: &[PathBuf],
    has_hosts_network: bool,
) -> Result<()> {
    let (etc, name) = (Path::new("/etc"), user.name.as_deref().unwrap_or("user"));
    let bundles = layout::SYSTEM_BUNDLES.iter().flat_map(fs::canonicalize).filter(|it| !super::system::is_shown(it));
    let filter = Filter { stage, bundles: bundles.collect(), hidden };
    let mut own = vec![
        ("passwd", format!("{name}:x:{}:{}:::\n{NOBODY}65534::/:/bin/false\n", user.id, user.group)),
        ("group", format!("{name}:x:{}:\n{NOBODY}\n", user.group)),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".to_owned()),
        ("ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n".to_owned()),
    ];
    own.extend(has_hosts_network.then(|| ("resolv.conf", fs::read_to_string("/etc/resolv.conf").unwrap_or_default())));
    for (name, text) in own {
        filter
            .with_parents(&etc.join(name))
            .and_then(|place| fs::write(place, text))
            .context("cannot make the box's /etc")?;
    }

    let (patterns, plain): (Vec<&str>, Vec<&str>) = SHOWN.split_whitespace().partition(|it| it.contains('*'));
    let matching = file::names_in(etc)?.into_iter().filter(|name| patterns.iter().any(|it| glob(it, name)));
    let in_etc: BTreeSet<PathBuf> =
        plain.into_iter().map(str::to_owned).chain(matching).map(|it| etc.join(it)).collect();
    // openSUSE keeps its certificates in /var.
    let elsewhere =
        filter.bundles.iter().filter(|it| !it.starts_with(etc)).filter_map(|it| Some(it.parent()?.to_owned()));
    let elsewhere: BTreeSet<PathBuf> = elsewhere.collect();
    for (path, found) in in_etc.iter().chain(&elsewhere).filter_map(|it| Some((it, it.symlink_metadata().ok()?))) {
        let shown = filter.with_parents(path).and_then(|_| filter.show(path, found.file_type()));
        shown.context(format_args!("cannot give the box {}", path.display()))?;
    }
    let tops = [etc, layout::TRUST.as_ref()].into_iter().chain(elsewhere.iter().map(|it| &**it));
    tops.filter(|top| filter.staged(top).exists()).for_each(|top| arguments.add("--bind", [&filter.staged(top), top]));
    Ok(())
}
