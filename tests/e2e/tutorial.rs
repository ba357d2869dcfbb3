//! Types docs/tutorial.md on a terminal, and expects the output that it shows.

use crate::support::desktop::{Desktop, read_the_prompt};
use crate::support::mirror::{Mirror, in_test_host};
use crate::support::sshd::Sshd;
use crate::support::{BASE_IMAGE, Terminal, World};

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");
/// Stands for any text.
const GAP: char = '…';

/// A repository on the server, whose tests pass only on the Node.js that it names, and only with a native extension.
fn publish_project(world: &World, sshd: &Sshd) {
    world.write("upstream/.nvmrc", "22\r\n");
    world.write("upstream/.gitignore", "addon.node\n");
    world.write("upstream/README.md", "# App\n");
    let build = r#"g++ -shared -fPIC -I $(dirname $(node -p process.execPath))/../include/node -o addon.node addon.cc"#;
    world.write("upstream/package.json", format!(r#"{{"scripts": {{"pretest": "{build}", "test": "node --test"}}}}"#));
    world.write(
        "upstream/addon.cc",
        "#include <node_api.h>\nNAPI_MODULE_INIT() { napi_value n; napi_create_int32(env, 7, &n); return n; }\n",
    );
    let test = "require('node:test')('runs', () => require('assert').equal(process.version.slice(0, 4) + require('./addon.node'), 'v22.7'))";
    world.write("upstream/app.test.js", test);
    let push = format!("git push -q ~/{}/repo.git main", sshd.host);
    world.host_sh(&format!("cd upstream && git init -qb main && git add . && git commit -qm first && {push}")).ok();
}

/// The lines of its `console` blocks.
fn transcript() -> impl Iterator<Item = &'static str> {
    TUTORIAL.split("```console\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines())
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn one_command_and_two_answers_lead_from_a_clone_to_passing_tests_and_a_confirmed_push() {
    let mut world = World::new().with_own_store();
    // The template's packages, from Debian, which the test host cannot reach.
    world.host_sh(&format!("podman import --quiet {} {BASE_IMAGE}", in_test_host("node-image.tar").display())).ok();
    let (desktop, mirror, sshd) = (Desktop::with_mako(&mut world), Mirror::start(&world), Sshd::known(&world));
    world.configure(&format!("pinentry: /no/such/program\n{}", mirror.defaults()));
    world.write(".gitconfig", "[user]\nname = You\nemail = you@example.test\n");
    let key =
        format!("ssh-keygen -qt ed25519 -N '' -f .ssh/id_ed25519 && cp .ssh/id_ed25519.pub {}/authorized", sshd.host);
    world.host_sh(&key).ok();
    publish_project(&world, &sshd);
    let home = world.home().display().to_string();
    world.set_env(
        "GIT_SSH_COMMAND",
        format!("ssh -i {home}/.ssh/id_ed25519 -o UserKnownHostsFile={home}/.ssh/known_hosts"),
    );
    world.set_env("PS1", "$ ");
    world.set_env("PAGER", "cat");
    world.set_env("NO_COLOR", "1");

    let url = format!("{}@{}:{}/repo.git", sshd.user, sshd.host, sshd.dir.display());
    let (mut terminal, mut typed, mut answers) = (Terminal::start(world.command("bash").arg("--norc")), Vec::new(), 0);
    for line in transcript() {
        let line = line.replace("git@git.example.com:you/app.git", &url).replace("/home/you", &home);
        let command =
            line.strip_prefix("$ ").map(|it| ("", it)).or(line.split_once("$ ").filter(|_| line.starts_with("user@")));
        let answer = line.rsplit_once("] ").filter(|(question, _)| question.contains("? "));
        if let Some((prompt, command)) = command {
            terminal.expect(&format!("{prompt}$ "));
            terminal.send(&format!("{command}\n"));
            typed.push(command.to_owned());
            if command == "git push" {
                assert_eq!((typed.iter().filter(|it| it.starts_with("litterbox")).count(), answers), (1, 2));
                let (id, _) = desktop.notification(&world, "app: push 1 branch");
                assert_eq!(sshd.newest_commit(&world), "first");
                read_the_prompt();
                desktop.invoke(&world, id, "once");
            }
        } else if let Some((question, answer)) = answer {
            terminal.expect(&format!("{question}] "));
            terminal.send(&format!("{answer}\n"));
            answers += 1;
        } else {
            line.split(GAP).map(str::trim).filter(|part| !part.is_empty()).for_each(|part| terminal.expect(part));
        }
    }
    assert_eq!(sshd.newest_commit(&world), "Say hello");
    assert!(typed.contains(&"npm test".to_owned()) && world.home().join("app/notes.txt").exists());
}
