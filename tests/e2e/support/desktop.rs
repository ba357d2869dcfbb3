//! A real desktop: headless sway on a private session bus, with a notification server.

use std::fs;
use std::time::Duration;

use super::{Run, Running, World, wait_for, wait_until};

/// No service directories, so that nothing starts which the test did not ask for.
const BUS_CONFIG: &str = r#"<busconfig><type>session</type><listen>unix:tmpdir=/tmp</listen>
<policy context="default"><allow send_destination="*" eavesdrop="true"/><allow eavesdrop="true"/><allow own="*"/></policy>
</busconfig>"#;
const SWAY_CONFIG: &str = r#"
xwayland force
output * resolution 1000x600
for_window [class=".*"] floating enable
exec echo "$WAYLAND_DISPLAY $DISPLAY $SWAYSOCK" >"$HOME/session.new" && mv "$HOME/session.new" "$HOME/session"
"#;

/// Longer than the half second in which an Allow is ignored.
pub fn read_the_prompt() {
    std::thread::sleep(Duration::from_millis(900));
}

pub struct Desktop {
    programs: Vec<Running>,
}

impl Desktop {
    /// From now on the world's commands run in this session. No dialog can be shown until a test names a pinentry.
    pub fn start(world: &mut World) -> Self {
        world.configure("pinentry: /no/such/program");
        let socket = world.runtime_dir().join("session-bus");
        let address = format!("unix:path={}", socket.display());
        let config = world.write("bus.conf", BUS_CONFIG);
        let bus = world.command("dbus-daemon").args(["--address", &address, "--config-file"]).arg(config).start();
        wait_until("the session bus", || socket.exists());
        world.set_env("DBUS_SESSION_BUS_ADDRESS", address);
        world.set_env("NO_AT_BRIDGE", "1");

        let headless = [("WLR_BACKENDS", "headless"), ("WLR_RENDERER", "pixman"), ("WLR_LIBINPUT_NO_DEVICES", "1")];
        let sway = world.command("sway").envs(headless).arg("-c").arg(world.write("sway.conf", SWAY_CONFIG)).start();
        let session = wait_for("sway", || fs::read_to_string(world.home().join("session")).ok());
        for (name, value) in ["WAYLAND_DISPLAY", "DISPLAY", "SWAYSOCK"].into_iter().zip(session.split_whitespace()) {
            world.set_env(name, value);
        }
        // A seat without a keyboard gives no window the focus.
        let keyboard = world.command("wtype").args(["-k", "Shift_L", "-s", "3600000"]).start();
        Self { programs: vec![keyboard, sway, bus] }
    }

    pub fn with_mako(world: &mut World) -> Self {
        Self::start(world).serving(world, "mako", "org.freedesktop.Notifications")
    }

    pub fn with_keyring(world: &mut World) -> Self {
        let keyring = "sh -c 'printf login | exec gnome-keyring-daemon --foreground --unlock --components=secrets'";
        Self::start(world).serving(world, keyring, "org.freedesktop.secrets")
    }

    /// Starts a program and waits until it owns `bus_name`.
    pub fn serving(mut self, world: &World, command: &str, bus_name: &str) -> Self {
        self.programs.insert(0, world.command("sh").args(["-c", &format!("exec {command}")]).start());
        let has_owner = format!("org.freedesktop.DBus.NameHasOwner string:{bus_name}");
        wait_until(command, || call(world, "org.freedesktop.DBus", "/", &has_owner).contains("true"));
        self
    }

    /// What mako shows: each notification's id, and a dump of its fields.
    pub fn notifications(&self, world: &World) -> Vec<(u32, String)> {
        let listing = mako(world, "ListNotifications");
        let with_id = |fields: &str| {
            let id = fields.split_once("string \"id\"").unwrap().1.split_whitespace().nth(2).unwrap();
            (id.parse().unwrap(), fields.to_owned())
        };
        listing.split("string \"app-name\"").skip(1).map(with_id).collect()
    }

    /// Waits until mako shows exactly one notification, and that holds `text`.
    #[track_caller]
    pub fn notification(&self, world: &World, text: &str) -> (u32, String) {
        wait_for(&format!("one notification with {text:?}"), || {
            let mut shown = self.notifications(world);
            shown.pop().filter(|(_, fields)| shown.is_empty() && fields.contains(text))
        })
    }

    pub fn invoke(&self, world: &World, id: u32, action: &str) {
        mako(world, &format!("InvokeAction uint32:{id} string:{action}"));
    }

    pub fn dismiss(&self, world: &World) {
        mako(world, "DismissAllNotifications");
    }

    pub fn has_window(&self, world: &World, title: &str) -> bool {
        world.host_sh("swaymsg -t get_tree").ok().contains(&format!("\"name\": \"{title}\""))
    }

    /// Waits for a window, reads it, and gives wtype's arguments to it.
    #[track_caller]
    pub fn type_into(&self, world: &World, title: &str, keys: &[&str]) {
        wait_until(title, || self.has_window(world, title));
        read_the_prompt();
        world.command("wtype").args(["-s", "300", "-d", "20"]).args(keys).args(["-s", "100"]).run().ok();
    }
}

fn call(world: &World, destination: &str, path: &str, method: &str) -> String {
    world.host_sh(&format!("dbus-send --session --print-reply --dest={destination} {path} {method}")).ok()
}

fn mako(world: &World, method: &str) -> String {
    call(world, "org.freedesktop.Notifications", "/fr/emersion/Mako", &format!("fr.emersion.Mako.{method}"))
}
