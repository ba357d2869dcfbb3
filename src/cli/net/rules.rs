//! `litterbox net NAME allow`, `deny` and `use`

use std::path::Path;

use super::put_in_force;
use crate::cli::output;
use crate::definition::edit::{self, Change};
use crate::definition::network::{List, ListName, Mode, list_path};
use crate::definition::{self, MAX_DEFINITION_BYTES, VERSION};
use crate::error::{Error, Result};
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::host::yaml;
use crate::net::{HostRule, PUBLIC_ONLY};
use crate::sandbox::Sandbox;

#[derive(clap::Args)]
pub struct Args {
    /// Such as example.com, '*.example.com', db.internal:5432 or 10.1.0.0/16
    #[arg(value_name = "HOST[:PORT]", required = true)]
    hosts: Vec<HostRule>,
    /// Take these entries out again
    #[arg(long)]
    remove: bool,
    /// Change this named list, for every box that uses it
    #[arg(long, value_name = "L")]
    list: Option<ListName>,
}

/// The entries of `keys` that mean `rule`, as the file spells them. `loosely` takes those from a prompt too.
fn spellings(text: &str, path: &Path, keys: &[&str], rule: &HostRule, loosely: bool) -> Result<Vec<String>> {
    let tree: serde_yaml::Value = yaml::parse(text, path, VERSION)?;
    let entries = keys.iter().fold(&tree, |node, key| &node[*key]).as_sequence().into_iter().flatten();
    let means = |entry: &str| entry.parse::<HostRule>().is_ok_and(|entry| entry == *rule);
    let is_same = |entry: &&str| means(entry) || (loosely && entry.strip_suffix(PUBLIC_ONLY).is_some_and(means));
    Ok(entries.filter_map(|entry| entry.as_str()).filter(is_same).map(str::to_owned).collect())
}

/// The entries to add or remove.
fn entries(text: &str, path: &Path, keys: &[&str], args: &Args) -> Result<Vec<String>> {
    let mut entries = Vec::new();
    for rule in &args.hosts {
        match (args.remove, spellings(text, path, keys, rule, args.remove)?) {
            (true, found) if found.is_empty() => {
                return Err(Error::new(format!("`{}` in {} has no entry {rule}", keys.join("."), path.display()))
                    .hint("give it as it is written there, or name its list with `--list`"));
            }
            (true, found) => entries.extend(found),
            (false, found) => entries.extend(found.is_empty().then(|| rule.to_string())),
        }
    }
    Ok(entries)
}

fn steps<'a>(keys: &'a [&'a str], entries: &'a [String], remove: bool) -> Vec<edit::Step<'a>> {
    entries.iter().map(|entry| (keys, if remove { Change::Remove(entry) } else { Change::Add(entry) })).collect()
}

/// `key` is `allow` or `deny`.
pub fn change(sandbox: &Sandbox, key: &str, args: Args) -> Result<()> {
    let Sandbox { paths, name } = sandbox;
    if let Some(list) = &args.list {
        change_list(paths, list, key, &args)?;
        if !sandbox.definition()?.network.lists.contains(list) {
            output::message(format_args!("{name} does not use it yet: `litterbox net {name} use {list}`."));
        } else if key == "allow" && !args.remove {
            warn_of_dead_entries(sandbox, &args.hosts)?;
        }
        return Ok(());
    }
    let keys = ["network", key];
    let entries = entries(&definition::read(paths, name)?, &paths.definition(name), &keys, &args)?;
    edit::apply(paths, name, &steps(&keys, &entries, args.remove))?;
    put_in_force(sandbox)?;
    report(name, key, &args);
    if key == "allow" && !args.remove {
        warn_of_dead_entries(sandbox, &args.hosts)?;
    }
    Ok(())
}

fn report(owner: impl std::fmt::Display, key: &str, args: &Args) {
    let hosts: Vec<String> = args.hosts.iter().map(HostRule::to_string).collect();
    let verb = if args.remove { "no longer holds" } else { "holds" };
    output::message(format_args!("`{key}` of {owner} {verb} {}.", hosts.join(", ")));
}

pub fn warn_of_dead_entries(sandbox: &Sandbox, allowed: &[HostRule]) -> Result<()> {
    let (name, network) = (&sandbox.name, sandbox.definition()?.network);
    let deny = network.with_lists(&sandbox.paths)?.1;
    for rule in allowed.iter().filter(|rule| rule.is_loopback()) {
        let port = rule.port().map_or_else(|| "PORT".to_owned(), |port| port.to_string());
        output::warning(format_args!(
            "programs in {name} have a loopback of their own, so {rule} does not lead them to this machine; \
             for that, put `host_ports: [{port}]` under `network:` with `litterbox edit {name}`"
        ));
    }
    if network.mode == Mode::None {
        output::warning(format_args!("{name} reaches nothing while its mode is `none`"));
    } else if deny.iter().any(|rule| rule.to_string() == "*") {
        output::warning(format_args!(
            "deny wins, so `*` there leaves the allow-list dead; `litterbox net {name} deny '*' --remove` revives it"
        ));
    } else if let Some(rule) = allowed.iter().find(|rule| deny.contains(rule)) {
        output::warning(format_args!("{rule} is denied as well, and deny wins"));
    }
    Ok(())
}

fn change_list(paths: &Paths, list: &ListName, key: &str, args: &Args) -> Result<()> {
    let _lock = Lock::exclusive(&paths.runtime.join("list-locks").join(list.as_str()))?;
    let mut users = Vec::new();
    for sandbox in definition::names(paths)?.iter().map(|name| Sandbox::new(paths, name)) {
        match sandbox.definition().map(|definition| definition.network) {
            Ok(mut network) if network.lists.contains(list) => {
                if key == "deny" && !args.remove {
                    network.deny.clone_from(&args.hosts);
                    let in_box = |error: Error| error.within(&sandbox.name);
                    network.with_lists(paths).map_err(in_box)?;
                }
                users.push(sandbox);
            }
            Ok(_) => (),
            Err(error) => output::warning(format_args!("{} is not told of the change: {error}", sandbox.name)),
        }
    }
    let (path, keys) = (list_path(paths, list), [key]);
    let old = file::read_text(&path, MAX_DEFINITION_BYTES)?.unwrap_or_else(|| format!("version: {VERSION}\n"));
    let new = edit::in_text(&old, &path, &steps(&keys, &entries(&old, &path, &keys, args)?, args.remove))?;
    yaml::parse::<List>(&new, &path, VERSION)?;
    let new = edit::with_line_ends_of(&path, new)?;
    crate::definition::settings_files::replace(paths, &path, &new)?;
    report(format_args!("the list {list}"), key, args);
    let mut failures: Vec<Error> = users.iter().filter_map(|sandbox| put_in_force(sandbox).err()).collect();
    let last = failures.pop();
    failures.iter().for_each(output::error);
    last.map_or(Ok(()), Err)
}

pub fn follow(sandbox: &Sandbox, list: &ListName, remove: bool) -> Result<()> {
    let (Sandbox { paths, name }, network) = (sandbox, sandbox.definition()?.network);
    if remove && !network.lists.contains(list) {
        return Err(
            Error::new(format!("{name} does not use the list {list}")).hint(format!("see `litterbox show {name}`"))
        );
    }
    edit::apply(paths, name, &steps(&["network", "lists"], &[list.to_string()], remove))?;
    put_in_force(sandbox)?;
    output::message(format_args!("{name} {} the list {list}.", if remove { "no longer uses" } else { "uses" }));
    Ok(())
}
