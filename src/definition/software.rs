//! The entries of `packages:` and `setup:`.

use serde::Serialize;

use crate::error::Error;
use crate::host::yaml;
use crate::text;

const MAX_PACKAGE_LEN: usize = 200;

/// A name, perhaps with a version, that no package manager takes for an option, a file or a removal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Package(String);

yaml::checked_scalar!(Package, |name| {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= MAX_PACKAGE_LEN
        && !name.ends_with('-')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._:=~@".contains(c));
    match is_plain {
        true => Ok(Package(name.to_owned())),
        false => Err(Error::new(format!("'{}' is not a package name", text::line(name, MAX_PACKAGE_LEN)))
            .hint("write one name for each entry, as in [ripgrep, g++]")),
    }
});

impl Package {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A command line for the box's shell.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Script(pub String);

yaml::checked_scalar!(Script, |script| match script.trim().is_empty() || script.contains('\0') {
    true => Err(Error::new("a command cannot be empty or hold a NUL character")),
    false => Ok(Script(script.to_owned())),
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_package_names_pass() {
        for good in ["g++", "libc6:i386", "python3.11", "nano=7.2-1+deb12u1", "R-core"] {
            assert!(good.parse::<Package>().is_ok(), "{good}");
        }
        for bad in ["", "-y", "sudo-", "a b", "a;b", "$(a)", "./a.deb", "a\nRUN b", "lib*", "http://a/b.rpm"] {
            assert!(bad.parse::<Package>().is_err(), "{bad}");
        }
    }
}
