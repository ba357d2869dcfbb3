//! A project in `~/p`, and a box `b` with a private copy of it.

use super::{BASE_IMAGE, Outcome, Run, World};

pub struct Project {
    pub world: World,
}

impl Project {
    /// A repository whose one commit has `f`, with the lines 1 to 20, and a `.gitignore`. Then `script` runs there.
    pub fn new(script: &str) -> Self {
        Self::with(script, &format!("image: {BASE_IMAGE}\nproject: {{path: ~/p}}"))
    }

    pub fn with(script: &str, definition: &str) -> Self {
        Self::in_world(World::new(), script, definition)
    }

    pub fn in_world(world: World, script: &str, definition: &str) -> Self {
        world.write(".gitconfig", "[user]\nname = T\nemail = t@example.test\n");
        world.write("p/.gitignore", ".env\ndist\n");
        world.define("b", definition);
        let project = Self { world };
        project.host(&format!("seq 20 >f; git init -qb main; git add .; git commit -qm first; {script}"));
        project.world.sh("b", "true").ok();
        project
    }

    /// Also gives both sides a remote, which lies in the box's home.
    pub fn with_origin() -> Self {
        let project = Self::new("");
        project.inside("git init -q --bare -b main ~/origin; git remote add origin ~/origin; git push -qu origin main");
        project.host(
            "git remote add origin ~/.local/share/litterbox/homes/b/origin; git fetch -q; git branch -qu origin/main",
        );
        project
    }

    #[track_caller]
    pub fn host(&self, script: &str) -> String {
        self.world.host_sh(&format!("set -e; cd p; {script}")).ok()
    }

    pub fn try_inside(&self, script: &str) -> Outcome {
        self.world.script("b", &format!("set -e; {script}")).current_dir(self.world.home().join("p")).run()
    }

    #[track_caller]
    pub fn inside(&self, script: &str) -> String {
        self.try_inside(script).ok()
    }

    /// `litterbox`, in the project.
    pub fn run(&self, arguments: &str) -> Outcome {
        self.world.litterbox(&arguments.split(' ').collect::<Vec<_>>()).current_dir(self.world.home().join("p")).run()
    }

    /// The paths, between spaces.
    #[track_caller]
    pub fn pending(&self) -> String {
        let report = self.run("diff b --stat --json").json();
        report["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["path"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    }
}
