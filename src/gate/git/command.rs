//! The remote command that git or git-lfs asked for.
//!
//! Reads hostile input. The command is parsed into a service and a path, and written anew from those.

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};
use crate::text;

const MAX_PATH_BYTES: usize = 400;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Fetch,
    UploadLfs,
    Push,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Service {
    program: &'static str,
    lfs_operation: Option<&'static str>,
    pub access: Access,
}

const fn service(program: &'static str, lfs_operation: Option<&'static str>, access: Access) -> Service {
    Service { program, lfs_operation, access }
}

const SERVICES: [Service; 7] = [
    service("git-upload-pack", None, Access::Fetch),
    service("git-upload-archive", None, Access::Fetch),
    service("git-receive-pack", None, Access::Push),
    service("git-lfs-authenticate", Some("download"), Access::Fetch),
    service("git-lfs-transfer", Some("download"), Access::Fetch),
    service("git-lfs-authenticate", Some("upload"), Access::UploadLfs),
    service("git-lfs-transfer", Some("upload"), Access::UploadLfs),
];

/// A path that no server's shell or option parser reads as anything else.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RepositoryPath(String);

impl RepositoryPath {
    fn parse(path: &str) -> Result<Self> {
        let is_allowed = |c: char| (c.is_alphanumeric() && !text::is_deceptive(c)) || "/._-~+@:,= '()!".contains(c);
        // Azure DevOps escapes spaces and all letters beyond ASCII. No escape may hide a dot or a slash.
        let decoded = percent_decode_str(path).decode_utf8().unwrap_or_default();
        let is_sound = path.len() <= MAX_PATH_BYTES
            && decoded.chars().all(is_allowed)
            && decoded.matches(['.', '/']).eq(path.matches(['.', '/']))
            && !decoded.trim_matches('/').is_empty()
            && !decoded.split('/').any(|part| part == ".." || part.starts_with('-'));
        if is_sound {
            return Ok(Self(path.to_owned()));
        }
        Err(Error::new(format!("\"{}\" is not a repository path that the gate accepts", text::line(path, 80)))
            .hint(format!("use up to {MAX_PATH_BYTES} letters, digits and plain punctuation, without `..`")))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// As people write it after a host name.
    pub fn short(&self) -> &str {
        let path = self.0.trim_matches('/');
        path.strip_suffix(".git").unwrap_or(path)
    }
}

impl Service {
    pub fn is_lfs(self) -> bool {
        self.lfs_operation.is_some()
    }

    pub fn command_on(self, path: &RepositoryPath) -> String {
        let quoted = text::shell_quote(&path.0);
        match self.lfs_operation {
            None => format!("{} {quoted}", self.program),
            // git-lfs itself never quotes, and not every server understands it if we do.
            Some(operation) if !path.0.contains([' ', '\'', '(', ')', '!']) => {
                format!("{} {} {operation}", self.program, path.0)
            }
            Some(operation) => format!("{} {quoted} {operation}", self.program),
        }
    }
}

/// `None` for a command that is no git service.
pub fn parse(command: &str) -> Option<Result<(Service, RepositoryPath)>> {
    SERVICES.into_iter().find_map(|service| {
        let mut path = command.strip_prefix(service.program)?.strip_prefix(' ')?;
        if let Some(operation) = service.lfs_operation {
            path = path.strip_suffix(operation)?.strip_suffix(' ')?;
        }
        let unquoted =
            path.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).map(|inner| inner.replace(r"'\''", "'"));
        Some(RepositoryPath::parse(unquoted.as_deref().unwrap_or(path)).map(|path| (service, path)))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn hostile_paths_are_refused() {
        for path in [
            "'a'; id '",
            "'$(id)'",
            "'`id`'",
            "'a/../b'",
            "'--help'",
            "'/-x'",
            "'a\nb'",
            "'%2e%2e/b'",
            "'a%2Fb'",
            "'%252e'",
            "'a%0A'",
            "'a\u{202e}b'",
            "''",
            "'a\\'",
            "'*'",
        ] {
            assert!(parse(&format!("git-upload-pack {path}")).unwrap().is_err(), "{path}");
        }
        for command in ["sh", "git-upload-pack", "git-upload-packs 'a'", "git-lfs-transfer a delete"] {
            assert!(parse(command).is_none(), "{command}");
        }
    }

    #[test]
    fn an_lfs_upload_cannot_pass_for_a_download() {
        let (service, path) = parse("git-lfs-transfer a upload download").unwrap().unwrap();
        assert_eq!(service.command_on(&path), "git-lfs-transfer 'a upload' download");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_shell_reads_an_accepted_path_as_one_word(path in "[a' /:=,é.+()!]{1,8}[;$\\\\\"]?") {
            if let Some(Ok((service, accepted))) = parse(&format!("git-upload-pack {}", text::shell_quote(&path))) {
                let script = service.command_on(&accepted).replacen("git-upload-pack", "printf '<%s>'", 1);
                let printed = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
                prop_assert_eq!(String::from_utf8(printed).unwrap(), format!("<{path}>"));
            }
        }
    }
}
