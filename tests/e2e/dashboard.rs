//! `litterbox top` on a terminal of 80×24, and five agents from the fork to the choice.

use std::time::Duration;

use crate::support::desktop::read_the_prompt;
use crate::support::peer::Host;
use crate::support::project::Project;
use crate::support::requests::{PASSPHRASE, sign};
use crate::support::web::{PAGE, WebServer};
use crate::support::{BASE_IMAGE, Run, Terminal, World, wait_until};

const FORKS: [&str; 5] = ["try-1", "try-2", "try-3", "try-4", "try-5"];
const RETURN: &str = "Press Enter to return";

fn top(world: &World) -> Terminal {
    let mut terminal = Terminal::with_size(world.litterbox(&["top"]).env("NO_COLOR", "1"), 24, 80);
    terminal.shows("q quit");
    terminal
}

impl Terminal {
    /// Moves the dashboard's pointer to the first line that has this text.
    #[track_caller]
    fn select(&mut self, text: &str) {
        wait_until(&format!("{text:?} is selected"), || {
            let view = self.view();
            let place = |is: &dyn Fn(&str) -> bool| view.lines().position(is);
            let (pointer, wanted) = (place(&|line| line.starts_with('>')), place(&|line| line.contains(text)));
            if let Some((pointer, wanted)) = pointer.zip(wanted).filter(|(pointer, wanted)| pointer != wanted) {
                self.send(if pointer < wanted { "j" } else { "k" });
                wait_until("the pointer moves", || self.view() != view);
            }
            pointer.is_some() && pointer == wanted
        });
    }

    /// Opens the selected line, and presses a key once `text` has been read.
    #[track_caller]
    fn decide(&mut self, text: &str, key: &str) {
        self.send("\r");
        self.shows(text);
        read_the_prompt();
        self.send(key);
    }

    #[track_caller]
    fn agree(&mut self, question: &str) {
        self.shows(question);
        self.send("y\r");
        self.return_to_dashboard();
    }

    #[track_caller]
    fn return_to_dashboard(&mut self) {
        wait_until("the last line", || self.view().trim_end().lines().last().is_some_and(|it| it.starts_with(RETURN)));
        self.send("\r");
        self.shows("q quit");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn five_agents_work_on_one_repository_and_one_result_is_taken() {
    let agent = r#"sed -i "1s/.*/by $(hostname)/" f; git commit -qam "Work of $(hostname)"
        case $(hostname) in try-4) curl -fsS "http://$1/" >fetched ;; try-2) exec nano notes ;; esac"#;
    let project = Project::with("", &format!("image: {BASE_IMAGE}\nproject: {{path: ~/p}}\nnetwork: ask"));
    let (world, host) = (&project.world, Host::reserve());
    let _server = WebServer::on_peer(world, &host);
    world.script("b", "cat >agent").run_with_input(agent).ok();
    project.run(&format!("fork b {}", FORKS.join(" "))).ok();

    let start = format!(
        "cd p; for box in {}; do litterbox enter $box --detach -- sh /home/user/agent {}; done",
        FORKS.join(" "),
        host.name
    );
    let mut terminal = Terminal::start(world.command("sh").args(["-c", &format!("{start}; litterbox attach try-2")]));
    terminal.shows("GNU nano");
    terminal.send("typed before the terminal went");
    terminal.shows("notes *");
    terminal.shows("terminal went");
    let before = terminal.view();
    terminal.hang_up();
    terminal.wait();

    let mut dashboard = top(world);
    dashboard.shows("? request");
    assert!(dashboard.view().lines().nth(2).unwrap().contains("try-4"), "{}", dashboard.view());
    dashboard.decide(&format!("try-4 wants to connect to {}:80", host.name), "y");
    dashboard.shows("Allowed once.");
    for name in ["try-1", "try-3", "try-4", "try-5"] {
        world.run(&["wait", name]).ok();
    }

    let mut terminal = Terminal::start(&world.litterbox(&["attach", "try-2"]));
    wait_until("the screen is intact", || terminal.view() == before);
    terminal.send("\x13\x18");
    assert!(terminal.wait().success());

    project
        .run("diff try-4 --against try-2")
        .prints("-by try-2\n+by try-4\n")
        .prints(&format!("+{PAGE}"))
        .prints("-typed before");
    dashboard.select("try-4");
    dashboard.decide("+by try-4", "a");
    dashboard.agree("Apply 2 changes?");
    assert_eq!(project.host("head -1 f; cat fetched; test ! -e notes"), format!("by try-4\n{PAGE}"));
    dashboard.select("try-4");
    dashboard.decide("no pending", "c");
    dashboard.agree("Take these commits?");
    assert_eq!(project.host("git log -1 --format=%s litterbox/try-4/try-4"), "Work of try-4");

    dashboard.select("try-1");
    dashboard.decide("+by try-1", "D");
    dashboard.shows("Work of try-1");
    dashboard.agree("Delete try-1");
    for name in ["try-2", "try-3", "try-5"] {
        world.run(&["delete", name, "--yes", "--home"]).ok();
    }
    dashboard.shows("2 boxes");
    assert!(!dashboard.screen().contains("\x1b[38;"));
    dashboard.send("q");
    assert!(dashboard.wait().success() && dashboard.has_initial_modes());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_refusal_is_allowed_a_connection_is_shown_and_changes_are_discarded() {
    let project = Project::with("", &format!("image: {BASE_IMAGE}\nproject: {{path: ~/p}}\nnetwork: allowlist"));
    let (world, host) = (&project.world, Host::reserve());
    let (_server, mut dashboard) = (WebServer::on_peer(world, &host), top(world));
    let fetch = format!("curl -fsS http://{}/", host.name);
    world.sh("b", &fetch).fails();
    dashboard.select("! refused");
    dashboard.decide("not on the allow list", "w");
    wait_until("the refusal has gone", || {
        dashboard.view().contains("The allow-list of b holds") && !dashboard.view().contains("! refused")
    });
    assert_eq!(world.sh("b", &fetch).ok(), PAGE);
    assert!(world.host_sh("cat .config/litterbox/boxes/b.yaml").ok().contains(":80 public"));
    let open = world
        .litterbox(&["enter", "b", "--", "bash", "-c", &format!("exec 3<>/dev/tcp/{}/80; cat", host.name)])
        .start();
    dashboard.shows(&format!("connected    {}:80", host.name));
    open.finish();
    wait_until("the connection has gone", || !dashboard.view().contains("connected"));

    project.inside("echo more >>f; echo new >added; rm .gitignore; sudo sh -c 'mkdir sealed; echo x >sealed/f'");
    wait_until("the count", || dashboard.view().lines().nth(2).unwrap().contains(" 4 "));
    dashboard.select("main");
    dashboard.decide("4 files changed", "x");
    dashboard.agree("Take back 4 changes");
    assert_eq!((project.pending(), project.inside("git status -s")), Default::default());
    project.run("undo --yes").ok();
    wait_until("the count", || dashboard.view().lines().nth(2).unwrap().contains(" 4 "));
    assert_eq!(project.pending(), ".gitignore added f sealed/f");

    project.inside("seq 500000 >long");
    dashboard.decide("too long to show", "a");
    dashboard.send("q");
    dashboard.shows("q quit");
    project.inside("rm long");

    let json = &world.run(&["top", "--json"]).json()[0];
    assert!(
        json["branch"] == "main" && json["pending_changes"] == 4 && json["memory_bytes"].as_u64() > Some(0),
        "{json}"
    );
    world.run(&["top"]).exits(1).says("needs a terminal");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn no_box_shares_the_screen_with_the_dashboard_and_only_the_detach_key_brings_it_back() {
    let world = World::with_locked_key();
    world.configure("detach_key: ctrl-]");
    let beside = "litterbox enter myproj -- sh -c 'touch drawing; sleep 999' & until litterbox enter myproj -- test -e drawing; do :; done";
    Terminal::start(world.command("sh").args(["-c", &format!("{beside}; litterbox top")]))
        .expect("a box is using this terminal");

    let mut dashboard = top(&world);
    world.detach("myproj", r"printf '\033[8m\033[2;3rhid%s' den; read _");
    dashboard.select("session 1");
    dashboard.send("\r");
    dashboard.shows("hidden");
    let signing = world.script("myproj", &sign("git")).start();
    world.request();
    assert!(!dashboard.view().contains("request"));
    dashboard.send("\x1d");
    dashboard.select("? request");
    dashboard.decide("y allow once", "y");
    dashboard.type_secret("Passphrase for key work", PASSPHRASE);
    signing.finish().ok();
    dashboard.return_to_dashboard();

    dashboard.select("session 1");
    dashboard.send("\r");
    dashboard.shows("hidden");
    dashboard.send("\r");
    assert!(dashboard.wait().success() && !dashboard.view().contains("q quit"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_dashboard_sleeps_while_nothing_runs_and_wakes_when_a_box_computes() {
    let project = Project::new("");
    let world = &project.world;
    world.run(&["stop", "b"]).ok();
    let mut dashboard = top(world);
    dashboard.shows("main");
    let pid = dashboard.pid();
    let switches = || world.host_sh(&format!("cat /proc/{pid}/task/*/status | grep ctxt_switches")).ok();
    wait_until("no thread wakes", || {
        let before = switches();
        std::thread::sleep(Duration::from_secs(3));
        switches() == before
    });
    let host = Host::reserve();
    let _server = WebServer::on_peer(world, &host);
    world.detach("b", &format!("bash -c 'exec 3<>/dev/tcp/{}/80; while :; do :; done'", host.name));
    dashboard.shows(&format!("connected    {}:80", host.address));
    wait_until("its share", || {
        let view = dashboard.view();
        view.split_whitespace().filter_map(|word| word.strip_suffix('%')?.parse::<u32>().ok()).any(|share| share > 5)
    });
}
