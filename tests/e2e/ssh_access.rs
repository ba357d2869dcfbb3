//! `ssh NAME.litterbox`, with OpenSSH's own clients and rsync.

use std::net::Ipv4Addr;

use crate::support::peer::wait_for_port;
use crate::support::web::{PAGE, WebServer, free_loopback_port};
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Run, Terminal, World, wait_until};

/// ssh takes its home from /etc/passwd, so here it is told where its config is.
fn with_ssh(definition: &str) -> World {
    let mut world = World::new();
    world.write(".ssh/config", "Host *\r\n  ForwardAgent yes\r\n  SendEnv *\r\n");
    for program in ["ssh", "scp", "sftp"] {
        world.add_program(program, &format!("exec /usr/bin/{program} -F \"$HOME/.ssh/config\" \"$@\""));
    }
    world.define("Box.1", definition);
    for _ in 0..2 {
        world.run(&["ssh-config", "--install"]).ok();
    }
    assert_eq!(world.host_sh("grep -c Include .ssh/config; grep -c SendEnv .ssh/config").ok(), "1\n1");
    world
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn commands_have_the_environment_of_enter_and_never_the_hosts_agent() {
    let mut world = with_ssh(&format!("image: {BASE_IMAGE}\nenv: {{A: b}}\nsetup: [touch ready]"));
    world.host_sh("echo real | litterbox secret set Box.1 TOKEN --host a.example.test --store file").ok();
    let socket = world.runtime_dir().join("agent");
    let _agent = world.command("ssh-agent").args(["-D", "-a"]).arg(&socket).start();
    wait_until("the agent", || socket.exists());
    world.set_env("SSH_AUTH_SOCK", socket);
    world.set_env("PRIVATE", "leaked");
    world.host_sh("ssh-keygen -qt ed25519 -N '' -f key && ssh-add key").ok();

    let look = "ls; env | grep -v -e ^_= -e ^SHLVL= | sort; ssh-add -l; echo said >&2; exit 33";
    let by_ssh = world.command("ssh").args(["-A", "Box.1.litterbox", look]).run();
    let by_enter = world.sh("Box.1", look);
    assert_eq!(by_ssh.exits(33).says("said").stdout, by_enter.stdout);
    assert!(["ready\n", "A=b\n", "TOKEN=litterbox-", "no identities"].iter().all(|it| by_ssh.stdout.contains(it)));
    assert!(!by_ssh.stdout.contains("leaked"));
    let both_ways = "head -c 60M /dev/urandom >big; ssh Box.1.litterbox 'sleep 2; cat' <big | (sleep 3; cmp - big)";
    world.host_sh(both_ways).ok();
    world
        .host_sh("ssh -o ExitOnForwardFailure=yes -R /tmp/agent:$SSH_AUTH_SOCK Box.1.litterbox true")
        .exits(255)
        .says("forwarding failed");

    let client = world.command("ssh").args(["Box.1.litterbox", "echo ready; exec sleep 987"]).start();
    client.expect("ready");
    drop(client);
    wait_until("the command has ended", || !world.sh("Box.1", "pgrep -x sleep").status.success());

    world.host_sh("ssh none.litterbox true").exits(255).says("there is no box 'none'");
    assert!(!world.command("ssh").args(["-G", "a';b'.litterbox"]).run().stdout.contains("ssh-proxy"));
    world
        .host_sh("rm .local/share/litterbox/ssh/host_key; ssh Box.1.litterbox true")
        .exits(255)
        .says("Host key verification failed");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_terminal_starts_in_the_project_follows_its_size_and_is_filtered() {
    let world = with_ssh(&format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/p}}"));
    world.write("p/file", "");
    let attack = r"printf 'be\033]52;c;aGk=\007fore\n'";
    let mut terminal = Terminal::start(world.command("ssh").arg("Box.1.litterbox"));
    terminal.expect("[Box.1] ");
    terminal.send(&format!("ls; stty size; {attack}\n"));
    for text in ["file", &format!("{} {}", Terminal::ROWS, Terminal::COLUMNS), "before"] {
        terminal.expect(text);
    }
    terminal.resize(20, 90);
    terminal.send("until [ \"$(stty size)\" = '20 90' ]; do sleep 0.1; done; exit 7\n");
    assert_eq!(terminal.wait().code(), Some(7));
    Terminal::start(world.command("ssh").args(["Box.1.litterbox", attack])).expect("before");
    assert!(world.command("ssh").args(["Box.1.litterbox", attack]).run().ok().contains("]52;"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn files_travel_by_scp_sftp_and_rsync() {
    let world = with_ssh(&format!("image: {BASE_IMAGE}"));
    let make = "mkdir -p 'tree/a b' && cd tree && head -c 20M /dev/urandom >'a b/é' && seq 250 | xargs touch && echo x >run && chmod 750 run && touch -d @1000000000 run";
    world.host_sh(make).ok();
    for (there, back) in [
        ("scp -rpq tree Box.1.litterbox:one", "scp -rpq Box.1.litterbox:one back"),
        ("rsync -a tree/ Box.1.litterbox:two", "rsync -a Box.1.litterbox:two/ back"),
        (
            "echo 'put -rp tree three' | sftp -b - Box.1.litterbox",
            "echo 'get -rp three back' | sftp -b - Box.1.litterbox",
        ),
    ] {
        let script = format!("rm -rf back && ({there} && {back}) >&2 && diff -r tree back && stat -c '%a %Y' back/run");
        assert_eq!(world.host_sh(&script).ok(), "750 1000000000", "{there}");
    }
    let batch =
        "mkdir d\nrename one/run d/r\nln -s r d/link\nchmod 600 d/r\nrm one/1\n-rmdir d\n-get missing\nls -l d\ndf\n";
    let said = world.command("sftp").args(["-b", "-", "Box.1.litterbox"]).run_with_input(batch);
    assert!(said.says("not found").ok().contains("-rw------- ") && said.stdout.contains(" Sep  9  2001 r"));
    assert_eq!(world.sh("Box.1", "test ! -e one/1 && cat d/link").ok(), "x");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn ports_are_forwarded_both_ways_and_connections_leave_from_the_box() {
    let world = with_ssh(&format!("image: {BUSYBOX_IMAGE}"));
    let (on_host, [local, to_host]) = (WebServer::on_loopback(&world), [(); 2].map(|()| free_loopback_port()));
    world.sh("Box.1", "echo inside >index.html; httpd -p 127.0.0.1:8000").ok();
    let forwards = format!("-L {local}:localhost:8000 -L {to_host}:127.0.0.1:{0} -R 9000:127.0.0.1:{0}", on_host.port);
    let client = world.command("ssh").args(forwards.split(' ')).args(["Box.1.litterbox", "echo ready; cat"]).start();
    client.expect("ready");
    wait_for_port(Ipv4Addr::LOCALHOST, local);
    let many = format!("seq 20 | xargs -P 10 -I N curl -fsS http://localhost:{local}/ | grep -c inside");
    assert_eq!(world.host_sh(&many).ok(), "20");
    world.host_sh(&format!("curl -fsS http://localhost:{to_host}/")).fails();
    let fetch = "wget -qO- http://127.0.0.1:9000/";
    assert_eq!(
        world.sh("Box.1", &format!("for n in $(seq 70); do {fetch} >/dev/null || exit; done; {fetch}")).ok(),
        PAGE
    );
    client.finish().ok();
    wait_until("the port has closed", || !world.sh("Box.1", fetch).status.success());
}
