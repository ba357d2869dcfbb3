//! Keeps the end of what a service prints, in two files of bounded size.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;

use crate::protocol::service::{LOGS, MAX_LOG_BYTES, REPORTS};

/// The pipe that is our own standard output and error, and so the program's.
#[derive(Clone)]
pub struct Output(Arc<PipeWriter>);

fn append(bytes: &[u8]) -> io::Result<()> {
    let [older, newer] = LOGS.map(|name| Path::new(REPORTS).join(name));
    if newer.metadata().is_ok_and(|found| found.len() + bytes.len() as u64 > MAX_LOG_BYTES) {
        fs::rename(&newer, older)?;
    }
    File::options().append(true).create(true).open(newer)?.write_all(bytes)
}

fn keep(mut pipe: PipeReader) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        // A full disk costs the log, and must not stall the program.
        let _ = pipe.read(&mut buffer).and_then(|length| append(&buffer[..length]));
    }
}

impl Output {
    pub fn start() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let _ = fs::rename(Path::new(REPORTS).join(LOGS[1]), Path::new(REPORTS).join(LOGS[0]));
        // Many images write their log to /dev/stdout or /proc/1/fd/1, whichever user they have become.
        rustix::fs::fchmod(&writer, rustix::fs::Mode::from_raw_mode(0o666))?;
        rustix::stdio::dup2_stdout(&writer).and(rustix::stdio::dup2_stderr(&writer))?;
        std::thread::Builder::new().spawn(move || keep(reader))?;
        Ok(Self(Arc::new(writer)))
    }

    pub fn say(&self, line: &str) {
        let _ = (&*self.0).write_all(format!("litterbox: {line}\n").as_bytes());
    }

    pub fn is_drained(&self) -> bool {
        rustix::io::ioctl_fionread(&*self.0).is_ok_and(|waiting| waiting == 0)
    }
}
