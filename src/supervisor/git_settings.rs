//! git's settings in a box: how the user works, and nothing that holds a credential or names a file of the host's.

use std::path::Path;

use super::shared::{ReadRules, write_if_changed};
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::host::git::{self, Git};
use crate::host::paths::Paths;
use crate::host::ssh_config::glob;
use crate::keys;
use crate::name::{BoxName, KeyName};
use crate::protocol::layout;

const IDENTITY: &str =
    "user.name user.email user.useconfigonly author.name author.email committer.name committer.email";
const PASSED: &str = "alias.* url.*.insteadof url.*.pushinsteadof advice.* apply.* color.* column.* grep.* pretty.* \
    pull.* rebase.* rerere.* stash.* status.* am.threeway blame.date blame.coloring branch.sort branch.autosetup* \
    checkout.defaultremote checkout.guess clean.requireforce clone.defaultremotename commit.verbose commit.cleanup \
    core.autocrlf core.eol core.safecrlf core.whitespace core.quotepath core.abbrev core.commentchar diff.algorithm \
    diff.colormoved* diff.context diff.indentheuristic diff.mnemonicprefix diff.noprefix diff.renames diff.submodule \
    diff.wserrorhighlight fetch.all fetch.prune* fetch.parallel fetch.recursesubmodules format.pretty format.signoff \
    help.autocorrect init.defaultbranch log.abbrevcommit log.date log.decorate log.follow merge.autostash \
    merge.conflictstyle merge.ff merge.log merge.renormalize push.default push.autosetupremote push.followtags \
    push.recursesubmodules push.useforceifincludes remote.pushdefault submodule.recurse tag.sort *.fsckobjects";
/// Each setting that names a file of rules, with the name that the file has by default, and in the box.
const RULE_FILES: [(&str, &str); 2] = [("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")];
/// The last three start the tokens of GitHub and GitLab.
const SECRET_WORDS: &str =
    "token password passwd secret authorization bearer credential api_key apikey ghp_ github_pat_ glpat-";

type Setting = (String, String);

pub fn publish(paths: &Paths, name: &BoxName, definition: &Definition, read: ReadRules) -> Result<()> {
    let directory = paths.shared(name);
    let (all, mut identity) = effective(paths, name, definition);
    let mut settings: Vec<Setting> =
        all.iter().filter(|it| is_among(PASSED, &it.0) && !is_private(it, &paths.user_home)).cloned().collect();
    for (key, file) in RULE_FILES {
        let named = all.iter().rfind(|setting| setting.0 == key).map(|setting| paths.expand(setting.1.as_ref()));
        let source = named.unwrap_or_else(|| paths.config.with_file_name("git").join(file));
        if source.is_absolute()
            && source.is_file()
            && let Some(rules) = read(&source)
        {
            write_if_changed(&directory.join(format!("git-{file}")), &rules)?;
            settings.push((key.to_owned(), layout::shared(&format!("git-{file}"))));
        }
    }
    // The project belongs to the user, and the box's root is the same person.
    settings.push(("safe.directory".into(), "*".into()));
    settings.extend(git_gate());
    if let Some(key) = &definition.sign_commits {
        settings.extend(commit_signing(paths, name, key, &identity)?);
    }
    write_if_changed(&directory.join(layout::GIT_IDENTITY), git_config(&identity).as_bytes())?;
    identity.extend(settings);
    write_if_changed(&directory.join(layout::GIT_CONFIG), git_config(&identity).as_bytes())
}

fn is_among(patterns: &str, key: &str) -> bool {
    patterns.split(' ').any(|pattern| glob(pattern, key))
}

/// The user's own settings as they hold in the project, and the identity there, which the repository may choose.
fn effective(paths: &Paths, name: &BoxName, definition: &Definition) -> (Vec<Setting>, Vec<Setting>) {
    let in_project = definition.project.as_ref().and_then(|project| {
        let listed = Git::of_box(paths, name, &project.path).ok()?.config(&["--list", "-z", "--show-scope"]).ok()?;
        let listed = String::from_utf8_lossy(&listed);
        let scoped = |[scope, entry]: &[&str; 2]| {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            (!["local", "worktree"].contains(scope), (key.to_owned(), value.to_owned()))
        };
        Some(listed.split('\0').collect::<Vec<_>>().as_chunks().0.iter().map(scoped).collect())
    });
    let all: Vec<(bool, Setting)> =
        in_project.unwrap_or_else(|| git::own_settings(".").into_iter().map(|setting| (true, setting)).collect());
    let identity = all.iter().map(|(_, setting)| setting).filter(|it| is_among(IDENTITY, &it.0)).cloned().collect();
    (all.into_iter().filter_map(|(is_own, setting)| is_own.then_some(setting)).collect(), identity)
}

/// An alias or a rewritten URL can hold anything.
fn is_private((key, value): &Setting, home: &Path) -> bool {
    let rewritten_to = key.strip_prefix("url.").and_then(|rest| Some(rest.rsplit_once('.')?.0));
    let text = format!("{} {value}", rewritten_to.unwrap_or_default());
    // Over HTTP the user name is often the token. SSH needs the name.
    let has_login = text.split_whitespace().filter_map(|word| word.split_once("://")).any(|(scheme, rest)| {
        let login = rest.split('/').next().and_then(|authority| Some(authority.rsplit_once('@')?.0));
        login.is_some_and(|login| !scheme.ends_with("ssh") || login.contains(':')) || rest.contains('?')
    });
    let is_local = rewritten_to.is_some_and(|url| url.starts_with(['/', '~', '.']) || url.starts_with("file:"));
    let has_secret = SECRET_WORDS.split(' ').any(|word| text.to_lowercase().contains(word))
        || text.split_once("curl ").is_some_and(|(_, options)| options.contains("-u"));
    has_login || is_local || has_secret || text.contains(&*home.join("").to_string_lossy())
}

/// The git settings that sign with `key` through the agent. Writes the file by which git verifies.
fn commit_signing(
    paths: &Paths,
    name: &BoxName,
    key: &KeyName,
    identity: &[(String, String)],
) -> Result<Vec<(String, String)>> {
    let in_definition = |error: Error| error.within("sign_commits");
    let public = keys::describe(paths, key).map_err(in_definition)?.line()?;
    let email = identity.iter().rfind(|(setting, _)| setting == "user.email").map(|(_, email)| email.as_str());
    let is_plain =
        |email: &&str| email.contains('@') && email.chars().all(|c| c.is_alphanumeric() || "@.+-_".contains(c));
    let signers = format!("{} namespaces=\"git\" {public}\n", email.filter(is_plain).unwrap_or(key.as_str()));
    write_if_changed(&paths.shared(name).join(layout::ALLOWED_SIGNERS), signers.as_bytes())?;
    Ok(vec![
        ("gpg.format".into(), "ssh".into()),
        ("gpg.ssh.allowedSignersFile".into(), layout::shared(layout::ALLOWED_SIGNERS)),
        ("user.signingKey".into(), format!("key::{public}")),
        ("commit.gpgSign".into(), "true".into()),
        ("tag.forceSignAnnotated".into(), "true".into()),
    ])
}

/// Sends git and git-lfs through the git gate.
fn git_gate() -> [(String, String); 2] {
    [("core.sshCommand".into(), format!("{}/git-ssh", layout::TOOLS)), ("ssh.variant".into(), "ssh".into())]
}

fn git_config(entries: &[(String, String)]) -> String {
    let entry = |(key, value): &(String, String)| {
        let (section, key) = key.rsplit_once('.')?;
        let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let value = escaped(value);
        Some(match section.split_once('.') {
            Some((section, subsection)) => format!("[{section} \"{}\"]\n\t{key} = \"{value}\"\n", escaped(subsection)),
            None => format!("[{section}]\n\t{key} = \"{value}\"\n"),
        })
    };
    entries.iter().filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_value() {
        let config = git_config(&[("user.name".into(), "a \"b\" \\\n[core]".into())]);
        assert_eq!(config, "[user]\n\tname = \"a \\\"b\\\" \\\\\\n[core]\"\n");
    }
}
