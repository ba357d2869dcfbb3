//! Keys and the approval queue, as a host terminal sees them.

use serde_json::Value;

use super::{Outcome, Run, World, wait_for};

pub const PASSPHRASE: &str = "100% correct horse";

/// Makes an SSH signature in a box, with the first key in its agent.
pub fn sign(namespace: &str) -> String {
    format!("ssh-add -L | head -1 >/tmp/key$$.pub && echo text | ssh-keygen -Y sign -n {namespace} -f /tmp/key$$.pub")
}

pub struct Request {
    pub id: String,
    pub summary: String,
    pub json: Value,
}

impl World {
    /// A running box `myproj` with the key `work`, which has no passphrase.
    pub fn with_key() -> Self {
        let world = Self::with_box("myproj");
        world.run(&["keys", "generate", "work", "--no-passphrase"]).ok();
        world.run(&["keys", "attach", "work", "myproj"]).ok();
        world
    }

    /// As [`Self::with_key`], with [`PASSPHRASE`].
    pub fn with_locked_key() -> Self {
        let world = Self::with_box("myproj");
        world.litterbox(&["keys", "generate", "work", "--passphrase-stdin"]).run_with_input(PASSPHRASE).ok();
        world.run(&["keys", "attach", "work", "myproj"]).ok();
        world
    }

    pub fn add_box_with_key(&self, name: &str) {
        self.add_box(name);
        self.run(&["keys", "attach", "work", name]).ok();
    }

    pub fn configure(&self, yaml: &str) {
        self.write(".config/litterbox/config.yaml", format!("version: 1\n{yaml}\n"));
    }

    pub fn pending(&self) -> Vec<Request> {
        let request = |json: &Value| Request {
            id: json["id"].to_string(),
            summary: json["summary"].as_str().unwrap().to_owned(),
            json: json.clone(),
        };
        self.run(&["pending", "--json"]).json().as_array().unwrap().iter().map(request).collect()
    }

    #[track_caller]
    pub fn requests(&self, count: usize) -> Vec<Request> {
        wait_for(&format!("{count} waiting requests"), || Some(self.pending()).filter(|all| all.len() == count))
    }

    /// Waits until exactly one request waits.
    #[track_caller]
    pub fn request(&self) -> Request {
        self.requests(1).remove(0)
    }

    /// Runs a script that asks once, and answers with a command such as `["approve", "--for", "15m"]`.
    #[track_caller]
    pub fn answering(&self, name: &str, script: &str, answer: &[&str]) -> (Request, Outcome) {
        let running = self.script(name, script).start();
        let request = self.request();
        self.litterbox(answer).arg(&request.id).run().ok();
        (request, running.finish())
    }

    pub fn log(&self, name: &str) -> String {
        self.run(&["log", name]).ok()
    }
}
