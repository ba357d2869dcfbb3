//! Has a VM's kernel forget what it has cached, so that the host gets its memory and its descriptors back.
//!
//! virtiofsd keeps a descriptor for each file that the kernel remembers, and the host caches their contents anyway.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

/// More than virtiofs ever does. The next look comes before so many could use up the rest.
const FILES_PER_SECOND: f64 = 100_000.0;
const PAUSES: (f64, f64) = (0.02, 2.0);
/// The kernel counts as idle once it has used less than a tenth of a processor for so long.
const IDLE_TIME: Duration = Duration::from_secs(10);

/// Its files are opened before the box can change what their paths mean.
pub struct Keeper {
    descriptors: u64,
    inodes: File,
    times: File,
    drop_caches: File,
    compact: File,
}

/// Those of the first line.
fn numbers(file: &File) -> Vec<u64> {
    let mut start = [0; 256];
    let length = file.read_at(&mut start, 0).unwrap_or(0);
    String::from_utf8_lossy(&start[..length])
        .lines()
        .take(1)
        .flat_map(str::split_whitespace)
        .flat_map(str::parse)
        .collect()
}

impl Keeper {
    pub fn open(descriptors: u64) -> io::Result<Self> {
        let switch = |name: &str| File::options().write(true).open(format!("/proc/sys/vm/{name}"));
        let (inodes, times) = (File::open("/proc/sys/fs/inode-nr")?, File::open("/proc/stat")?);
        Ok(Self { descriptors, inodes, times, drop_caches: switch("drop_caches")?, compact: switch("compact_memory")? })
    }

    fn remembered(&self) -> u64 {
        numbers(&self.inodes).first().copied().unwrap_or(0)
    }

    /// In ticks of 10 ms.
    fn work(&self) -> u64 {
        numbers(&self.times).iter().take(3).sum()
    }

    pub fn run(self) {
        let (mut since, mut work_then, mut has_worked, mut in_use) = (Instant::now(), 0, true, 0);
        loop {
            let remembered = self.remembered();
            // Those that are open, or in memory only, cannot be forgotten.
            if remembered > in_use + self.descriptors.saturating_sub(in_use).max(self.descriptors / 8) / 3 {
                let _ = self.drop_caches.write_at(b"2", 0);
                in_use = self.remembered();
            }
            in_use = in_use.min(remembered);
            if since.elapsed() > IDLE_TIME {
                let is_idle = self.work().saturating_sub(work_then) < 10 * IDLE_TIME.as_secs();
                if is_idle && has_worked {
                    // The balloon reports only whole blocks of free pages.
                    let _ = (self.drop_caches.write_at(b"1", 0), self.compact.write_at(b"1", 0));
                }
                (since, work_then, has_worked) = (Instant::now(), self.work(), !is_idle);
            }
            let room = self.descriptors.saturating_sub(remembered) as f64;
            std::thread::sleep(Duration::from_secs_f64((room / FILES_PER_SECOND).clamp(PAUSES.0, PAUSES.1)));
        }
    }
}
