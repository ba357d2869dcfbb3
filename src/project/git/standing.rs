//! How the histories of a box and the host stand to each other.
//!
//! Reads hostile input: the box's refs, and through a confined git its objects.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::box_refs::{self, HEADS, Position};
use super::overlay::{ChangedFile, Overlay};
use super::{Repository, is_id};
use crate::error::Result;
use crate::host::paths::Paths;
use crate::project::tree::Tree;
use crate::project::{bytes_of, records};

const REMOTES: &str = "refs/remotes/";
const MAX_REFLOG_ENTRIES: &str = "--max-count=200";
/// On either side, in the search for work that has reached the host in other commits.
const MAX_SEARCHED_COMMITS: &str = "--max-count=2000";

/// A ref of the host's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tip {
    /// In full, or `HEAD`.
    pub name: String,
    pub id: String,
    upstream: String,
}

/// What the rest of a [`Standing`] follows from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heads {
    pub in_box: Position,
    pub on_host: Position,
    /// The host's branch of the same name as the box's, or else the one that the box's was started from.
    pub counterpart: Option<Tip>,
    /// What the host has fetched for that branch.
    fetched: Vec<String>,
    /// Of its reflog, which grows even if the branch moves and comes back.
    reflog_bytes: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub heads: Heads,
    /// The newest commit of the box's history that the host also has.
    pub anchor: Option<String>,
    /// The same, without what the host has only fetched, or has on another branch.
    pub fork: Option<String>,
    /// The box's commits that [`Heads::target`] lacks, and the reverse.
    pub ahead: usize,
    pub behind: usize,
    /// The paths that the host's commits have changed since the fork.
    pub host_changed: HashSet<Vec<u8>>,
    /// Those that the box's commits have changed as well.
    #[serde(with = "records::raw_paths")]
    pub contested: Vec<PathBuf>,
    /// The paths whose work in the box's commits has reached the host in others, as by a squash.
    pub landed: BTreeMap<Vec<u8>, Landed>,
    /// The box's newest commit that has so landed with all before it, or else the fork.
    pub rebase_from: Option<String>,
}

/// Names only commits of the host's, since the box's objects need not be what their ids say.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Landed {
    /// This commit has the box's very version.
    Whole(String),
    /// These have the box's patches, on a file that had other changes too.
    Patches(Vec<String>),
}

impl Heads {
    fn read(project: &Repository, copy: &Tree) -> Result<Option<Self>> {
        let Some(in_box) = box_refs::position(copy) else { return Ok(None) };
        let format = "--format=%(HEAD)%00%(refname)%00%(objectname)%00%(upstream)";
        let listed = project.text(&["for-each-ref", format, "refs/heads", "refs/remotes"])?;
        let (mut tips, mut on_host) = (Vec::new(), None);
        for line in listed.lines() {
            let [current, name, id, upstream] = line.split('\0').collect::<Vec<_>>()[..] else { continue };
            if current == "*" {
                on_host = Some(Position { branch: name.strip_prefix(HEADS).map(str::to_owned), head: Some(id.into()) });
            }
            tips.push(Tip { name: name.into(), id: id.into(), upstream: upstream.into() });
        }
        let on_host = on_host.unwrap_or_else(|| project.position());
        let named = |name: &str| tips.iter().find(|tip| tip.name == name);
        let corresponding = |spelled: String| {
            let short = [HEADS, REMOTES, "refs/"].iter().find_map(|it| spelled.strip_prefix(it)).unwrap_or(&spelled);
            let (remote, local) = (format!("{REMOTES}{short}"), |name: &str| named(&format!("{HEADS}{name}")));
            let tracking = || tips.iter().filter(|tip| tip.upstream == remote).min_by_key(|it| it.name.len());
            let by_remote =
                || local(short.split_once('/').filter(|(it, _)| *it == "host" || named(&remote).is_some())?.1);
            local(short).or_else(by_remote).or_else(tracking).or_else(|| named(&remote)).cloned()
        };
        let counterpart = match (&in_box.branch, &on_host) {
            (Some(branch), _) => box_refs::forebears(copy, branch).find_map(corresponding),
            (None, Position { branch: None, head: Some(id) }) => {
                Some(Tip { name: "HEAD".into(), id: id.clone(), upstream: String::new() })
            }
            (None, _) => None,
        };
        let current = on_host.branch.as_ref().and_then(|branch| named(&format!("{HEADS}{branch}")));
        let upstream = counterpart.as_ref().or(current).and_then(|tip| named(&tip.upstream));
        let reflog = counterpart.as_ref().map(|tip| project.location.common.join("logs").join(&tip.name));
        let reflog_bytes = reflog.and_then(|path| Some(path.symlink_metadata().ok()?.len()));
        let fetched = upstream.iter().map(|tip| tip.id.clone()).collect();
        Ok(Some(Self { reflog_bytes, fetched, in_box, on_host, counterpart }))
    }

    /// The commit that the box is compared with.
    pub fn target(&self) -> Option<&String> {
        self.counterpart.as_ref().map(|tip| &tip.id).or(self.on_host.head.as_ref())
    }

    /// The counterpart as the box's git calls it.
    pub fn target_name(&self) -> String {
        let name = self.counterpart.as_ref().map_or("HEAD", |tip| &tip.name);
        name.strip_prefix(REMOTES).map_or_else(|| format!("host/{}", name.trim_start_matches(HEADS)), str::to_owned)
    }

    /// Whether the counterpart is a branch of the host's own, and not one that it has only fetched.
    pub fn has_own_counterpart(&self) -> bool {
        self.counterpart.as_ref().is_some_and(|tip| !tip.name.starts_with(REMOTES))
    }

    pub fn host_is_on_counterpart(&self) -> bool {
        let current = self.on_host.branch.as_ref().map_or("HEAD".to_owned(), |branch| format!("{HEADS}{branch}"));
        self.counterpart.as_ref().is_some_and(|tip| tip.name == current) || self.in_box.branch == self.on_host.branch
    }
}

fn first_id(line: &str) -> &str {
    line.split(' ').next().unwrap_or_default()
}

impl Standing {
    /// `None` if the copy has no repository that we can read. The answer is kept in `directory`, beside the copy.
    pub fn find(paths: &Paths, project: &Repository, directory: &Path, copy: &Path) -> Result<Option<Self>> {
        let Some(heads) = Heads::read(project, &Tree::open(copy)?)? else { return Ok(None) };
        let kept = directory.join("standing");
        if let Some(known) = records::load::<Self>(&kept).ok().flatten().filter(|known| known.heads == heads) {
            return Ok(Some(known));
        }
        let head = heads.in_box.head.clone();
        let is_level = head.as_ref() == heads.target();
        let mut standing = Self {
            anchor: head.clone().filter(|_| is_level),
            fork: head.clone().filter(|_| is_level),
            rebase_from: head.clone().filter(|_| is_level),
            heads,
            ahead: 0,
            behind: 0,
            host_changed: HashSet::new(),
            contested: Vec::new(),
            landed: BTreeMap::new(),
        };
        if let (Some(head), Some(target), false) = (head, standing.heads.target().cloned(), is_level) {
            standing.compare(project, &Overlay::new(paths, project, Some(copy))?, &head, &target)?;
            // It only saves time, and the disk may be full.
            let _ = records::save(&kept, &standing);
        }
        Ok(Some(standing))
    }

    /// Whether the host's working files are the ones that the box's changes are meant for.
    pub fn is_on_same_line(&self) -> bool {
        let Heads { in_box, on_host, counterpart, .. } = &self.heads;
        let starts_at_hosts = if counterpart.is_some() { self.heads.target() } else { self.fork.as_ref() };
        self.heads.host_is_on_counterpart() || [in_box.head.as_ref(), starts_at_hosts].contains(&on_host.head.as_ref())
    }

    fn compare(&mut self, project: &Repository, overlay: &Overlay, head: &str, target: &str) -> Result<()> {
        let ask = |arguments: &[&str]| -> Result<String> {
            // A commit graph is taken on trust, and the box's could give the host's commits other parents.
            let job = overlay.repository.git.job(["-c", "core.commitGraph=false"].iter().chain(arguments));
            Ok(String::from_utf8_lossy(job.query()?.unwrap_or_default().trim_ascii()).into_owned())
        };
        // As for `git pull --rebase`, a commit that the host has taken back does not thereby become the box's work.
        let name = self.heads.counterpart.as_ref().map(|tip| &*tip.name).filter(|name| name.starts_with(HEADS));
        let earlier =
            name.and_then(|name| project.text(&["rev-list", "--walk-reflogs", MAX_REFLOG_ENTRIES, name, "--"]).ok());
        let own: Vec<&str> = [target].into_iter().chain(earlier.iter().flat_map(|ids| ids.lines())).collect();
        let shared =
            |more: &[&str]| ask(&[&["merge-base", head], &own[..], more].concat()).map(|id| is_id(&id).then_some(id));
        let more = self.heads.fetched.iter().chain(&self.heads.on_host.head).map(String::as_str);
        let more: Vec<&str> = more.filter(|id| !own.contains(id)).collect();
        self.fork = shared(&[])?;
        self.anchor = if more.is_empty() { self.fork.clone() } else { shared(&more)? };
        let counts = ask(&["rev-list", "--left-right", "--count", &format!("{target}...{head}")])?;
        let mut counts = counts.split_whitespace().map(|count| count.parse().unwrap_or_default());
        (self.behind, self.ahead) = (counts.next().unwrap_or_default(), counts.next().unwrap_or_default());
        self.rebase_from.clone_from(&self.fork);
        let Some(fork) = self.fork.clone().filter(|fork| fork != target) else { return Ok(()) };

        let pairs = [target, head].map(|tip| format!("{tip} {fork}"));
        let mut sides = overlay.changes(&pairs)?.into_iter().map(|files| files.into_iter().filter(|it| it.can_cross()));
        self.host_changed.extend(sides.next().into_iter().flatten().map(|file| bytes_of(&file.path).to_vec()));
        let by_box = sides.next().into_iter().flatten().map(|file| file.path);
        self.contested = by_box.filter(|path| self.host_changed.contains(bytes_of(path))).collect();
        if fork == head {
            return Ok(());
        }
        let since_fork = |tips: &[&str], options: &[&str]| -> Result<Vec<String>> {
            let fixed = ["rev-list", "--topo-order", "--parents", MAX_SEARCHED_COMMITS, &format!("^{fork}")];
            let listed = ask(&[&fixed[..], options, tips].concat())?;
            Ok(listed.lines().rev().map(|line| line.split(' ').take(2).collect::<Vec<_>>().join(" ")).collect())
        };
        let (mine, theirs) = (since_fork(&[head], &["--first-parent"])?, since_fork(&[target], &[])?);
        let same_patches =
            ask(&["rev-list", "--cherry-mark", "--no-merges", MAX_SEARCHED_COMMITS, &format!("{target}...{head}")])?;
        let changed_by_host = overlay.changes(&theirs)?;
        let theirs = theirs.iter().zip(&changed_by_host);
        let theirs = theirs.flat_map(|(line, files)| files.iter().map(move |it| (first_id(line), it)));
        let theirs: Vec<(&str, &ChangedFile)> = theirs.collect();
        self.find_landed(mine.iter().zip(overlay.changes(&mine)?), &theirs, &same_patches);
        Ok(())
    }

    /// `mine` has the box's commits, oldest first, each as its id and its parent's.
    fn find_landed<'a>(
        &mut self,
        mine: impl Iterator<Item = (&'a String, Vec<ChangedFile>)>,
        theirs: &[(&str, &ChangedFile)],
        same_patches: &str,
    ) {
        let versions: HashMap<_, &str> = theirs.iter().map(|(id, file)| ((&*file.path, &file.sides[1]), *id)).collect();
        let same_patches: HashSet<&str> = same_patches.lines().filter_map(|line| line.strip_prefix('=')).collect();
        // For each path that is the box's own work so far, the version that the host last had of it.
        let mut outstanding: BTreeMap<PathBuf, (String, String)> = BTreeMap::new();
        for (line, files) in mine {
            let (id, mut has_landed) = (first_id(line), false);
            for file in files {
                let patches = || {
                    let same = theirs.iter().filter(|(id, other)| same_patches.contains(id) && other.path == file.path);
                    Landed::Patches(same.map(|(id, _)| (*id).to_owned()).collect())
                };
                let is_same_patch = same_patches.contains(id) && !outstanding.contains_key(&file.path);
                let whole = versions.get(&(&*file.path, &file.sides[1])).map(|id| Landed::Whole((*id).to_owned()));
                if let Some(landed) = whole.or_else(|| is_same_patch.then(patches)) {
                    has_landed = true;
                    outstanding.remove(&file.path);
                    self.landed.extend(file.can_cross().then(|| (bytes_of(&file.path).to_vec(), landed)));
                } else if *outstanding.entry(file.path.clone()).or_insert(file.sides[0].clone()) == file.sides[1] {
                    outstanding.remove(&file.path);
                }
            }
            if has_landed && outstanding.is_empty() {
                self.rebase_from = Some(id.to_owned());
            }
        }
    }
}
