//! An SFTP server of version 3 on the standard streams, so that scp, sftp and editors need none in the image.

mod packet;

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, ReadDir};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, symlink};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use packet::{Reply, Request};
use rustix::fs::{Mode, OFlags};

const MAX_PACKET_BYTES: u32 = 1 << 20;
const MAX_READ_BYTES: u32 = 255 << 10;
const NAMES_PER_REPLY: usize = 100;
const EXTENSIONS: [(&str, &str); 4] = [
    ("posix-rename@openssh.com", "1"),
    ("hardlink@openssh.com", "1"),
    ("fsync@openssh.com", "1"),
    ("statvfs@openssh.com", "2"),
];

mod kind {
    pub const INIT: u8 = 1;
    pub const VERSION: u8 = 2;
    pub const OPEN: u8 = 3;
    pub const CLOSE: u8 = 4;
    pub const READ: u8 = 5;
    pub const WRITE: u8 = 6;
    pub const LSTAT: u8 = 7;
    pub const FSTAT: u8 = 8;
    pub const SETSTAT: u8 = 9;
    pub const FSETSTAT: u8 = 10;
    pub const OPENDIR: u8 = 11;
    pub const READDIR: u8 = 12;
    pub const REMOVE: u8 = 13;
    pub const MKDIR: u8 = 14;
    pub const RMDIR: u8 = 15;
    pub const REALPATH: u8 = 16;
    pub const STAT: u8 = 17;
    pub const RENAME: u8 = 18;
    pub const READLINK: u8 = 19;
    pub const SYMLINK: u8 = 20;
    pub const STATUS: u8 = 101;
    pub const HANDLE: u8 = 102;
    pub const DATA: u8 = 103;
    pub const NAME: u8 = 104;
    pub const ATTRS: u8 = 105;
    pub const EXTENDED: u8 = 200;
    pub const EXTENDED_REPLY: u8 = 201;
}

#[derive(Default)]
struct Server {
    files: HashMap<Vec<u8>, File>,
    directories: HashMap<Vec<u8>, ReadDir>,
    opened: u64,
}

pub fn serve() -> io::Result<ExitCode> {
    let (mut server, mut input) = (Server::default(), io::stdin().lock());
    let mut output = BufWriter::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let mut length = [0; 4];
    while input.read_exact(&mut length).is_ok() {
        let length = Some(u32::from_be_bytes(length)).filter(|length| (5..=MAX_PACKET_BYTES).contains(length));
        let mut bytes = vec![0; length.ok_or_else(|| io::Error::other("an SFTP packet has a wrong length"))? as usize];
        input.read_exact(&mut bytes)?;
        let mut request = Request(&bytes[1..]);
        let id = request.number()?;
        let (id, reply) = match bytes[0] {
            // Its version stands in the place of an id.
            kind::INIT => (
                3,
                EXTENSIONS.iter().fold(Reply::new(kind::VERSION), |all, (name, version)| all.text(name).text(version)),
            ),
            kind => (id, server.answer(kind, &mut request).unwrap_or_else(|error| failure(&error))),
        };
        reply.send(id, &mut output)?;
        output.flush()?;
    }
    Ok(ExitCode::SUCCESS)
}

fn status(code: u32, message: &str) -> Reply {
    Reply::new(kind::STATUS).number(code).text(message).text("")
}

fn failure(error: &io::Error) -> Reply {
    let code = match error.kind() {
        ErrorKind::UnexpectedEof => 1,
        ErrorKind::NotFound | ErrorKind::NotADirectory => 2,
        ErrorKind::PermissionDenied => 3,
        ErrorKind::InvalidData => 5,
        ErrorKind::Unsupported => 8,
        _ => 4,
    };
    status(code, &error.to_string())
}

fn one_name(path: &Path) -> Reply {
    let name = path.as_os_str().as_bytes();
    Reply::new(kind::NAME).number(1).text(name).text(name).number(0)
}

/// The last part need not exist, as when scp is about to make it.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    let path = Path::new(".").join(path);
    path.canonicalize()
        .or_else(|error| Ok(path.with_file_name("").canonicalize()?.join(path.file_name().ok_or(error)?)))
}

fn open(request: &mut Request) -> io::Result<File> {
    let (path, wanted, attributes) = (request.path()?, request.number()?, request.attributes()?);
    let access = [OFlags::RDONLY, OFlags::RDONLY, OFlags::WRONLY, OFlags::RDWR][wanted as usize & 3];
    let others = [(4, OFlags::APPEND), (8, OFlags::CREATE), (16, OFlags::TRUNC), (32, OFlags::EXCL)];
    let flags = others.into_iter().filter(|(bit, _)| wanted & bit != 0).fold(access, |all, (_, flag)| all | flag);
    Ok(rustix::fs::open(path, flags, Mode::from_raw_mode(attributes.mode.unwrap_or(0o666)))?.into())
}

impl Server {
    fn new_handle(&mut self) -> Vec<u8> {
        self.opened += 1;
        self.opened.to_be_bytes().into()
    }

    fn file(&self, request: &mut Request) -> io::Result<&File> {
        self.files.get(request.text()?).ok_or_else(|| ErrorKind::InvalidInput.into())
    }

    fn answer(&mut self, kind: u8, request: &mut Request) -> io::Result<Reply> {
        let attributes = |found| Reply::new(kind::ATTRS).attributes(&found);
        let done = match kind {
            kind::OPEN | kind::OPENDIR => {
                let handle = self.new_handle();
                match kind {
                    kind::OPEN => drop(self.files.insert(handle.clone(), open(request)?)),
                    _ => drop(self.directories.insert(handle.clone(), fs::read_dir(request.path()?)?)),
                }
                return Ok(Reply::new(kind::HANDLE).text(handle));
            }
            kind::READ => {
                let (file, offset) = (self.file(request)?, request.long()?);
                let mut bytes = vec![0; request.number()?.min(MAX_READ_BYTES) as usize];
                return match file.read_at(&mut bytes, offset)? {
                    0 => Err(ErrorKind::UnexpectedEof.into()),
                    length => Ok(Reply::new(kind::DATA).text(&bytes[..length])),
                };
            }
            kind::READDIR => return self.list(request.text()?),
            kind::STAT => return fs::metadata(request.path()?).map(attributes),
            kind::LSTAT => return fs::symlink_metadata(request.path()?).map(attributes),
            kind::FSTAT => return self.file(request)?.metadata().map(attributes),
            kind::REALPATH => return real_path(request.path()?).map(|path| one_name(&path)),
            kind::READLINK => return fs::read_link(request.path()?).map(|path| one_name(&path)),
            kind::EXTENDED => return self.extended(request),
            kind::CLOSE => {
                request.text().map(|handle| drop((self.files.remove(handle), self.directories.remove(handle))))
            }
            kind::WRITE => {
                let (file, offset) = (self.file(request)?, request.long()?);
                file.write_all_at(request.text()?, offset)
            }
            kind::SETSTAT => {
                let path = request.path()?;
                request.attributes()?.set(path, |size| File::options().write(true).open(path)?.set_len(size))
            }
            kind::FSETSTAT => {
                let file = self.file(request)?;
                request
                    .attributes()?
                    .set(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref(), |size| file.set_len(size))
            }
            kind::MKDIR => {
                let path = request.path()?;
                DirBuilder::new().mode(request.attributes()?.mode.unwrap_or(0o777)).create(path)
            }
            kind::REMOVE => fs::remove_file(request.path()?),
            kind::RMDIR => fs::remove_dir(request.path()?),
            kind::RENAME => match (request.path()?, request.path()?) {
                (_, new) if new.symlink_metadata().is_ok() => Err(ErrorKind::AlreadyExists.into()),
                (old, new) => fs::rename(old, new),
            },
            // In OpenSSH's order, which is not the draft's.
            kind::SYMLINK => symlink(request.path()?, request.path()?),
            _ => Err(ErrorKind::Unsupported.into()),
        };
        done.map(|()| status(0, "Success"))
    }

    fn list(&mut self, handle: &[u8]) -> io::Result<Reply> {
        let entries = self.directories.get_mut(handle).ok_or(ErrorKind::InvalidInput)?;
        let found = entries.flatten().filter_map(|entry| Some((entry.file_name(), entry.metadata().ok()?)));
        let found: Vec<_> = found.take(NAMES_PER_REPLY).collect();
        if found.is_empty() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let start = Reply::new(kind::NAME).number(found.len() as u32);
        Ok(found.iter().fold(start, |all, (name, found)| {
            all.text(name.as_bytes()).text(packet::long_name(name, found)).attributes(found)
        }))
    }

    fn extended(&self, request: &mut Request) -> io::Result<Reply> {
        let done = match request.text()? {
            b"posix-rename@openssh.com" => fs::rename(request.path()?, request.path()?),
            b"hardlink@openssh.com" => fs::hard_link(request.path()?, request.path()?),
            b"fsync@openssh.com" => self.file(request)?.sync_all(),
            b"statvfs@openssh.com" => {
                let it = rustix::fs::statvfs(request.path()?)?;
                let fields = [
                    it.f_bsize,
                    it.f_frsize,
                    it.f_blocks,
                    it.f_bfree,
                    it.f_bavail,
                    it.f_files,
                    it.f_ffree,
                    it.f_favail,
                    it.f_fsid,
                    it.f_flag.bits() & 3,
                    it.f_namemax,
                ];
                return Ok(fields.into_iter().fold(Reply::new(kind::EXTENDED_REPLY), Reply::long));
            }
            _ => Err(ErrorKind::Unsupported.into()),
        };
        done.map(|()| status(0, "Success"))
    }
}
