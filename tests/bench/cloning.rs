//! A large clone through the git gate, against plain ssh from the same box.

use std::process::Stdio;

use crate::measure::{Figure, command, compare, output, peak_memory};

const BOX: &str = "clone";
const HOST: &str = "git.example.test";

/// The box gets a key file of its own too, so that plain ssh needs no prompt.
const PREPARE: &str = r#"
    set -e; rm -rf ~/forge; mkdir ~/forge; cd ~/forge
    litterbox enter clone --create -- true
    litterbox keys generate clone --no-passphrase >authorized && litterbox keys attach clone clone
    litterbox enter clone -- sh -c 'ssh-keygen -q -t ed25519 -N "" -f own && cat own.pub' >>authorized
    ssh-keygen -q -t ed25519 -N '' -f key
    git init -q repo && cd repo && git config core.compression 0
    for i in $(seq 200); do head -c 1000000 /dev/urandom >"$i"; done
    git add . && git -c user.name=B -c user.email=b@example.test commit -qm large && git repack -adq --window=0
    echo "$PWD""#;

pub fn large_clone() -> Vec<Figure> {
    let prepared = output(&mut command("sh", &["-c", PREPARE]));
    let repository = prepared.lines().last().unwrap();
    let options = ["ListenAddress=203.0.113.10", "StrictModes=no", "UsePAM=no", "PidFile=none"].map(str::to_owned);
    let files = [format!("HostKey={repository}/../key"), format!("AuthorizedKeysFile={repository}/../authorized")];
    let mut sshd = command("in-peer", &["/usr/sbin/sshd", "-D", "-f", "/dev/null"]);
    let mut sshd = sshd.args(options.iter().chain(&files).flat_map(|option| ["-o", option])).spawn().unwrap();
    while std::net::TcpStream::connect((HOST, 22)).is_err() {
        assert!(sshd.try_wait().unwrap().is_none(), "sshd ended");
    }

    let url = format!("{}@{HOST}:{repository}", std::env::var("USER").unwrap());
    let in_box = |script: &str| command("litterbox", &["enter", BOX, "--", "sh", "-c", script]);
    let mut first =
        in_box(&format!("git ls-remote {url}")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let approve =
        "until id=$(litterbox pending --json | jq -e '.[0].id'); do sleep 0.1; done; litterbox approve $id --always";
    output(&mut command("sh", &["-c", approve]));
    assert!(first.wait().unwrap().success());

    let clone = format!("git clone -q --bare {url} copy");
    let contenders = vec![
        ("200 MB clone with plain ssh", in_box(&format!("GIT_SSH_COMMAND='ssh -i own -o IdentityAgent=none' {clone}"))),
        ("the same through the git gate", in_box(&clone)),
    ];
    let mut figures = compare(5, contenders, || drop(output(&mut in_box("rm -rf copy"))));
    let pid = output(&mut command("sh", &["-c", "litterbox show clone --json | jq .supervisor_pid"]));
    figures.push(peak_memory("the supervisor during those clones", &pid));
    sshd.kill().and_then(|()| sshd.wait()).unwrap();
    figures
}
