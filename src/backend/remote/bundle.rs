//! This program with its loader and libraries, packed for another machine of the same architecture.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::backend::local::programs;
use crate::error::{Context, Error, Result};
use crate::host::guest_files;
use crate::host::paths::Paths;
use crate::protocol::layout::{LOADER, PROGRAM, STARTER};

/// Has the `nft` for a Pod's gate, whose image has none.
pub const FIREWALL: &str = "firewall";

type Archive = tar::Builder<GzEncoder<Vec<u8>>>;

/// Runs `program`, from the script's own directory.
fn starter(program: &str, has_loader: bool) -> String {
    let loader =
        if has_loader { format!(r#""${{0%/*}}/{LOADER}" --library-path "${{0%/*}}" "#) } else { String::new() };
    format!("#!/bin/sh\nexec {loader}\"${{0%/*}}/{program}\" \"$@\"\n")
}

fn add(archive: &mut Archive, path: impl AsRef<Path>, content: &[u8]) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o755);
    header.set_size(content.len() as u64);
    archive.append_data(&mut header, path, content)
}

/// Each with the name that its copy must have.
fn firewall_files() -> Result<Vec<(PathBuf, PathBuf)>> {
    let missing = || Error::new("nft is not installed, and a Pod gets a copy of yours").hint("install `nftables`");
    let nft = programs::find_quickly("nft").ok_or_else(missing)?;
    let listed = Command::new(&nft).env("LD_TRACE_LOADED_OBJECTS", "1").output().context("cannot run nft")?.stdout;
    let library = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, "=>", path, ..] if !name.starts_with('/') => Some((path.into(), name.into())),
        [path, ..] if path.starts_with('/') => Some((path.into(), LOADER.into())),
        _ => None,
    };
    Ok(String::from_utf8_lossy(&listed).lines().filter_map(library).chain([(nft, "nft.real".into())]).collect())
}

/// A gzipped tar archive.
pub fn pack(paths: &Paths, with_firewall: bool) -> Result<Vec<u8>> {
    let firewall = with_firewall.then(firewall_files).transpose()?.unwrap_or_default();
    let copy = guest_files::copy(paths, |_| Ok(()))?;
    let pack = || {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        archive.append_dir_all(".", &copy)?;
        for (source, name) in &firewall {
            add(&mut archive, Path::new(FIREWALL).join(name), &std::fs::read(source)?)?;
        }
        if with_firewall {
            add(&mut archive, Path::new(FIREWALL).join("nft"), starter("nft.real", firewall.len() > 1).as_bytes())?;
        }
        add(&mut archive, STARTER, starter(PROGRAM, guest_files::has_loader()).as_bytes())?;
        archive.into_inner()?.finish()
    };
    pack().context("cannot pack this program")
}
