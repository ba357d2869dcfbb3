//! The desktop's mirror of the copy and the home of a box on another machine.
//!
//! The review works on the mirror as on any private copy, and trusts it as little. Before it reads, the mirror is
//! brought up to date, and what it writes is sent on. All of that happens under the box's review lock.

mod pull;
mod scan;
pub mod serve;
mod transfer;
mod wish;

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::fs::OFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::scan::{Entries, Scanner, State};
use self::transfer::{Change, MAX_MESSAGE_BYTES, Opened, Request, Staged, Written, send_content};
use self::wish::Judge;
pub use self::wish::Wish;
use super::{path_of, records, shown, tree};
use crate::backend::remote::address::Address;
use crate::backend::remote::connection::Connection;
use crate::backend::remote::errand::{self, Errand};
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::progress::{Progress, Silent};

const BUFFER_BYTES: usize = 256 << 10;
const MAX_LOGGED: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    Copy,
    Home,
}

impl Part {
    fn root(self, paths: &Paths, name: &BoxName) -> PathBuf {
        if self == Self::Copy { paths.private_copy(name) } else { paths.home(name) }
    }

    fn record(self, paths: &Paths, name: &BoxName, what: &str) -> PathBuf {
        paths.records(name).join(format!("{}-{what}", if self == Self::Copy { "copy" } else { "home" }))
    }
}

struct Mirror<'a> {
    paths: &'a Paths,
    name: &'a BoxName,
    part: Part,
    scanner: Scanner,
    /// This file exists while the mirror may have changes that the box lacks. It holds the state before them.
    unsent: PathBuf,
}

/// Brings the mirror up to date, if the box has one.
pub fn refresh(paths: &Paths, name: &BoxName, part: Part, wish: &Wish) -> Result<()> {
    let Some(address) = Address::in_use(paths, name)?.filter(|it| !is_known(it, part, wish)) else { return Ok(()) };
    let mut mirror = Mirror::open(paths, name, part)?;
    let mut session = Session::begin(paths, name, &Silent)?;
    mirror.pull(&mut session, &address, wish).and_then(|()| session.end())
}

/// Runs `write` on a mirror that is up to date, and sends on what it has changed. A stopped box gets that at its start.
pub fn writing<T>(
    paths: &Paths,
    name: &BoxName,
    part: Part,
    wish: &Wish,
    write: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(address) = Address::in_use(paths, name)? else { return write() };
    let mut mirror = Mirror::open(paths, name, part)?;
    let mut session = (!is_known(&address, part, wish)).then(|| Session::begin(paths, name, &Silent)).transpose()?;
    session.iter_mut().try_for_each(|session| mirror.pull(session, &address, wish))?;
    if !mirror.unsent.exists() {
        records::save(&mirror.unsent, &mirror.scanner.all()?)?;
    }
    let written = write();
    if let Some(mut session) = session {
        let sent = mirror.push(&mut session, &Silent).and_then(|_| session.end());
        sent.map_err(|error| error.hint(format!("the next command that reaches {name} sends it the changes")))?;
    }
    written
}

/// Gives the other machine all that it lacks. That is everything, the first time or if it has lost the box.
pub fn send_all(paths: &Paths, name: &BoxName, progress: &dyn Progress) -> Result<()> {
    let mut session = Session::begin(paths, name, progress)?;
    for part in [Part::Home].into_iter().chain(super::exists(paths, name).then_some(Part::Copy)) {
        Mirror::open(paths, name, part)?.push(&mut session, progress)?;
    }
    session.end()
}

/// Fails unless all of the home has come here.
pub fn fetch_home(paths: &Paths, name: &BoxName) -> Result<()> {
    refresh(paths, name, Part::Home, &Wish::everything())?;
    match Mirror::open(paths, name, Part::Home)?.stand_ins()?.first() {
        Some(path) => Err(Error::new(format!("~/{} of {name} is too deep, or cannot be read", shown(path_of(path))))
            .hint("move or remove that in the box, or give up the home with --home")),
        None => Ok(()),
    }
}

/// Gives a stand-in a new time of change, if what it stands for has been written since the box first started.
pub fn mark_written(paths: &Paths, name: &BoxName, part: Part) -> Result<()> {
    let mut mirror = Mirror::open(paths, name, part)?;
    let stand_ins = mirror.stand_ins()?;
    if stand_ins.is_empty() {
        return Ok(());
    }
    let mut session = Session::begin(paths, name, &Silent)?;
    mirror.push(&mut session, &Silent)?;
    session.request(&Request::Written(stand_ins.clone()))?;
    let written: Vec<bool> = session.answer()?;
    for (_, path) in stand_ins.iter().enumerate().filter(|(at, _)| written.get(*at) != Some(&false)) {
        let path = path_of(path);
        let anew = Staged::beside(&mirror.scanner.tree, path).and_then(|staged| {
            staged
                .make(&State::LeftBehind, &mut std::io::empty(), None)
                .and_then(|()| staged.rename_to(tree::split(path).1))
        });
        anew.context(format_args!("cannot mirror {}", shown(path)))?;
    }
    session.end()
}

fn is_known(address: &Address, part: Part, wish: &Wish) -> bool {
    part == Part::Copy && address.is_mirrored && wish.named.is_empty()
}

impl<'a> Mirror<'a> {
    fn open(paths: &'a Paths, name: &'a BoxName, part: Part) -> Result<Self> {
        (part == Part::Home).then(|| file::create_private_dir(&paths.home(name))).transpose()?;
        let scanner = Scanner::open(&part.root(paths, name), part.record(paths, name, "hashes"))?;
        Ok(Self { paths, name, part, scanner, unsent: part.record(paths, name, "unsent") })
    }

    fn stand_ins(&mut self) -> Result<Vec<Vec<u8>>> {
        Ok(self
            .scanner
            .all()?
            .into_iter()
            .filter(|(_, state)| *state == State::LeftBehind)
            .map(|(path, _)| path)
            .collect())
    }

    fn pull(&mut self, session: &mut Session, address: &Address, wish: &Wish) -> Result<()> {
        let Opened { is_running, .. } = self.push(session, &Silent)?;
        pull::run(session, &mut self.scanner, &Judge::new(self.paths, self.name, self.part, wish))?;
        self.scanner.save();
        match self.part == Part::Copy && !is_running && !address.is_mirrored {
            true => Address::change(self.paths, self.name, |it| it.is_mirrored = true),
            false => Ok(()),
        }
    }

    fn push(&mut self, session: &mut Session, progress: &dyn Progress) -> Result<Opened> {
        session.request(&Request::Open(self.part))?;
        let opened: Opened = session.answer()?;
        // Only a running box empties its copy on purpose. Otherwise a pull would take the last of its work.
        let is_blank = self.part == Part::Copy && opened.is_empty && !opened.is_running;
        if !opened.exists || (is_blank && !self.scanner.tree.names_in("".as_ref()).is_empty()) {
            let (address, what) =
                (&session.connection.address, if self.part == Part::Copy { "project" } else { "home" });
            if address.has_started {
                let lost = format!(
                    "{} has lost the {what} of {}, and gets what the desktop has of it",
                    address.place, self.name
                );
                Log::of(self.paths, self.name).change("files", "lost", &lost);
                progress.warn(&lost);
            }
            records::save(&self.unsent, &Entries::new())?;
        }
        let Some(before) = records::load::<Entries>(&self.unsent)? else { return Ok(opened) };
        let after = self.scanner.all()?;
        let is_real = |(_, state): &(&Vec<u8>, &State)| !matches!(state, State::LeftBehind | State::Special);
        let gone = before.iter().rev().filter(is_real).filter(|(path, _)| !after.contains_key(*path));
        let new = after.iter().filter(is_real).filter(|(path, state)| before.get(*path) != Some(state));
        session.request(&Request::Write)?;
        for (path, _) in gone.chain(new) {
            let change =
                Change { path: path.clone(), before: before.get(path).cloned(), after: after.get(path).cloned() };
            let mut send = || {
                errand::send(&mut session.output, &Some(&change))?;
                match change.after {
                    Some(State::File { .. }) => send_content(
                        File::from(self.scanner.tree.beneath(path_of(path), OFlags::RDONLY)?),
                        &mut session.output,
                    ),
                    _ => Ok(()),
                }
            };
            send().context(format_args!("cannot send {}", shown(path_of(path))))?;
        }
        session.request(&None::<Change>)?;
        let set_aside =
            session.answer::<Written>()?.map_err(|it| errand::quoted(&it, &session.connection.address.place))?;
        for path in set_aside.iter().take(MAX_LOGGED) {
            let told = format!("the box's own edit of the same moment is kept as {}", shown(path_of(path)));
            Log::of(self.paths, self.name).change("files", "set aside", &told);
        }
        self.scanner.save();
        file::remove_if_present(&self.unsent).map(|()| opened)
    }
}

struct Session {
    connection: Connection,
    input: BufReader<UnixStream>,
    output: BufWriter<UnixStream>,
}

impl Session {
    fn begin(paths: &Paths, name: &BoxName, progress: &dyn Progress) -> Result<Self> {
        let connection = Connection::open(paths, name, progress)?;
        connection.ask::<()>(&Errand::Files, progress)?;
        let [input, output] = [(); 2].map(|()| connection.stream.try_clone().context("cannot set up the link"));
        let (input, output) =
            (BufReader::with_capacity(BUFFER_BYTES, input?), BufWriter::with_capacity(BUFFER_BYTES, output?));
        Ok(Self { connection, input, output })
    }

    fn request(&mut self, message: &impl Serialize) -> Result<()> {
        errand::send(&mut self.output, message)
            .and_then(|()| self.output.flush())
            .map_err(|why| self.connection.broken(why))
    }

    fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        errand::receive(&mut self.input, MAX_MESSAGE_BYTES).map_err(|why| self.connection.broken(why))
    }

    fn end(mut self) -> Result<()> {
        self.request(&Request::Done)?;
        self.answer().map(|()| self.connection.keep())
    }
}
