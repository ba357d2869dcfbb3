//! Tokens that ask before they write, with the real `gh` and git.

use crate::support::https::{self, TOKEN};
use crate::support::peer::Host;
use crate::support::registry::with_managers;
use crate::support::requests::Request;
use crate::support::{Outcome, Run, Running, Terminal, World};

const VARIABLE: &str = "GH_ENTERPRISE_TOKEN";

struct Scene {
    _server: Running,
    world: World,
    host: String,
}

impl Scene {
    fn new(flags: &[&str]) -> Self {
        let (mut world, host) = (World::new(), Host::reserve());
        https::trust(&mut world, &host);
        let server = https::serve(&world, &host);
        world.define("myproj", &format!("{}env: {{GH_HOST: {}}}", with_managers(&world), host.name));
        let scene = Self { _server: server, world, host: host.name };
        scene.set(flags);
        scene
    }

    fn set(&self, flags: &[&str]) {
        let set = ["secret", "set", "myproj", VARIABLE, "--host", &self.host, "--store", "file"];
        self.world.litterbox(&set).args(flags).run_with_input(TOKEN).ok();
    }

    fn script(script: &str) -> String {
        format!("set -e; PATH=$PATH:/managers/tools/bin; {script}")
    }

    fn sh(&self, script: &str) -> Outcome {
        self.world.sh("myproj", &Self::script(script))
    }

    fn answering(&self, script: &str, answer: &[&str]) -> (Request, Outcome) {
        self.world.answering("myproj", &Self::script(script), answer)
    }

    /// Each request since the last call: its method, its path, whether it had the token, and whether a mutation.
    fn seen(&self) -> String {
        self.world.host_sh("cat api; : >api").ok()
    }

    fn writes(&self) -> serde_json::Value {
        self.world.run(&["secret", "list", "myproj", "--json"]).json()[0]["writes"].clone()
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn gh_reads_with_no_prompt_and_asks_once_to_write() {
    let scene = Scene::new(&["--writes", "ask"]);
    let host = &scene.host;
    scene
        .sh("gh api repos/me/app; gh api graphql -f query='query($a: Int) { viewer { login } }' -F a=1; gh repo list")
        .ok();
    assert!(scene.seen().starts_with("GET /api/v3/repos/me/app True False\nPOST /api/graphql True False\n"));

    let (request, denied) = scene.answering("gh repo delete me/app --yes", &["deny"]);
    assert_eq!(request.summary, format!("myproj wants to DELETE {host}/api/v3/repos/me/app with {VARIABLE}"));
    denied.fails().says("denied");
    for (write, named) in [
        ("gh api repos/me/app -H 'X-HTTP-Method-Override: DELETE'", "DELETE or GET"),
        ("gh api graphql -f query='mutation { a: deleteIssue(input: {}) { id } }'", "(mutation deleteIssue)"),
        ("gh api graphql -f query='{ cut'", "POST"),
        ("gh api graphql -X GET -f query='mutation { deleteIssue }'", "(mutation deleteIssue)"),
        (
            "printf 0000 | gh api repos/me/app/forks --input - -H 'Content-Type: application/x-git-receive-pack-request'",
            "POST",
        ),
    ] {
        let (request, denied) = scene.answering(write, &["deny"]);
        assert!(request.summary.contains(named), "{}", request.summary);
        denied.fails();
    }
    let as_git =
        "gh api repos/me/app/statuses/git-upload-pack -f a=b -H 'Content-Type: application/x-git-upload-pack-request'";
    scene.answering(as_git, &["deny"]).1.fails();
    assert_eq!(scene.seen(), "");
    scene.answering("gh repo delete me/app --yes", &["approve"]).1.ok();
    assert_eq!(scene.seen(), "DELETE /api/v3/repos/me/app True False");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn always_covers_one_method_and_pattern_or_one_mutation() {
    let scene = Scene::new(&["--writes", "ask"]);
    let (comment, mutation) = ("gh api -f body=a repos/me/app/issues", "gh api graphql -f query=mutation");
    scene.answering(&format!("{comment}/1/comments"), &["approve", "--always"]).1.ok();
    scene.answering(&format!("{mutation}{{addComment}}"), &["approve", "--always"]).1.ok();
    scene.world.run(&["stop", "myproj"]).ok();
    scene.sh(&format!("{comment}/22/comments; {mutation}'{{addComment(a: 1)}}'")).ok();
    scene.world.run(&["grants"]).prints("/api/v3/repos/me/app/issues/*/comments");
    scene.seen();
    for other in [
        format!("{comment}/22/comments -X DELETE"),
        format!("{comment}/22/comments?action=delete"),
        format!("curl -f -d _method=DELETE -u u:${VARIABLE} https://$GH_HOST/api/v3/repos/me/app/issues/2/comments"),
        "gh api -f body=a repos/me/other/issues/1/comments".to_owned(),
        format!("{mutation}'{{addComment: deleteIssue}}'"),
    ] {
        scene.answering(&other, &["deny"]).1.fails();
    }
    scene.set(&["--writes", "deny"]);
    scene.sh(&format!("{comment}/22/comments")).fails();
    assert_eq!(scene.seen(), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_read_only_token_fetches_but_neither_writes_nor_pushes_and_stays_so() {
    let scene = Scene::new(&["--writes", "deny", "--allow-write", "POST /api/v3/markdown"]);
    let world = &scene.world;
    world.host_sh("git init -q --bare app.git && git -C app.git config http.receivepack true").ok();
    let clone = format!(
        "git clone -q https://u:${VARIABLE}@$GH_HOST/app.git; cd app; git -c user.name=a -c user.email=a commit -qm a --allow-empty"
    );
    scene.sh(&format!("{clone}; gh api markdown -f text=a")).ok();
    scene.seen();
    scene.set(&[]);
    scene.sh("gh repo delete me/app --yes").fails().says("is read-only");
    scene.sh("cd app; git push origin HEAD").fails().says("is read-only");
    assert_eq!((scene.seen(), world.host_sh("git -C app.git for-each-ref").ok()), (String::new(), String::new()));
    world.run(&["show", "myproj"]).prints("every write but POST /api/v3/markdown is refused");
    world.run(&["fork", "myproj", "twin"]).ok();
    world.run(&["secret", "list", "twin"]).prints("deny");

    scene.set(&["--writes", "ask"]);
    let (request, pushed) = scene.answering("cd app; git push origin HEAD; git fetch", &["approve"]);
    assert_eq!((pushed.ok(), &request.json["kind"]), (String::new(), &"push".into()));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn without_the_flag_writes_pass_and_a_terminal_offers_the_choice() {
    let scene = Scene::new(&[]);
    scene.sh("gh repo delete me/app --yes").ok();
    assert_eq!(scene.writes(), "allow");
    scene.world.run(&["secret", "remove", "myproj", VARIABLE]).ok();
    let set = ["secret", "set", "myproj", VARIABLE, "--host", &scene.host, "--store", "file"];
    let mut terminal = Terminal::start(&scene.world.litterbox(&set));
    terminal.type_secret("Value of", TOKEN);
    terminal.expect("ask, allow or deny?");
    terminal.send("ask\n");
    assert!(terminal.wait().success());
    assert_eq!(scene.writes(), "ask");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_registrys_mark_lifts_no_limit_of_a_token() {
    let scene = Scene::new(&["--writes", "deny"]);
    let registries = format!("network: {{registries: [{{kind: npm, url: 'https://{}/api/app'}}]}}", scene.host);
    scene.world.define("myproj", &format!("template: base\nquarantine: 3d\n{registries}"));
    let login = format!("curl -X PUT -u u:${VARIABLE} https://{}/api/app/-/user/org.couchdb.user:x", scene.host);
    scene.sh(&login).prints("is read-only");
    assert!(!scene.seen().contains("PUT"));
}
