//! `litterbox keys`, and what a box gets to see of a key.

use std::fs;

use crate::support::requests::{PASSPHRASE, sign};
use crate::support::sshd::Sshd;
use crate::support::{Run, Terminal, World};

const KEYS: &str = ".local/share/litterbox/keys";

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_key_is_an_ordinary_protected_openssh_file() {
    let world = World::new();
    world.run(&["keys", "generate", "work"]).fails().says("--passphrase-stdin");
    let mut terminal = Terminal::start(&world.litterbox(&["keys", "generate", "work"]));
    for prompt in ["New passphrase", "Repeat it"] {
        terminal.type_secret(prompt, PASSPHRASE);
    }
    assert!(terminal.wait().success() && !terminal.screen().contains(PASSPHRASE));

    let public = world.run(&["keys", "print", "work"]).ok();
    assert_eq!(world.host_sh(&format!("ssh-keygen -y -P '{PASSPHRASE}' -f {KEYS}/work")).ok(), public);
    world.host_sh(&format!("ssh-keygen -y -P '' -f {KEYS}/work")).fails();
    assert_eq!(world.host_sh(&format!("stat -c %a {KEYS} {KEYS}/work")).ok(), "700\n600");

    world.run(&["keys", "generate", "work", "--no-passphrase"]).fails().says("exists already");
    world.run(&["keys", "generate", "../x", "--no-passphrase"]).fails().says("not a valid key name");
    world.run(&["keys", "print", "wrok"]).fails().says("did you mean work");
    world.run(&["keys", "attach", "work", "nowhere"]).fails().says("no box named nowhere");
    world.run(&["keys", "delete", "work"]).fails().says("--yes");
    assert_eq!(world.run(&["keys", "print", "work"]).ok(), public);
    world.run(&["keys", "delete", "work", "--yes"]).ok();
    assert_eq!(world.run(&["keys", "list", "--json"]).json(), serde_json::json!([]));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_sees_only_the_public_half_of_attached_keys() {
    let world = World::with_box("myproj");
    for number in 0..10 {
        world.run(&["keys", "generate", &format!("key{number}"), "--no-passphrase"]).ok();
    }
    world.sh("myproj", "ssh-add -L").exits(1);
    world.run(&["keys", "attach", "key3", "myproj"]).ok();
    assert_eq!(world.sh("myproj", "ssh-add -L").ok(), world.run(&["keys", "print", "key3"]).ok());
    assert!(!world.runtime_dir().join("litterbox/keeper.sock").exists(), "listing asked for something");

    world.answering("myproj", &sign("git"), &["approve"]).1.ok();
    let file = fs::read_to_string(world.home().join(KEYS).join("key3")).unwrap();
    let search = format!("grep -rlsF -D skip -e '{}'", file.lines().nth(4).unwrap());
    world.host_sh(&format!("{search} {KEYS}")).ok();
    assert_eq!(world.sh("myproj", &format!("sudo {search} /home /run /tmp /etc /root /mnt /var")).stdout, "");
    assert_eq!(world.sh("myproj", "sudo find / -name keeper.sock -not -path '/proc/*' 2>/dev/null").stdout, "");

    world.run(&["keys", "detach", "key3"]).ok();
    world.sh("myproj", "ssh-add -L").exits(1);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_new_box_is_offered_a_key_and_a_login_without_one_names_the_fix() {
    let world = World::new();
    world.run(&["keys", "generate", "work", "--no-passphrase"]).ok();
    let mut terminal = Terminal::start(&world.litterbox(&["enter", "myproj", "--create", "--", "ssh-add", "-l"]));
    terminal.expect("Name one (work)");
    terminal.send("work\n");
    terminal.expect("work (ED25519)");
    assert!(terminal.wait().success());

    world.run(&["keys", "detach", "work", "myproj"]).ok();
    let sshd = Sshd::known(&world);
    world.sh("myproj", &sshd.login()).exits(255).says("litterbox keys attach KEY myproj");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_damaged_key_file_spoils_only_that_key() {
    let world = World::with_key();
    world.run(&["keys", "generate", "spare", "--no-passphrase"]).ok();
    world.run(&["keys", "attach", "spare", "myproj"]).ok();
    let sshd = Sshd::known(&world);
    world.host_sh(&format!("truncate -s 200 {KEYS}/work")).ok();

    world.run(&["keys", "print", "work"]).fails().says("is damaged");
    assert!(world.run(&["keys", "list"]).says("is damaged").ok().contains("spare"));
    let (request, login) = world.answering("myproj", &sshd.login(), &["approve"]);
    assert!(request.summary.ends_with("with key spare"));
    login.says("is damaged").ok();
    world.run(&["keys", "delete", "work", "--yes"]).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn detaching_ends_grants_and_waiting_requests() {
    let world = World::with_key();
    world.answering("myproj", &sign("git"), &["approve", "--for", "15m"]).1.ok();
    let waiting = world.script("myproj", &sign("file")).start();
    let request = world.request();
    world.run(&["keys", "detach", "work", "myproj"]).ok();
    waiting.finish().fails();
    world.run(&["keys", "attach", "work", "myproj"]).ok();
    world.run(&["approve", &request.id]).fails().says("not waiting");
    world.answering("myproj", &sign("git"), &["deny"]).1.fails();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn rsa_and_ecdsa_keys_log_in_but_never_with_sha1() {
    let world = World::with_box("myproj");
    world
        .host_sh(&format!(
            "mkdir -p {KEYS} && for t in rsa ecdsa; do ssh-keygen -q -t $t -N '' -f $t && mv $t {KEYS}; done"
        ))
        .ok();
    let sshd = Sshd::known(&world);
    for (key, algorithm) in [("rsa", "rsa-sha2-256"), ("rsa", "rsa-sha2-512"), ("ecdsa", "ecdsa-sha2-nistp256")] {
        world.run(&["keys", "attach", key, "myproj"]).ok();
        let login = sshd.login().replacen("ssh", &format!("ssh -o PubkeyAcceptedAlgorithms={algorithm}"), 1);
        world.answering("myproj", &login, &["approve"]).1.ok();
    }
    let sha1 = sshd.login().replacen("ssh", "ssh -o PubkeyAcceptedAlgorithms=ssh-rsa", 1);
    world.sh("myproj", &sha1).exits(255).says("SHA-1 is too weak");
}
