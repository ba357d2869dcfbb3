//! Where keys come from and go to, what unlocks them, and the limits that they are attached with.

use std::time::Duration;

use crate::support::desktop::Desktop;
use crate::support::requests::{PASSPHRASE, sign};
use crate::support::sshd::Sshd;
use crate::support::{Run, World, wait_until};

const FOR_A_WHILE: &[&str] = &["approve", "--for", "15m"];

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn every_format_imports_and_a_mistake_is_named() {
    let world = World::new();
    let formats = r#"set -e; umask 077
        same() { test "$(cut -d ' ' -f 2)" = "$(ssh-keygen -y -P secret -f $1 | cut -d ' ' -f 2)"; }
        for type in ed25519 ecdsa rsa; do ssh-keygen -q -t $type -N '' -f $type $(test $type = rsa && echo -b 2048); done
        n=0; check() { n=$((n + 1)); echo secret | litterbox keys import k$n $1 --passphrase-stdin --no-passphrase | same $2; }
        for type in ecdsa rsa; do
            for format in RFC4716 PEM PKCS8; do for new in '' secret; do
                cp $type copy; ssh-keygen -q -p -a 1 -m $format -N "$new" -f copy; check copy $type
            done; done
            for cipher in aes256 des3; do
                openssl pkey -in copy -passin pass:secret -traditional -$cipher -passout pass:secret -out old; check old $type
            done
        done
        printf %s "$(sed 's/$/\r/' ed25519)" >windows; check windows ed25519
        openssl genpkey -algorithm ed25519 -out pkcs8
        litterbox keys import pkcs8 pkcs8 --no-passphrase | cut -d ' ' -f 2 | base64 -d | tail -c 32 >ours
        openssl pkey -in pkcs8 -pubout -outform DER | tail -c 32 | cmp - ours
        ssh-keygen -q -t rsa -b 1024 -N '' -f weak; head -3 rsa >cut
        ssh-keygen -q -s rsa -I other ecdsa.pub; cp ecdsa-cert.pub ed25519-cert.pub"#;
    world.host_sh(formats).ok();
    for (file, cause) in [
        ("rsa.pub", "public key, not a private"),
        ("ecdsa-cert.pub", "certificate, not a private"),
        ("weak", "1024 bits is too weak"),
        ("cut", "damaged"),
        ("ed25519", "for another key"),
        ("copy", "wrong passphrase"),
        ("old", "wrong passphrase"),
        ("absent", "no file"),
    ] {
        world
            .litterbox(&["keys", "import", "new", file, "--passphrase-stdin"])
            .run_with_input("no")
            .fails()
            .says(cause);
    }
    world.run(&["keys", "print", "new"]).fails();
    world.run(&["keys", "import", "k1", "rsa", "--no-passphrase"]).fails().says("exists already");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_private_key_leaves_only_into_a_private_file() {
    let world = World::new();
    let script = r#"set -e; umask 022
        for key in one two; do echo old | litterbox keys generate $key --passphrase-stdin >$key.public; done
        printf 'old\r\nnew\r\n' | litterbox keys change-password --passphrase-stdin
        litterbox keys export one exported; litterbox keys print two --private >printed
        echo new | litterbox keys export one clear --no-passphrase --passphrase-stdin
        ssh-keygen -y -P new -f exported | cmp - one.public
        ssh-keygen -y -P new -f printed | cmp - two.public
        ssh-keygen -y -P '' -f clear | cmp - one.public
        echo new | litterbox keys import three exported --passphrase-stdin >/dev/null
        stat -c %a exported printed clear"#;
    assert_eq!(world.host_sh(script).ok(), "600\n600\n600");
    world.run(&["keys", "export", "two", "exported"]).fails().says("exists already");
    let change = |key: &str, input: &str| {
        world.host_sh(&format!("printf '{input}' | litterbox keys change-password {key} --passphrase-stdin"))
    };
    change("two", r"new\nother").ok();
    let stored = || world.host_sh("cat .local/share/litterbox/keys/*").ok();
    let before = stored();
    change("one", r"old\nx").fails().says("wrong passphrase");
    change("", r"new\nx").fails().says("key two has another passphrase");
    assert_eq!(stored(), before);
    world.host_sh("ssh-keygen -y -P '' -f .local/share/litterbox/keys/three").fails();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn each_key_type_logs_in_from_a_file_a_certificate_or_the_users_agent() {
    let mut world = World::with_box("myproj");
    let socket = world.runtime_dir().join("own-agent");
    let agent = world.command("ssh-agent").arg("-Da").arg(&socket).start();
    wait_until("the user's agent", || socket.exists());
    world.set_env("SSH_AUTH_SOCK", socket);
    let prepare = r#"set -e
        new() { name=$1; shift; ssh-keygen -q -N '' -C $name -f $name -t "$@"; }
        new ed ed25519; new rsa rsa -b 2048; for bits in 256 384 521; do new p$bits ecdsa -b $bits; done
        for key in ed rsa p256 p384 p521; do litterbox keys import $key $key --no-passphrase; done
        new held-ed ed25519; new held-rsa rsa -b 2048; new ca ed25519; new certified rsa -b 2048; new held-cert ed25519
        ssh-keygen -q -s ca -I forever -n $(id -un) certified.pub held-cert.pub; ssh-add -q held-ed held-rsa held-cert
        litterbox keys import held-ed held-ed.pub --from-agent; litterbox keys import held-rsa --from-agent $(ssh-keygen -lf held-rsa.pub | cut -d ' ' -f 2)"#;
    world.host_sh(prepare).ok();
    world.run(&["keys", "import", "any", "--from-agent"]).fails().says("several keys");
    world.run(&["keys", "export", "held-ed", "out"]).fails().says("stays in your SSH agent");
    let sshd = Sshd::known(&world);
    // The server knows these two only by their certificates.
    world.run(&["keys", "import", "certified", "certified", "--no-passphrase"]).says("with its certificate").ok();
    world.run(&["keys", "import", "held-cert", "held-cert.pub", "--from-agent"]).says("with its certificate").ok();
    world.host_sh(&format!("echo cert-authority $(cat ca.pub) >>{}/authorized", sshd.host)).ok();
    for key in ["ed", "rsa", "p256", "p384", "p521", "held-ed", "held-rsa", "certified", "held-cert"] {
        world.run(&["keys", "attach", key, "myproj"]).ok();
        world.answering("myproj", &sshd.login(), &["approve"]).1.ok();
        world.run(&["keys", "detach", key]).ok();
    }

    world.run(&["keys", "attach", "ed", "myproj"]).ok();
    world.host_sh("ssh-keygen -q -s ca -I renewed ed.pub && litterbox keys import ed ed-cert.pub").ok();
    world.sh("myproj", "ssh-add -L | tail -1 | ssh-keygen -Lf - | grep renewed").ok();
    world.run(&["keys", "detach", "ed"]).ok();
    world.run(&["keys", "attach", "held-ed", "myproj"]).ok();
    world.answering("myproj", &sign("git"), &["deny"]).1.fails();
    drop(agent);
    world.answering("myproj", &sign("git"), &["approve"]).1.fails().says("no longer holds the key");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn limits_hold_in_the_agent_and_a_git_only_key_still_signs_commits() {
    let world = World::new();
    world.write(".gitconfig", "[user]\nname = T\nemail = t@example.test\nsigningKey = ~/.ssh/host-only\n");
    world.define("myproj", "template: base\nsign_commits: work");
    world.sh("myproj", "true").fails().says("sign_commits: there is no key named work");
    world.run(&["keys", "generate", "work", "--no-passphrase"]).ok();
    let (listed, other) = (Sshd::known(&world), Sshd::known(&world));
    world.run(&["keys", "attach", "work", "myproj", "--host", &listed.host]).ok();
    world.answering("myproj", &listed.login(), FOR_A_WHILE).1.ok();
    world.sh("myproj", &other.login()).exits(255).says("logs in only to");
    // A forwarded agent proves no destination, not even a listed one.
    let hop = listed.login().replacen("ssh", "ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null", 1);
    world.sh("myproj", &format!("ssh -A {}@{} '{hop}'", listed.user, listed.host)).exits(255);

    world.run(&["keys", "attach", "work", "myproj", "--git-only"]).ok();
    world.sh("myproj", &listed.login()).exits(255).says("for git only");
    assert!(world.run(&["keys", "list"]).ok().contains("myproj (git only)"));
    assert!(world.run(&["show", "myproj"]).ok().contains("work (git only)"));
    let commit = "git init -q ~/repo && cd ~/repo && git commit -q --allow-empty -m one && git verify-commit HEAD";
    world.answering("myproj", commit, &["approve"]).1.says("signature for t@example.test").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_idle_key_locks_again_unless_the_desktop_remembers_its_passphrase() {
    let mut world = World::with_locked_key();
    let _desktop = Desktop::with_keyring(&mut world);
    world.configure("pinentry: /no/such/program\nlock_after: 2s");
    let in_keyring = || world.host_sh("secret-tool lookup application litterbox name work").stdout;
    let assert_locked = || assert_eq!(world.answering("myproj", &sign("git"), &["deny"]).0.json["locked_key"], "work");

    let signing = world.script("myproj", &sign("git")).start();
    world.litterbox(&["approve", &world.request().id, "--passphrase-stdin"]).run_with_input(PASSPHRASE).ok();
    signing.finish().ok();
    std::thread::sleep(Duration::from_secs(2));
    assert_locked();
    assert_eq!(in_keyring(), "");

    world.litterbox(&["keys", "remember-password", "work", "--passphrase-stdin"]).run_with_input(PASSPHRASE).ok();
    assert_eq!(in_keyring(), PASSPHRASE);
    let change = ["keys", "change-password", "work", "--passphrase-stdin"];
    world.litterbox(&change).run_with_input(format!("{PASSPHRASE}\nnew")).ok();
    assert_eq!(in_keyring(), "new");
    world.configure("pinentry: /no/such/program");
    world.answering("myproj", &sign("git"), &["approve"]).1.ok();
    world.run(&["keys", "forget-password", "work"]).ok();
    assert_eq!(in_keyring(), "");
    assert_locked();
}
