//! The keys that give a box more of the host, or less: `mounts`, `devices`, `system` and `limits`.

use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::error::Error;
use crate::host::yaml;
use crate::protocol::layout;
use crate::protocol::service::REPORTS;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub source: PathBuf,
    pub target: Target,
    #[serde(default)]
    pub writable: bool,
    /// The user means it, although it undoes the isolation.
    #[serde(default)]
    pub dangerous: bool,
    /// The id of the repository's request that it comes from.
    #[serde(skip)]
    pub request: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct System {
    pub kvm: bool,
    pub keep_groups: bool,
    pub ping: bool,
    pub tun: bool,
    pub forwarding: bool,
    pub shm_size: Option<Size>,
    pub unconfined_seccomp: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub memory: Option<Size>,
    pub cpus: Option<Millicpus>,
    pub processes: Option<std::num::NonZeroU32>,
}

fn is_plain_absolute(path: &Path) -> bool {
    path.is_absolute() && !path.components().any(|part| part == Component::ParentDir)
}

/// A place in the box that the guest does not need for itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub path: PathBuf,
    starts_at_home: bool,
}

impl Target {
    /// The place in a box whose user has this home.
    pub fn with_home(&self, home: &Path) -> PathBuf {
        let inside = self.path.strip_prefix(layout::HOME).ok().filter(|_| self.starts_at_home);
        inside.map_or_else(|| self.path.clone(), |inside| home.join(inside))
    }
}

yaml::checked_scalar!(Target, |text| {
    let given = Path::new(text);
    let path = given.strip_prefix("~").map_or_else(|_| given.to_owned(), |rest| Path::new(layout::HOME).join(rest));
    let reserved = [
        layout::BUILDS,
        layout::SHARED,
        layout::MOUNTS,
        layout::USER_RUNTIME,
        layout::ENGINE,
        REPORTS,
        "/proc",
        "/etc/hosts",
    ];
    if !is_plain_absolute(&path) || text.contains('\0') {
        Err(Error::new(format!("'{text}' is not a full path in the box")).hint("start with / or ~/, and use no .."))
    } else if Path::new(layout::HOME).starts_with(&path)
        || reserved.iter().any(|ours| path.starts_with(ours) || Path::new(ours).starts_with(&path))
    {
        Err(Error::new(format!("the box itself needs {text}")).hint("choose another target"))
    } else {
        Ok(Target { path: path.components().collect(), starts_at_home: given.starts_with("~") })
    }
});

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Device(pub PathBuf);

yaml::checked_scalar!(Device, |text| {
    // Podman splits a device at colons.
    match text.starts_with("/dev/") && is_plain_absolute(Path::new(text)) && !text.contains([':', '\0']) {
        true => Ok(Device(Path::new(text).components().collect())),
        false => Err(Error::new(format!("'{text}' is not a device")).hint("give a path in /dev with no colon")),
    }
});

/// In bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size(pub i64);

yaml::checked_scalar!(Size, |text| {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let mebibytes = match unit.to_ascii_uppercase().as_str() {
        "M" | "MB" | "MIB" => 1.0,
        "G" | "GB" | "GIB" => 1024.0,
        _ => 0.0,
    };
    match number.trim().parse::<f64>().map(|number| number * mebibytes) {
        Ok(size) if (16.0..1e9).contains(&size) => Ok(Size((size as i64) << 20)),
        _ => Err(Error::new(format!("'{text}' is not a size of 16M or more, such as 512M or 8G"))),
    }
});

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0 >> 20 {
            mebibytes if mebibytes % 1024 == 0 => write!(f, "{}G", mebibytes / 1024),
            mebibytes => write!(f, "{mebibytes}M"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Millicpus(pub i64);

yaml::checked_scalar!(Millicpus, |text| match text.parse::<f64>() {
    Ok(cpus) if (0.01..1e5).contains(&cpus) => Ok(Millicpus((cpus * 1000.0).round() as i64)),
    _ => Err(Error::new(format!("'{text}' is not a number of processors, such as 4 or 0.5"))),
});
