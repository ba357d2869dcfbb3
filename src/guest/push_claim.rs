//! Works out which refs a `git push` will write, before any server is reached, so that one prompt can name them.
//!
//! git chooses them only once it has the server's list. So the same command is rehearsed against a stand-in that
//! lists what this repository last knew. The host compares the claim with the real push.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use crate::protocol::{MAX_CLAIMED, PushClaim, RefChange, layout};

/// Names the file with the stand-in's list of refs.
pub const REHEARSAL: &str = "LITTERBOX_REHEARSAL";
/// In the box's home. One line for each tag that a push has announced, with its repository.
const PUSHED_TAGS: &str = ".cache/litterbox-pushed-tags";
const REHEARSAL_OPTIONS: [&str; 6] =
    ["--dry-run", "--porcelain", "--verbose", "--no-verify", "--signed=no", "--recurse-submodules=no"];

/// The git that started us.
struct Caller {
    pid: i32,
    /// The options that count, from before the word `push`.
    settings: Vec<String>,
    arguments: Vec<String>,
    environment: Vec<u8>,
}

impl Caller {
    fn find() -> Option<Self> {
        let pid = rustix::process::getppid()?.as_raw_pid();
        let line = String::from_utf8(fs::read(format!("/proc/{pid}/cmdline")).ok()?).ok()?;
        let (mut words, mut settings) = (line.split_terminator('\0').map(str::to_owned).skip(1), Vec::new());
        loop {
            match words.next()?.as_str() {
                "push" => break,
                option @ ("-c" | "--git-dir" | "--work-tree") => settings.extend([option.to_owned(), words.next()?]),
                option if option.starts_with("--git-dir=") => settings.push(option.to_owned()),
                // git has moved there already.
                "-C" => drop(words.next()),
                other if other.starts_with('-') => {}
                _ => return None,
            }
        }
        let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
        Some(Self { pid, settings, arguments: words.collect(), environment })
    }

    fn git(&self) -> Command {
        let variables = self.environment.split(|byte| *byte == 0).filter_map(|entry| {
            let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
            Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
        });
        let mut git = Command::new(format!("/proc/{}/exe", self.pid));
        std::os::unix::process::CommandExt::arg0(&mut git, "git");
        git.envs(variables).current_dir(format!("/proc/{}/cwd", self.pid)).args(&self.settings);
        git
    }

    fn lines(&self, arguments: &[&str]) -> Vec<String> {
        super::git::output_of(self.git().args(arguments)).lines().map(str::to_owned).collect()
    }

    /// The server's branches as they were last fetched, each as an id and a name.
    fn known_branches(&self, repository: &str) -> Vec<String> {
        let remotes = self.lines(&["remote", "--verbose"]);
        let is_ours = |line: &&String| line.strip_suffix(" (push)").is_some_and(|url| url.ends_with(repository));
        let Some((remote, _)) = remotes.iter().find(is_ours).and_then(|line| line.split_once('\t')) else {
            return Vec::new();
        };
        let tracking = format!("refs/remotes/{remote}/");
        let listed = self.lines(&["for-each-ref", "--format=%(objectname) %(refname)", &tracking]);
        listed.iter().filter(|it| !it.ends_with("/HEAD")).map(|it| it.replacen(&tracking, "refs/heads/", 1)).collect()
    }

    /// Which tags the server has is not known. A clone's are packed, so these are the loose ones that were neither
    /// fetched last nor pushed before.
    fn new_tags(&self, pushed: &[String]) -> impl Fn(&str) -> bool {
        let places = self.lines(&["rev-parse", "--git-common-dir", "--git-path", "FETCH_HEAD"]);
        let place =
            |index: usize| Path::new(&format!("/proc/{}/cwd", self.pid)).join(places.get(index).map_or("", |it| it));
        let (common, fetched) = (place(0), fs::read_to_string(place(1)).unwrap_or_default());
        move |tag| {
            let was_fetched = fetched.contains(&format!("tag '{}' of", tag.trim_start_matches("refs/tags/")));
            common.join(tag).is_file() && !was_fetched && !pushed.iter().any(|it| it == tag)
        }
    }

    /// git deletes only what the server lists, so that is made up where it is not known.
    fn to_delete(&self, branches: &[String]) -> Vec<String> {
        let tags = self.lines(&["for-each-ref", "--format=%(refname)", "refs/tags"]);
        let deletes_all = self.arguments.iter().any(|word| word == "--delete" || word == "-d");
        let operands = self.arguments.iter().filter(|word| !word.starts_with('-'));
        let names = operands
            .skip(1)
            .filter_map(|word| word.trim_start_matches('+').strip_prefix(':').or(deletes_all.then_some(word)));
        let in_full = |name: &str| match [format!("refs/heads/{name}"), format!("refs/tags/{name}")] {
            _ if name.starts_with("refs/") => name.to_owned(),
            [branch, _] if branches.iter().any(|line| line.ends_with(&format!(" {branch}"))) => branch,
            // People delete a tag here first. A branch of the server would have been fetched.
            [_, tag] if tags.contains(&tag) || !branches.is_empty() => tag,
            [branch, _] => branch,
        };
        names.filter(|name| !name.is_empty()).map(in_full).collect()
    }

    fn options(&self) -> Vec<String> {
        let (mut words, mut options) = (self.arguments.iter(), Vec::new());
        while let Some(word) = words.next() {
            options.extend(match word.as_str() {
                "-o" | "--push-option" => words.next().cloned(),
                _ => word.strip_prefix("--push-option=").or(word.strip_prefix("-o")).map(str::to_owned),
            });
        }
        if options.is_empty() { self.lines(&["config", "--get-all", "push.pushOption"]) } else { options }
    }

    /// git's report, one line for each ref.
    fn rehearse(&self, refs: &[String], format: &str) -> Option<String> {
        let capabilities = format!("\0report-status delete-refs atomic push-options object-format={format}\n");
        let none = [format!("{} capabilities^{{}}", "0".repeat(id_length(format)))];
        let packet = |(index, line): (usize, &String)| {
            let end = if index == 0 { &capabilities } else { "\n" };
            format!("{:04x}{line}{end}", line.len() + end.len() + 4)
        };
        let list: String = if refs.is_empty() { &none } else { refs }.iter().enumerate().map(packet).collect();
        let mut file = fs::File::from(rustix::fs::memfd_create("refs", rustix::fs::MemfdFlags::CLOEXEC).ok()?);
        file.write_all((list + "0000").as_bytes()).ok()?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), std::os::fd::AsRawFd::as_raw_fd(&file));
        let end = self.arguments.iter().position(|word| word == "--").unwrap_or(self.arguments.len());
        let mut git = self.git();
        git.arg("push").args(&self.arguments[..end]).args(REHEARSAL_OPTIONS).args(&self.arguments[end..]);
        git.env(REHEARSAL, path).env("GIT_SSH_COMMAND", format!("{}/git-ssh", layout::TOOLS));
        // Any other address of the same remote would be reached in earnest.
        git.env("GIT_ALLOW_PROTOCOL", "ssh").stdin(Stdio::null());
        Some(super::git::output_of(&mut git))
    }
}

fn id_length(format: &str) -> usize {
    if format == "sha256" { 64 } else { 40 }
}

/// One line of `git push --porcelain`, and whether that ref seems to be up to date.
fn parse(line: &str) -> Option<(RefChange, String, bool)> {
    let [flag, refs, _] = line.splitn(3, '\t').collect::<Vec<_>>()[..] else { return None };
    let (from, name) = refs.rsplit_once(':')?;
    let change = match flag {
        _ if from.is_empty() || from == "(delete)" => RefChange::Delete,
        "*" if name.starts_with("refs/tags/") => RefChange::Create,
        "*" => RefChange::CreateOrUpdate,
        _ => RefChange::Update,
    };
    Some((change, name.to_owned(), flag == "="))
}

/// `None` if the caller is no `git push`, or writes too many refs. The host then asks twice.
pub fn of_caller(repository: &str) -> Option<PushClaim> {
    let caller = Caller::find()?;
    let format = caller.lines(&["rev-parse", "--show-object-format"]).pop().unwrap_or_default();
    let mut known = caller.known_branches(repository);
    for name in caller.to_delete(&known) {
        if !known.iter().any(|line| line.split_once(' ').is_some_and(|(_, known)| known == name)) {
            known.push(format!("{} {name}", "1".repeat(id_length(&format))));
        }
    }
    let mut found: Vec<_> = caller.rehearse(&known, &format)?.lines().filter_map(parse).collect();
    if found.iter().any(|(.., is_current)| !is_current) {
        found.retain(|(.., is_current)| !is_current);
    }
    let is_forced = caller.arguments.iter().any(|it| it == "-f" || it == "--force" || it.starts_with('+'));
    let is_given = |tag: &str| caller.arguments.iter().any(|word| word.ends_with(tag.trim_start_matches("refs/tags/")));
    let pushed = pushed_tags(repository);
    let is_new = caller.new_tags(&pushed);
    let mut refs = Vec::new();
    for (change, name, _) in found {
        if change != RefChange::Create || is_new(&name) || is_given(&name) {
            let may_overwrite = change == RefChange::Create && is_forced;
            refs.push((if may_overwrite { RefChange::CreateOrUpdate } else { change }, name));
        }
    }
    refs.sort();
    refs.dedup();
    Some(PushClaim { refs, options: caller.options() })
        .filter(|claim| !claim.refs.is_empty() && claim.refs.len() + claim.options.len() <= MAX_CLAIMED)
}

fn pushed_tags_file() -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(PUSHED_TAGS)
}

fn pushed_tags(repository: &str) -> Vec<String> {
    let listed = fs::read_to_string(pushed_tags_file()).unwrap_or_default();
    let mut tags = Vec::new();
    for (tag, _) in listed.lines().filter_map(|line| line.split_once(' ')).filter(|(_, to)| *to == repository) {
        match tag.strip_prefix(':') {
            Some(deleted) => tags.retain(|it| it != deleted),
            None => tags.push(tag.to_owned()),
        }
    }
    tags
}

/// Notes the tags of a push that has gone through, so that later ones do not announce them.
pub fn note_pushed(repository: &str, claim: &PushClaim) -> io::Result<()> {
    let is_trial = Caller::find().is_some_and(|it| it.arguments.iter().any(|word| word == "--dry-run" || word == "-n"));
    let line = |(change, name): &(RefChange, String)| {
        format!("{}{name} {repository}\n", if *change == RefChange::Delete { ":" } else { "" })
    };
    let lines: String = claim.refs.iter().filter(|(_, name)| name.starts_with("refs/tags/")).map(line).collect();
    if is_trial || lines.is_empty() {
        return Ok(());
    }
    let path = pushed_tags_file();
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::File::options().create(true).append(true).open(path)?.write_all(lines.as_bytes())
}

/// Plays the server in a rehearsal.
pub fn stand_in(list: &OsStr) -> io::Result<ExitCode> {
    io::stdout().write_all(&fs::read(list)?).and_then(|()| io::stdout().flush())?;
    io::copy(&mut io::stdin(), &mut io::sink()).map(|_| ExitCode::SUCCESS)
}
