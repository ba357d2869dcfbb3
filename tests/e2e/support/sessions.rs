//! Detached sessions.

use super::{World, wait_until};

impl World {
    /// Starts a shell script in a session, and returns its id.
    #[track_caller]
    pub fn detach(&self, name: &str, script: &str) -> String {
        self.run(&["enter", name, "--detach", "--", "sh", "-c", script]).ok()
    }

    /// Waits until the box's first session is in this state.
    #[track_caller]
    pub fn until_session(&self, name: &str, state: &str) {
        wait_until(&format!("{name} is {state}"), || self.run(&["ps", name, "--json"]).json()[0]["state"] == state);
    }
}
