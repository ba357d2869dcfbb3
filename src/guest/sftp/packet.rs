//! The fields of SFTP's packets.

use std::ffi::OsStr;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

const HAS_SIZE: u32 = 1;
const HAS_OWNER: u32 = 2;
const HAS_MODE: u32 = 4;
const HAS_TIMES: u32 = 8;

/// The fields that are still to be read.
pub struct Request<'a>(pub &'a [u8]);

pub struct Attributes {
    size: Option<u64>,
    owner: Option<(u32, u32)>,
    pub mode: Option<u32>,
    times: Option<(u32, u32)>,
}

impl<'a> Request<'a> {
    fn take<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        self.0.split_off(..N).and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| ErrorKind::InvalidData.into())
    }

    pub fn number(&mut self) -> io::Result<u32> {
        self.take().map(u32::from_be_bytes)
    }

    pub fn long(&mut self) -> io::Result<u64> {
        self.take().map(u64::from_be_bytes)
    }

    fn pair(&mut self) -> io::Result<(u32, u32)> {
        Ok((self.number()?, self.number()?))
    }

    pub fn text(&mut self) -> io::Result<&'a [u8]> {
        let length = self.number()? as usize;
        self.0.split_off(..length).ok_or_else(|| ErrorKind::InvalidData.into())
    }

    pub fn path(&mut self) -> io::Result<&'a Path> {
        self.text().map(|bytes| Path::new(OsStr::from_bytes(bytes)))
    }

    pub fn attributes(&mut self) -> io::Result<Attributes> {
        let present = self.number()?;
        Ok(Attributes {
            size: (present & HAS_SIZE != 0).then(|| self.long()).transpose()?,
            owner: (present & HAS_OWNER != 0).then(|| self.pair()).transpose()?,
            mode: (present & HAS_MODE != 0).then(|| self.number()).transpose()?.map(|mode| mode & 0o7777),
            times: (present & HAS_TIMES != 0).then(|| self.pair()).transpose()?,
        })
    }
}

impl Attributes {
    pub fn set(&self, path: &Path, resize: impl FnOnce(u64) -> io::Result<()>) -> io::Result<()> {
        self.size.map(resize).transpose()?;
        self.mode.map(|mode| fs::set_permissions(path, Permissions::from_mode(mode))).transpose()?;
        if let Some(times) = self.times {
            let [last_access, last_modification] =
                [times.0, times.1].map(|it| Timespec { tv_sec: it.into(), tv_nsec: 0 });
            rustix::fs::utimensat(CWD, path, &Timestamps { last_access, last_modification }, AtFlags::empty())?;
        }
        self.owner.map_or(Ok(()), |(user, group)| chown(path, Some(user), Some(group)))
    }
}

pub struct Reply {
    kind: u8,
    fields: Vec<u8>,
}

impl Reply {
    pub fn new(kind: u8) -> Self {
        Self { kind, fields: Vec::new() }
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.fields.extend_from_slice(bytes);
        self
    }

    pub fn number(self, number: u32) -> Self {
        self.raw(&number.to_be_bytes())
    }

    pub fn long(self, number: u64) -> Self {
        self.raw(&number.to_be_bytes())
    }

    pub fn text(self, text: impl AsRef<[u8]>) -> Self {
        self.number(text.as_ref().len() as u32).raw(text.as_ref())
    }

    pub fn attributes(self, found: &Metadata) -> Self {
        let start = self.number(HAS_SIZE | HAS_OWNER | HAS_MODE | HAS_TIMES).long(found.size());
        [found.uid(), found.gid(), found.mode(), found.atime() as u32, found.mtime() as u32]
            .into_iter()
            .fold(start, Self::number)
    }

    pub fn send(&self, id: u32, output: &mut impl Write) -> io::Result<()> {
        let length = (self.fields.len() as u32 + 5).to_be_bytes();
        [&length[..], &[self.kind], &id.to_be_bytes(), &self.fields].iter().try_for_each(|part| output.write_all(part))
    }
}

/// As `ls -l` has it, in UTC: with the time for half a year, and then with the year.
fn short_date(time: SystemTime) -> String {
    const MONTHS: &str = "JanFebMarAprMayJunJulAugSepOctNovDec";
    let full = humantime::format_rfc3339_seconds(time).to_string();
    let [month, day] = [5..7, 8..10].map(|digits| full[digits].parse::<usize>().unwrap_or(1));
    let is_recent = time.elapsed().is_ok_and(|age| age.as_secs() < 182 * 86_400);
    format!("{} {day:2} {:>5}", &MONTHS[month * 3 - 3..month * 3], if is_recent { &full[11..16] } else { &full[..4] })
}

/// A line as of `ls -l`, which clients show or parse.
pub fn long_name(name: &OsStr, found: &Metadata) -> String {
    let kind = if found.is_dir() {
        'd'
    } else if found.is_symlink() {
        'l'
    } else {
        '-'
    };
    let letter = |(index, letter): (usize, char)| if found.mode() & (0o400_u32 >> index) == 0 { '-' } else { letter };
    let mode: String = "rwxrwxrwx".chars().enumerate().map(letter).collect();
    let changed = short_date(UNIX_EPOCH + Duration::from_secs((found.mtime() as u32).into()));
    format!(
        "{kind}{mode} {:4} {:<8} {:<8} {:8} {changed} {}",
        found.nlink(),
        found.uid(),
        found.gid(),
        found.size(),
        name.display()
    )
}
