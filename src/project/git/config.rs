//! The part of the host's git config that a copy gets: nothing that runs a program or holds a credential.

use crate::protocol::layout;

/// `*` stands for any subsection.
const ALLOWED: &str = "user.name user.email core.autocrlf core.eol core.filemode core.symlinks core.ignorecase \
    core.sparsecheckout core.sparsecheckoutcone index.sparse extensions.objectformat extensions.partialclone \
    pull.rebase pull.ff push.default push.autosetupremote push.followtags merge.ff merge.conflictstyle fetch.prune \
    rebase.autosquash rebase.autostash rerere.enabled core.safecrlf core.whitespace remote.pushdefault lfs.url remote.*.url remote.*.pushurl remote.*.lfsurl \
    remote.*.fetch remote.*.push remote.*.tagopt remote.*.promisor remote.*.partialclonefilter branch.*.remote \
    branch.*.pushremote branch.*.merge branch.*.rebase submodule.*.url submodule.*.active submodule.active";
const START: &str = "[core]\n\trepositoryformatversion = 1\n\tbare = false\n";

/// The user's own values of these reach the box anew at each start, so the copy keeps only the repository's.
const RENEWED: [&str; 7] = ["user", "pull", "push", "merge", "fetch", "rebase", "rerere"];

/// A config file, from the items of `git config --list -z --show-scope`.
/// Without `remotes`, only keys that have no subsection.
pub fn filtered<'a>(items: impl Iterator<Item = &'a [u8]>, remotes: bool) -> String {
    let entry = |[scope, item]: &[&[u8]; 2]| {
        let item = str::from_utf8(item).ok()?;
        let (key, value) = item.split_once('\n').unwrap_or((item, "true"));
        let (section, rest) = key.split_once('.')?;
        if RENEWED.contains(&section) && !matches!(*scope, b"local" | b"worktree") {
            return None;
        }
        let (pattern, header, name) = match rest.rsplit_once('.') {
            // A remote can be named by its URL.
            Some((subsection, _)) if !remotes || subsection.contains("://") => return None,
            Some((subsection, name)) => {
                (format!("{section}.*.{name}"), format!("{section} {}", quoted(subsection)), name)
            }
            None => (key.to_owned(), section.to_owned(), rest),
        };
        ALLOWED.split(' ').find(|allowed| *allowed == pattern)?;
        Some(format!("[{header}]\n\t{name} = {}\n", quoted(&without_credentials(value))))
    };
    // Here the identity also wins over a ~/.gitconfig that dotfiles bring.
    let start = format!("{START}[include]\n\tpath = {}\n", layout::shared(layout::GIT_IDENTITY));
    std::iter::once(start).chain(items.collect::<Vec<_>>().as_chunks().0.iter().filter_map(entry)).collect()
}

pub(super) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

/// Over HTTP the user name is often the token. SSH needs the name.
fn without_credentials(value: &str) -> String {
    let Some((scheme, rest)) = value.split_once("://") else { return value.to_owned() };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let path = path.split('?').next().unwrap_or_default();
    match authority.rsplit_once('@') {
        Some((user, host)) if scheme.contains("ssh") => {
            format!("{scheme}://{}@{host}{path}", user.split(':').next().unwrap_or_default())
        }
        Some((_, host)) => format!("{scheme}://{host}{path}"),
        None => format!("{scheme}://{authority}{path}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_and_programs_stay_behind() {
        let listed = [
            "remote.a.b.url\nhttps://me:SECRET@x@example.test/r?token=SECRET",
            "branch.main.remote\nhttps://SECRET@example.test/r",
            "remote.c.url\nssh://git:SECRET@example.test/r",
            "http.extraheader\nSECRET",
            "remote.c.uploadpack\nSECRET",
            "core.fsmonitor\nSECRET",
        ];
        let config = filtered(listed.iter().flat_map(|item| ["local", item].map(str::as_bytes)), true);
        assert!(!config.contains("SECRET"), "{config}");
        assert!(config.contains("[remote \"a.b\"]\n\turl = \"https://example.test/r\""), "{config}");
        assert!(config.contains("ssh://git@example.test/r"), "{config}");
    }
}
