//! A real sshd on a peer host, with one git repository.

use std::path::PathBuf;

use super::{Run, Running, World, peer};

pub struct Sshd {
    pub host: String,
    pub user: String,
    pub dir: PathBuf,
    _server: Running,
}

impl Sshd {
    /// Accepts the keys that the world has now.
    pub fn start(world: &World) -> Self {
        let peer::Host { name: host, address } = peer::Host::reserve();
        let dir = world.home().join(&host);
        let at = dir.display();
        let config = format!(
            "Port 22\nPort 2222\nAcceptEnv GIT_PROTOCOL\nSetEnv PATH={at}:/usr/bin:/bin\nListenAddress {address}\nHostKey {at}/key\nAuthorizedKeysFile {at}/authorized\nPidFile none\n\
             StrictModes no\nUsePAM no\nAuthenticationMethods publickey\nMaxStartups 100\nPubkeyAcceptedAlgorithms +ssh-rsa\n"
        );
        let config = world.write(dir.join("config"), config);
        let prepare = format!(
            "cd {host} && ssh-keygen -q -t ed25519 -N '' -f key && git init -q --bare -b main repo.git &&
             for key in $(ls ~/.local/share/litterbox/keys); do litterbox keys print $key; done >authorized && id -un"
        );
        let user = world.host_sh(&prepare).ok().trim().to_owned();
        let server = peer::command(world, "/usr/sbin/sshd").args(["-D", "-e", "-f"]).arg(config).start();
        peer::wait_for_port(address, 22);
        Self { host, user, dir, _server: server }
    }

    /// As [`Self::start`], and the host knows it by a hashed entry, as on Debian.
    pub fn known(world: &World) -> Self {
        let sshd = Self::start(world);
        let host = &sshd.host;
        let remember = format!(
            "mkdir -p .ssh && echo {host} $(cat {host}/key.pub) >>.ssh/known_hosts && ssh-keygen -Hf .ssh/known_hosts"
        );
        world.host_sh(&remember).ok();
        sshd
    }

    /// A shell command that logs in, and fails where ssh would ask about the host key.
    pub fn login(&self) -> String {
        format!("ssh -o BatchMode=yes {}@{} true", self.user, self.host)
    }

    /// A shell command that makes a commit with this subject and pushes it.
    pub fn push(&self, subject: &str) -> String {
        format!(
            "git init -q -b main ~/repo 2>/dev/null; cd ~/repo &&
             git -c user.name=T -c user.email=t@example.test commit -q --allow-empty -m {subject} &&
             git push -q {}@{}:{}/repo.git main",
            self.user,
            self.host,
            self.dir.display()
        )
    }

    /// The subject of the repository's newest commit, or nothing.
    pub fn newest_commit(&self, world: &World) -> String {
        world.host_sh(&format!("git -C {}/repo.git log --all -1 --format=%s", self.host)).ok().trim().to_owned()
    }
}
