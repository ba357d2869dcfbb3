//! Published ports, links, launchers and the terminal filter.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::desktop::Desktop;
use crate::support::web::{PAGE, WebServer, free_loopback_port};
use crate::support::{BUSYBOX_IMAGE, Run, Terminal, World, wait_until};

/// Serves a page on the box's loopback alone.
fn serve(world: &World, port: u16) {
    world.sh("a", &format!("echo from the box >index.html && httpd -p 127.0.0.1:{port} -h ~")).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_port_is_published_and_withdrawn_on_a_running_box() {
    let world = World::with_small_box("a");
    serve(&world, 3000);
    let port = free_loopback_port();
    let fetch = |host: &str| world.host_sh(&format!("curl -sS http://{host}:{port}/"));
    fetch("localhost").fails();
    world.run(&["port", "a", &format!("3000:{port}")]).ok();
    assert_eq!(fetch("localhost").ok(), "from the box");
    fetch("203.0.113.2").fails();

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().port().to_string();
    world.run(&["port", "a", &taken]).fails().says("cannot listen");
    world.run(&["port", "a", "0"]).fails().says("not a port");
    world.run(&["stop", "a"]).ok();
    assert_eq!(world.sh("a", "true").stderr, "");
    serve(&world, 3000);
    assert_eq!(fetch("127.0.0.1").ok(), "from the box");
    world.run(&["port", "a", "3000", "--remove"]).ok();
    fetch("localhost").fails();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_link_opens_only_on_allow_and_a_login_calls_back() {
    let mut world = World::new();
    let browser = world.write("browser", "#!/bin/sh\necho \"$1\" >>~/opened\n");
    world.command("chmod").arg("+x").arg(&browser).run().ok();
    world.set_env("BROWSER", browser);
    world.define("a", &format!("image: {BUSYBOX_IMAGE}"));
    let opened = || std::fs::read_to_string(world.home().join("opened")).unwrap_or_default();
    for link in ["file:///etc/passwd", "http://localhost:631/", "http://192.168.77.10/"] {
        world.sh("a", &format!("xdg-open {link}")).fails().says("opened");
    }
    world.answering("a", "xdg-open http://private.example.test/", &["approve"]).1.fails().says("private network");
    world.answering("a", "xdg-open https://www.example.test/no", &["deny"]).1.fails().says("denied");

    let port = free_loopback_port();
    serve(&world, port);
    let login = format!("https://www.example.test/login?redirect_uri=http%3A%2F%2Flocalhost%3A{port}%2F");
    let (request, open) = world.answering("a", &format!("$BROWSER '{login}'"), &["approve"]);
    assert!(request.summary.contains(&format!("port {port}")) && request.json["detail"][0] == login);
    open.ok();
    wait_until("the browser is opened", || !opened().is_empty());
    assert_eq!(opened().trim(), login);
    assert_eq!(world.host_sh(&format!("curl -sS http://localhost:{port}/")).ok(), "from the box");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_terminal_gets_no_dangerous_sequence_and_keeps_no_reply() {
    let world = World::with_small_box("a");
    let print = r"printf '<\033]52;c;aGk=\007\033[31m>'";
    assert_eq!(world.sh("a", print).ok(), "<\x1b]52;c;aGk=\x07\x1b[31m>");
    Terminal::start(&world.script("a", print)).expect("<\x1b[31m>");

    let script = "litterbox enter a -- sh -c 'echo asked; until test -e go; do sleep 0.1; done' </dev/null; echo back; read -r line; echo \"[$line]\"";
    let mut terminal = Terminal::start(world.command("sh").args(["-c", script]));
    terminal.expect("asked");
    terminal.send("reply");
    terminal.expect("reply");
    world.sh("a", "touch go").ok();
    terminal.expect("back");
    terminal.send("typed\n");
    terminal.expect("[typed]");

    world.define("a", &format!("image: {BUSYBOX_IMAGE}\nterminal: {{write_clipboard: true}}"));
    Terminal::start(&world.script("a", print)).expect("<\x1b]52;c;aGk=\x07");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_launcher_starts_the_box_and_reports_failure_on_the_desktop() {
    let mut world = World::new();
    let desktop = Desktop::with_mako(&mut world);
    world.define("a", &format!("image: {BUSYBOX_IMAGE}"));
    let odd = r#"a "b" $c %f \d"#;
    let launch = |app: &[&str]| {
        let entry = world.run(&[&["launcher", "a"], app].concat()).ok();
        world.command("gio").args(["launch", &entry]).run().ok();
    };
    launch(&["touch", odd]);
    wait_until("the program has run", || world.home().join(".local/share/litterbox/homes/a").join(odd).exists());
    launch(&["no-such-editor"]);
    desktop.notification(&world, "command not found");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_reply_that_comes_before_the_end_of_an_upload_arrives() {
    let (world, port) = (World::with_small_box("a"), free_loopback_port());
    world.sh("a", "setsid nc -ll -p 3000 -e echo early </dev/null >/dev/null 2>&1 & sleep 0.5").ok();
    world.run(&["port", "a", &format!("3000:{port}")]).ok();
    for _ in 0..25 {
        let (mut client, mut reply) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), [0; 5]);
        while client.write_all(&[0; 1 << 16]).is_ok() {}
        client.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"early");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_host_port_leads_to_the_hosts_loopback_in_every_mode_and_no_other_does() {
    let world = World::with_small_box("a");
    let [listed, other] = [(); 2].map(|()| WebServer::on_loopback(&world));
    let fetch = |server: &WebServer| world.sh("a", &format!("wget -qO- localhost:{}", server.port));
    let entry = format!("localhost:{}", listed.port);
    world.run(&["net", "a", "allow", &entry]).says(&format!("`host_ports: [{}]`", listed.port)).ok();
    fetch(&listed).fails();
    for mode in ["open", "ask", "allowlist", "none"] {
        world.define("a", &format!("image: {BUSYBOX_IMAGE}\nnetwork: {{mode: {mode}, host_ports: [{}]}}", listed.port));
        assert_eq!(fetch(&listed).ok(), PAGE);
        fetch(&other).fails();
    }
    world.run(&["show", "a"]).prints(&format!("whatever listens at {entry} on this machine"));
    let supervisor = world.supervisor_pid("a");
    crate::support::send_signal(supervisor, rustix::process::Signal::KILL);
    wait_until("it works again", || !crate::support::is_alive(supervisor) && fetch(&listed).status.success());

    let circle = free_loopback_port();
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\nports: [{circle}]\nnetwork: {{host_ports: [{circle}]}}"));
    fetch(&listed).fails().says("leads into the box, so `host_ports` leaves it out");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_terminal_hears_how_to_publish_a_port_that_a_program_listens_on() {
    let world = World::new();
    let service = format!("{{image: {BUSYBOX_IMAGE}, command: [httpd, -f, -p, '2000']}}");
    world.define(
        "a",
        &format!("image: {BUSYBOX_IMAGE}\nports: ['2001:{}']\nservices: {{s: {service}}}", free_loopback_port()),
    );
    let mut terminal =
        Terminal::start(&world.script("a", "httpd -p 2001; httpd -p 127.0.0.1:3000; read _; httpd -p 80; read _"));
    terminal.expect("a listens on port 3000; `litterbox port a 3000` on the host publishes it");
    terminal.send("\n");
    terminal.expect("`litterbox port a 80:8080`");
    assert_eq!(terminal.screen().matches("listens on port").count(), 2);
    assert_eq!(world.sh("a", "httpd -p 4000; sleep 1.5").stderr, "");
}
