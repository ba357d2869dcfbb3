//! git at servers that are set up in other ways: jump hosts, algorithms, few tries, certificates.

use crate::support::peer::{self, Host};
use crate::support::sshd::Sshd;
use crate::support::{Run, World};

/// Approves each request in turn, which must have these words, and expects the script to succeed.
#[track_caller]
fn asks(world: &World, script: &str, questions: &[&str]) -> String {
    let running = world.script("myproj", script).start();
    for words in questions {
        let request = world.request();
        assert!(request.summary.contains(words), "{}", request.summary);
        world.run(&["approve", &request.id]).ok();
    }
    running.finish().exits(0).stderr.clone()
}

fn list(sshd: &Sshd) -> String {
    format!("git ls-remote {}@{}:{}/repo.git", sshd.user, sshd.host, sshd.dir.display())
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn git_takes_the_way_that_the_hosts_ssh_config_names_and_asks_first() {
    let mut world = World::with_key();
    // ssh takes its home from /etc/passwd.
    world.add_program(
        "ssh",
        "exec /usr/bin/ssh -F $HOME/.ssh/config -oUserKnownHostsFile=$HOME/.ssh/known_hosts -i $HOME/own \"$@\"",
    );
    world.run(&["stop", "myproj"]).ok();
    let [first, second, own, forge] = [(); 4].map(|()| Sshd::known(&world));
    world.host_sh(&format!("ssh-keygen -qN '' -t ed25519 -f own && cp own.pub {}/authorized", own.host)).ok();
    let config = format!(
        "Host far\n ProxyJump {}@{}:22,hop\nHost hop\n HostName {}\nMatch originalhost mine\n ProxyJump {}\n\
         Host piped\n ProxyCommand sh -c 'touch ran; exec busybox nc %h %p'\nHost loop\n ProxyJump loop\nHost far mine piped\n HostName {}\n",
        first.user, first.host, second.host, own.host, forge.host
    );
    world.write(".ssh/config", config);
    let list = |alias: &str| format!("git ls-remote {alias}:{}/repo.git", forge.dir.display());
    let reach = |to: &Sshd| format!("with key work, only to reach {}", to.host);
    asks(&world, &list("far"), &[&reach(&second), &reach(&forge), "fetch from"]);
    asks(&world, &list("mine"), &[&format!("use your own ssh login to {}", own.host), "fetch from"]);
    world.answering("myproj", &list("piped"), &["deny"]).1.fails();
    assert!(!world.home().join("ran").exists());
    asks(&world, &list("piped"), &["run your ProxyCommand", "fetch from"]);
    world.sh("myproj", &list("loop")).fails().says("more than 4 jump hosts");
    world.host_sh(r"printf 'Host *\n ProxyCommand busybox nc %%h %%p\n' >>.ssh/config").ok();
    world.sh("myproj", "git ls-remote 127.0.0.1:r.git").fails().says("this machine, in a private network or denied");
    world
        .run(&["net", "myproj", "deny", &world.host_sh(&format!("getent hosts {} | cut -d ' ' -f 1", forge.host)).ok()])
        .ok();
    world.sh("myproj", &list("piped")).fails().says("or denied");
    world.run(&["net", "myproj", "mode", "allowlist"]).ok();
    world.sh("myproj", &list("piped")).fails().says("not on the allow list");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn every_algorithm_that_openssh_accepts_by_default_works() {
    let world = World::with_key();
    let (host, user) = (Host::reserve(), world.host_sh("id -un").ok());
    let prepare = "git init -q --bare r.git; mkdir -p .ssh; litterbox keys print work >authorized
        for kind in ed25519 rsa 'ecdsa -b 256' 'ecdsa -b 384' 'ecdsa -b 521'; do ssh-keygen -qN '' -t $kind -f host$((n += 1)); done
        for key in host?.pub; do echo \"* $(cat $key)\"; done >.ssh/known_hosts";
    world.host_sh(prepare).ok();
    let defaults =
        world.host_sh("ssh -F /dev/null -G a | grep -E '^(kexalgorithms|ciphers|macs|hostkeyalgorithms) '").ok();
    let options = defaults
        .lines()
        .flat_map(|line| line.split_once(' '))
        .flat_map(|(option, all)| all.split(',').map(move |one| (option, one)));
    let options: Vec<_> = options.filter(|(_, one)| !one.contains("-cert-") && !one.starts_with("sk-")).collect();
    assert!(options.len() > 25);
    for ((option, algorithm), port) in options.into_iter().zip(2000..) {
        let home = world.home().display();
        let fixed = format!(
            "-De -f /dev/null -p {port} -oListenAddress={} -oPidFile=none -oStrictModes=no -oAuthorizedKeysFile={home}/authorized",
            host.address
        );
        let keys = (1..=5).map(|number| format!("-h{home}/host{number}"));
        // Only with such a cipher does the MAC count.
        let chosen = [format!("-o{option}={algorithm}"), "-oCiphers=aes128-ctr".to_owned()];
        let _sshd = peer::command(&world, "/usr/sbin/sshd").args(fixed.split(' ')).args(keys).args(chosen).start();
        peer::wait_for_port(host.address, port);
        let question = if algorithm.starts_with("umac") { "log in" } else { "fetch from" };
        eprintln!("{option} {algorithm}");
        asks(&world, &format!("git ls-remote ssh://{user}@{}:{port}{home}/r.git", host.name), &[question]);
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_right_key_is_found_among_more_than_the_server_allows_tries_and_may_be_of_any_type() {
    let world = World::with_box("myproj");
    world.host_sh("for kind in rsa ecdsa; do litterbox keys generate z-$kind --type $kind --no-passphrase; done").ok();
    let sshd = Sshd::known(&world);
    world.host_sh("for key in $(seq -f k%g 13); do litterbox keys generate $key --no-passphrase && litterbox keys attach $key myproj; done").ok();
    for (key, kind) in [("z-rsa", "ssh-rsa "), ("z-ecdsa", "ecdsa-sha2-nistp256 ")] {
        assert!(world.run(&["keys", "print", key]).ok().starts_with(kind));
        world.run(&["keys", "attach", key, "myproj"]).ok();
        asks(&world, &list(&sshd), &[&format!("with key {key}")]);
        world.run(&["keys", "detach", key]).ok();
    }
    world.sh("myproj", &list(&sshd)).fails().says("accepts none of the attached keys");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn gerrits_user_names_and_azures_paths_reach_the_server() {
    let world = World::with_key();
    let sshd = Sshd::known(&world);
    let path = format!("{}/My%20Caf%C3%A9%20(old)", sshd.dir.display());
    world.host_sh(&format!("git init -q --bare '{path}'")).ok();
    asks(&world, &format!("git ls-remote '{}@{}:{path}'", sshd.user, sshd.host), &["My%20Caf%C3%A9%20(old)"]);
    // sshd has no such account, which it says only after the gate has accepted the name.
    world
        .sh("myproj", &format!("git ls-remote ssh://me@example.test@{}/a", sshd.host))
        .fails()
        .says(&format!("me@example.test@{} accepts none", sshd.host));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_certificate_file_on_either_side_logs_in() {
    let world = World::with_key();
    let sshd = Sshd::known(&world);
    let issue = format!(
        "ssh-keygen -qN '' -t ed25519 -f ca && litterbox keys print work >work.pub && ssh-keygen -qs ca -I id -n $(id -un) work.pub &&
         echo cert-authority $(cat ca.pub) >{}/authorized && cat work-cert.pub",
        sshd.host
    );
    let certificate = world.host_sh(&issue).ok();
    world.sh("myproj", &list(&sshd)).fails().says("accepts none");
    world.write(".ssh/config", "CertificateFile ~/work-cert.pub");
    asks(&world, &list(&sshd), &["fetch from"]);
    world.write(".ssh/config", "");
    world
        .sh(
            "myproj",
            &format!("mkdir -p .ssh; echo '{certificate}' >issued; echo 'CertificateFile ~/issued' >.ssh/config"),
        )
        .ok();
    asks(&world, &list(&sshd), &["fetch from"]);
    asks(&world, &sshd.login(), &["log in as"]);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn every_key_that_openssh_reads_imports_or_is_refused_for_its_true_cause() {
    let world = World::new();
    let make = "for cipher in $(ssh -Q cipher); do ssh-keygen -qN secret -t ed25519 -Z $cipher -f key-$cipher; done
        ssh-keygen -qN secret -t ed25519 -C \"$(printf 'J\\366rg')\" -f key-latin
        openssl ecparam -genkey -name prime256v1 -param_enc explicit -noout -out explicit
        openssl genrsa -traditional -out rsa 2048
        openssl pkcs8 -topk8 -in rsa -v2 des3 -v2prf hmacWithSHA1 -passout pass:secret -out key-des3
        openssl pkcs8 -topk8 -in rsa -v1 PBE-SHA1-3DES -passout pass:secret -out odd-pbe
        openssl pkcs8 -topk8 -in explicit -passout pass:secret -out odd-explicit
        openssl rsa -in rsa -traditional -camellia128 -passout pass:secret -out odd-camellia
        chmod 600 key-* odd-*; ls key-* odd-* | grep -v pub";
    for (file, number) in world.host_sh(make).ok().lines().zip(1..) {
        let public = world.host_sh(&format!("ssh-keygen -y -P secret -f {file} | cut -d ' ' -f 2")).ok();
        let import = || {
            world
                .litterbox(&["keys", "import", &format!("k{number}"), file, "--passphrase-stdin"])
                .run_with_input("secret")
        };
        if file.starts_with("odd") {
            assert!(!import().exits(1).says("ssh-keygen -p -f COPY").stderr.contains("damaged"), "{file}");
            world.host_sh(&format!("ssh-keygen -p -P secret -N secret -f {file}")).ok();
        }
        assert!(!public.is_empty() && import().ok().contains(&public), "{file}");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_long_push_option_is_shown_whole_or_refused() {
    let world = World::with_key();
    let sshd = Sshd::known(&world);
    world.host_sh(&format!("git -C {}/repo.git config receive.advertisePushOptions true", sshd.host)).ok();
    for length in [1000, 20_000] {
        let running = world.script("myproj", &format!("{} -o {}END", sshd.push("one"), "x".repeat(length))).start();
        // Such an option is not announced, so the login comes first.
        world.run(&["approve", &world.request().id]).ok();
        if length == 1000 {
            let request = world.request();
            assert!(request.json["detail"].to_string().contains("xEND"));
            world.run(&["deny", &request.id]).ok();
        }
        running.finish().fails().says(if length == 1000 { "was denied" } else { "over 4096 bytes" });
    }
}
