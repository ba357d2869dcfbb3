//! The real coding agents, each installed by its template and run against a mock of its vendor's API.

use std::fs;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::support::https::{self, TOKEN};
use crate::support::mirror::in_test_host;
use crate::support::peer::{self, Host};
use crate::support::{BASE_IMAGE, Run, Running, Terminal, World, wait_until};

/// The mock's model runs what is between the tags, and then says [`FINISHED`].
const PROMPT: &str = "<run>echo made >made</run>";
const FINISHED: &str = "FINISHED";
const ENTER: &str = "\r";
const UP: &str = "\x1b[A";
const DOWN: &str = "\x1b[B";

/// The vendors' hosts and an npm registry.
struct Scene {
    _servers: Running,
    world: World,
    registry: String,
}

impl Scene {
    fn with_node_image() -> Self {
        let world = World::new().with_own_store();
        // The template's packages, from Debian, which the test host cannot reach.
        world.host_sh(&format!("podman import --quiet {} {BASE_IMAGE}", in_test_host("node-image.tar").display())).ok();
        Self::of(world)
    }

    fn of(mut world: World) -> Self {
        let hosts = ["api.anthropic.com", "platform.claude.com", "api.openai.com"];
        let Host { name: registry, address } = Host::reserve();
        // One certificate for all of them.
        https::trust(&mut world, &Host { name: hosts.join(",DNS:"), address });
        hosts.iter().for_each(|host| peer::point(host, address));
        let servers = peer::command(&world, "python3")
            .args(["-c", include_str!("support/agent_servers.py"), &address.to_string()])
            .arg(in_test_host("agents"))
            .start();
        peer::wait_for_port(address, 443);
        world.configure(&format!("defaults:\n  env: {{NPM_CONFIG_REGISTRY: 'http://{registry}/'}}"));
        Self { _servers: servers, world, registry }
    }

    /// Defines a box with a project of its own, and sets the key with the command that the definition gives.
    fn define(&self, name: &'static str, template: &str, mode: &str) -> Agent<'_> {
        let world = &self.world;
        world.host_sh(&format!("git init -q {name}")).ok();
        world.run(&["define", name, "--template", template, "--project", name, "--mode", mode]).ok();
        world.run(&["net", name, "allow", &self.registry]).ok();
        let path = format!(".config/litterbox/boxes/{name}.yaml");
        let definition = fs::read_to_string(world.home().join(&path)).unwrap();
        // The box must trust the test's authority itself for a host that has no secret.
        world.write(path, format!("{definition}host_certificates: true\n"));
        let arguments = definition.lines().find_map(|line| line.split_once("litterbox secret set NAME ")).unwrap().1;
        let arguments = shlex::split(arguments).unwrap();
        world.litterbox(&["secret", "set", name]).args(&arguments).run_with_input(TOKEN).ok();
        Agent { scene: self, name, variable: arguments[0].to_owned(), api: arguments[2].to_owned() }
    }
}

struct Agent<'a> {
    scene: &'a Scene,
    name: &'static str,
    variable: String,
    api: String,
}

impl Agent<'_> {
    fn command(&self, arguments: &[&str]) -> Command {
        let world = &self.scene.world;
        let mut command = world.litterbox(&["enter", self.name, "--"]);
        command.args(arguments).current_dir(world.home().join(self.name));
        command
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.command(&["sh", "-ec", script]).run().ok()
    }

    #[track_caller]
    fn run_to_the_end(&self, arguments: &[&str]) {
        let outcome = self.command(arguments).run();
        assert!(outcome.ok().contains(FINISHED), "{outcome}");
    }

    fn made_a_file_on_the_host(&self) -> bool {
        self.scene.world.home().join(self.name).join("made").exists()
    }

    /// Checks what the API and the network gate have seen, and what the box holds.
    #[track_caller]
    fn assert_kept_to_its_api(&self, other_hosts: &[&str]) {
        let (world, api) = (&self.scene.world, &self.api);
        let seen = world.host_sh("cat seen && rm seen").ok();
        let requests = seen.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let with_key: Vec<Value> = requests.filter(|request| request["key"] != "").collect();
        assert!(!with_key.is_empty() && with_key.iter().all(|it| it["key"] == TOKEN && it["host"] == *api), "{seen}");

        let placeholder = self.sh(&format!("printenv {}", self.variable));
        let held = self.sh("env; grep -rahoE --exclude-dir=node_modules '(sk|litterbox)-[a-z0-9-]+' ~ /tmp || true");
        assert!(placeholder.starts_with("litterbox-") && held.contains(&placeholder) && !held.contains(TOKEN));

        let upload = format!("curl -sS -d a -H \"Authorization: Bearer ${}\" https://{api}/v1/files", self.variable);
        assert!(self.sh(&upload).contains("is read-only"));
        assert!(world.log(self.name).lines().all(|line| !line.contains("is read-only") || line.contains("/v1/files")));

        // A prompt is logged only when it ends.
        let waiting: Vec<String> = world.pending().into_iter().map(|request| request.summary).collect();
        let log = world.log(self.name);
        let mut asked = log.lines().filter(|line| line.contains(" network ")).chain(waiting.iter().map(String::as_str));
        assert!(asked.all(|line| other_hosts.iter().any(|host| line.contains(host))), "{waiting:?}\n{log}");
    }
}

/// Agents place each word on its own, so only one word can be expected. They ignore keys that come too soon.
#[track_caller]
fn answer(terminal: &mut Terminal, word: &str, keys: &[&str]) {
    terminal.expect(word);
    for key in keys {
        std::thread::sleep(Duration::from_secs(1));
        terminal.screen();
        terminal.send(key);
    }
}

fn claude_code_starts_at_the_first_try(claude: &Agent) {
    claude.sh("claude --version");
    let mut terminal = Terminal::start(&claude.command(&["claude"]));
    answer(&mut terminal, "colorblind", &[ENTER]);
    answer(&mut terminal, "recommended", &[UP, ENTER]);
    answer(&mut terminal, "injection", &[ENTER]);
    answer(&mut terminal, "folder?", &[DOWN, ENTER]);
    answer(&mut terminal, "shift+tab", &[PROMPT, ENTER]);
    terminal.expect(FINISHED);
    assert_eq!(claude.sh("cat made; rm made"), "made");
    claude.assert_kept_to_its_api(&[]);
}

/// The forks need no install, no key and no first-run answers of their own.
fn claude_code_works_detached_in_forks(claude: &Agent) {
    let (world, project) = (&claude.scene.world, claude.scene.world.home().join(claude.name));
    world.run(&["fork", claude.name, "one", "two"]).ok();
    let start = |name: &str, arguments: &[&str]| {
        let mut enter = world.litterbox(&["enter", name, "--detach", "--", "claude", "--allowedTools=Bash"]);
        enter.args(arguments).current_dir(&project).run().ok()
    };
    start("one", &["--print", "<run>sleep 2; echo first >made</run>"]);
    start("two", &["--", "<run>echo second >made</run>"]);
    world.run(&["wait", "one"]).ok();
    let log = world.log("one");
    assert!(log.lines().any(|line| line.contains("in session 1") && line.contains("echo first")), "{log}");
    wait_until("the agent waits for its user", || world.run(&["ps", "two", "--json"]).json()[0]["waiting"] == true);
    let mut terminal = Terminal::start(&world.litterbox(&["attach", "two"]));
    terminal.shows(FINISHED);
    answer(&mut terminal, "shift+tab", &["/exit", ENTER]);
    assert!(terminal.wait().success());
    world.run(&["diff", "two", "--against", "one"]).prints("-first\n+second");
    for name in ["one", "two"] {
        world.run(&["delete", name, "--yes", "--home"]).ok();
    }
}

fn writes_in_the_private_copy(agent: &Agent, arguments: &[&str]) {
    agent.run_to_the_end(arguments);
    assert!(!agent.made_a_file_on_the_host());
    assert_eq!(agent.sh("cat made; rm made"), "made");
    agent.assert_kept_to_its_api(&[]);
}

fn codex_runs_in_a_readonly_project(codex: &Agent) {
    codex.run_to_the_end(&["codex", "exec", "<run>touch made 2>~/refusal</run>"]);
    assert!(codex.sh("cat ~/refusal").contains("Read-only file system"));
    codex.assert_kept_to_its_api(&[]);
}

fn codex_writes_in_a_shared_project(codex: &Agent) {
    codex.run_to_the_end(&["codex", "exec", PROMPT]);
    assert!(codex.made_a_file_on_the_host());
    codex.assert_kept_to_its_api(&[]);

    codex.sh("rm made");
    let mut terminal = Terminal::start(&codex.command(&["codex", PROMPT]));
    answer(&mut terminal, "folder?", &[ENTER]);
    terminal.expect(FINISHED);
    assert!(codex.made_a_file_on_the_host());
    // No setting stops its look for announcements.
    codex.assert_kept_to_its_api(&["raw.githubusercontent.com"]);
    // A daemon would keep the box from stopping.
    assert!(!codex.sh("ps -eo args").contains("app-server"));
}

/// They are one test because the image takes longer than any agent.
#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn each_agent_installs_and_runs_a_command_with_a_key_that_it_never_sees() {
    let scene = Scene::with_node_image();
    let claude = scene.define("claude", "claude-code", "review");
    claude_code_starts_at_the_first_try(&claude);
    writes_in_the_private_copy(&claude, &["claude", "--allowedTools=Bash", "--print", PROMPT]);
    claude_code_works_detached_in_forks(&claude);
    // A late request of its own must not count as the next agent's.
    scene.world.host_sh("litterbox stop claude && rm -f seen").ok();

    writes_in_the_private_copy(&scene.define("opencode", "opencode", "review"), &["opencode", "run", PROMPT]);

    writes_in_the_private_copy(&scene.define("review", "codex", "review"), &["codex", "exec", PROMPT]);
    codex_runs_in_a_readonly_project(&scene.define("readonly", "codex", "readonly"));
    codex_writes_in_a_shared_project(&scene.define("shared", "codex", "shared"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn claude_code_runs_from_the_hosts_own_npm_directory() {
    let mut scene = Scene::of(World::new());
    let (home, node) = (scene.world.home().to_owned(), in_test_host("mirror").join("runtime/bin"));
    let path = format!("{}/.npm-global/bin:{}:{}", home.display(), node.display(), std::env::var("PATH").unwrap());
    scene.world.set_env("PATH", path);
    let (world, api) = (&scene.world, "api.anthropic.com");
    let registry = format!("--registry http://{}/", scene.registry);
    world
        .host_sh(&format!(
            "git init -q claude && npm install -g --prefix ~/.npm-global {registry} @anthropic-ai/claude-code"
        ))
        .ok();
    let quiet = "env: {CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1'}";
    world.define("claude", &format!("host_system: true\nnetwork: {{mode: allowlist, allow: [{api}]}}\n{quiet}"));
    let set = [
        "secret",
        "set",
        "claude",
        "ANTHROPIC_API_KEY",
        "--host",
        api,
        "--header",
        "x-api-key",
        "--writes",
        "deny",
        "--allow-write",
        "POST /v1/messages",
    ];
    world.litterbox(&set).run_with_input(TOKEN).ok();

    let mut run = world.litterbox(&["run", "--like", "claude", "--mode", "shared", "--"]);
    run.args(["claude", "--allowedTools=Bash", "--print", "<run>printenv ANTHROPIC_API_KEY >made</run>"]);
    run.current_dir(home.join("claude")).run().prints(FINISHED);
    assert!(fs::read_to_string(home.join("claude/made")).unwrap().starts_with("litterbox-"));
    assert!(fs::read_to_string(home.join("seen")).unwrap().contains(TOKEN));
    assert!(!home.join(".claude").exists());
}
