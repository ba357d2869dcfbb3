//! The /etc of a box: what the host's programs need of the host's, and nothing that tells of its users or its secrets.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::launcher::Arguments;
use crate::error::Result;
use crate::host::file;
use crate::host::ssh_config::glob;
use crate::protocol::{User, layout};

/// Settings that often hold a token or a proxy's password, such as gitconfig, npmrc and profile.d, are not among them.
const SHOWN: &str = "alternatives ld.so.cache ld.so.conf ld.so.conf.d ld-musl-* os-release lsb-release *-release \
    debian_version services protocols rpc gai.conf host.conf mime.types magic magic.mime shells locale.alias \
    ssl/certs ssl/cert.pem ssl/ca-bundle.pem ssl/openssl.cnf pki/ca-trust pki/java pki/tls/certs pki/tls/cert.pem \
    pki/tls/openssl.cnf pki/tls/openssl.d ca-certificates crypto-policies gnutls \
    fonts terminfo inputrc profile bash.bashrc bashrc bash_completion bash_completion.d skel zsh zshrc zprofile zshenv \
    vim vimrc nanorc emacs manpath.config man_db.conf man.conf groff DIR_COLORS papersize \
    python* perl java java-* .java R php texmf xml sgml ImageMagick-* vulkan OpenCL glvnd drirc \
    fish/config.fish profiles/per-user";
/// The guest adds to these, so they are copies.
const COPIED: [&str; 2] = ["zsh/zshenv", "zshenv"];
const MAX_COPY_BYTES: usize = 16 << 20;
/// As the kernel shows the files of all other users.
const NOBODY: &str = "nobody:x:65534:";

struct Filter<'a> {
    arguments: &'a mut Arguments,
    /// The real files of trusted certificates. The guest adds the authorities of the gates there at any time.
    bundles: BTreeSet<PathBuf>,
    hidden: &'a [PathBuf],
}

impl Filter<'_> {
    fn show(&mut self, path: &Path) -> Result<()> {
        let Ok(found) = path.symlink_metadata() else { return Ok(()) };
        let copied = COPIED.map(|name| Path::new("/etc").join(name));
        let mut special = self.bundles.iter().chain(&copied).chain(self.hidden);
        let read = || file::read(path, MAX_COPY_BYTES).ok().flatten();
        if self.hidden.iter().any(|hidden| path.starts_with(hidden)) {
            return Ok(());
        } else if self.bundles.contains(path) {
            let own = Path::new(layout::TRUST).join(path.to_string_lossy().replace('/', "-"));
            self.arguments.file(&read().unwrap_or_default(), &own)?;
            self.arguments.link(&own, path);
        } else if let Ok(target) = path.read_link() {
            // On NixOS they lead through /etc/static.
            let target = if target.starts_with("/etc/static") { file::resolved(path) } else { target };
            self.arguments.link(&target, path);
        } else if found.is_file() {
            read().iter().try_for_each(|bytes| self.arguments.file(bytes, path))?;
        } else if found.is_dir() && special.any(|it| it.starts_with(path)) {
            file::names_in(path).unwrap_or_default().iter().try_for_each(|name| self.show(&path.join(name)))?;
        } else if found.is_dir() {
            self.arguments.read_only(path, path);
        }
        Ok(())
    }
}

pub fn mount(arguments: &mut Arguments, user: &User, hidden: &[PathBuf], has_hosts_network: bool) -> Result<()> {
    let (etc, name) = (Path::new("/etc"), user.name.as_deref().unwrap_or("user"));
    let mut own = vec![
        ("passwd", format!("{name}:x:{}:{}:::\n{NOBODY}65534::/:/bin/false\n", user.id, user.group)),
        ("group", format!("{name}:x:{}:\n{NOBODY}\n", user.group)),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".to_owned()),
        ("ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n".to_owned()),
    ];
    own.extend(
        has_hosts_network.then(|| ("resolv.conf", std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default())),
    );
    own.iter().try_for_each(|(name, text)| arguments.file(text.as_bytes(), &etc.join(name)))?;

    let bundles =
        layout::SYSTEM_BUNDLES.iter().flat_map(std::fs::canonicalize).filter(|it| !super::system::is_shown(it));
    let mut filter = Filter { arguments, bundles: bundles.collect(), hidden };
    let (patterns, plain): (Vec<&str>, Vec<&str>) = SHOWN.split_whitespace().partition(|it| it.contains('*'));
    let matching = file::names_in(etc)?.into_iter().filter(|name| patterns.iter().any(|it| glob(it, name)));
    let mut paths: BTreeSet<PathBuf> =
        plain.into_iter().map(str::to_owned).chain(matching).map(|it| etc.join(it)).collect();
    // openSUSE keeps its certificates in /var.
    paths
        .extend(filter.bundles.iter().filter(|it| !it.starts_with(etc)).filter_map(|it| Some(it.parent()?.to_owned())));
    paths.iter().try_for_each(|path| filter.show(path))
}
