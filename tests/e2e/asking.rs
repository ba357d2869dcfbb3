//! Prompts on a real desktop: notifications and pinentry dialogs.

use crate::support::desktop::{Desktop, read_the_prompt};
use crate::support::requests::{PASSPHRASE, sign};
use crate::support::sshd::Sshd;
use crate::support::{Run, World, wait_for, wait_until};

const NOTIFICATIONS: &str = "org.freedesktop.Notifications";
const DIALOG: &str = "Litterbox";

/// Runs `script` four times: denied, dismissed, ignored and allowed. `has_happened` tells its effect.
fn only_allow_lets_it_happen(
    world: &World,
    desktop: &Desktop,
    script: &str,
    text: &str,
    has_happened: impl Fn() -> bool,
) {
    let running = world.script("myproj", script).start();
    desktop.invoke(world, desktop.notification(world, text).0, "deny");
    running.finish().fails();
    wait_until("the prompt's end", || desktop.notifications(world).is_empty());

    let running = world.script("myproj", script).start();
    desktop.notification(world, text);
    desktop.dismiss(world);
    running.finish().fails();

    world.configure("pinentry: /no/such/program\napproval_timeout: 2s");
    world.sh("myproj", script).fails();
    wait_until("the prompt's withdrawal", || desktop.notifications(world).is_empty());
    assert!(world.log("myproj").contains("no answer in 2s") && !has_happened());

    world.configure("pinentry: /no/such/program");
    let running = world.script("myproj", script).start();
    let (id, fields) = desktop.notification(world, text);
    assert!(fields.contains(&format!("litterbox approve {}", world.request().id)), "{fields}");
    read_the_prompt();
    desktop.invoke(world, id, "once");
    running.finish().ok();
    assert!(has_happened());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_push_lands_only_on_allow() {
    let mut world = World::with_key();
    let desktop = Desktop::with_mako(&mut world);
    let sshd = Sshd::known(&world);
    let text = format!("myproj wants to push to {}{}/repo with key work", sshd.host, sshd.dir.display());
    only_allow_lets_it_happen(&world, &desktop, &sshd.push("one"), &text, || sshd.newest_commit(&world) == "one");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn where_the_server_draws_buttons_a_click_answers() {
    const SERVER: &str = "env GDK_BACKEND=x11 /usr/lib/notification-daemon/notification-daemon";
    const WINDOW: &str = "xdotool search --onlyvisible --class notification-daemon";
    // Pixels from the window's left edge. The buttons are in one row, a fixed way above its bottom.
    let (deny, allow_once) = (90, 180);
    let mut world = World::with_key();
    let desktop = Desktop::start(&mut world).serving(&world, SERVER, NOTIFICATIONS);
    world.configure("pinentry: pinentry-gtk-2");
    let sshd = Sshd::known(&world);
    for (button, newest_commit) in [(deny, ""), (allow_once, "one")] {
        let running = world.script("myproj", &sshd.push("one")).start();
        wait_until("the notification", || world.host_sh(WINDOW).status.success());
        read_the_prompt();
        assert!(!desktop.has_window(&world, DIALOG));
        let click = format!("xdotool mousemove $((X + {button})) $((Y + HEIGHT - 38)) sleep 0.2 click 1");
        world.host_sh(&format!("eval $({WINDOW} getwindowgeometry --shell) && {click}")).ok();
        running.finish();
        assert_eq!(sshd.newest_commit(&world), newest_commit);
        wait_until("the notification's end", || !world.host_sh(WINDOW).status.success());
    }
    assert_eq!(world.log("myproj").matches("answered on the desktop").count(), 2);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_server_that_fires_an_action_at_any_click_allows_nothing() {
    let mut world = World::with_key();
    let server = world.write("clicked_server.py", include_str!("support/clicked_server.py"));
    let _desktop =
        Desktop::start(&mut world).serving(&world, &format!("/usr/bin/python3 {}", server.display()), NOTIFICATIONS);
    for (name, action, is_allowed) in [
        ("gnome-shell", "once", true),
        ("gnome-shell", "first", false),
        ("cosmic", "first", false),
        ("cosmic", "once", false),
    ] {
        world.write("server.json", serde_json::json!({"name": name, "action": action}).to_string());
        assert_eq!(world.sh("myproj", &sign("git")).status.success(), is_allowed, "{name} {action}");
    }
    assert_eq!(world.log("myproj").matches("answered on the desktop").count(), 4);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_commit_is_signed_only_on_allow() {
    let mut world = World::with_key();
    let desktop = Desktop::with_mako(&mut world);
    let prepare = r#"git init -q ~/repo && cd ~/repo && git config user.name T && git config user.email t@example.test &&
        git config gpg.format ssh && git config gpg.ssh.defaultKeyCommand 'ssh-add -L' &&
        echo "t@example.test $(ssh-add -L)" >~/signers && git config gpg.ssh.allowedSignersFile ~/signers"#;
    world.sh("myproj", prepare).ok();
    let text = "myproj wants to make a git signature with key work";
    let verifies = || world.sh("myproj", "git -C ~/repo verify-commit HEAD").status.success();
    only_allow_lets_it_happen(&world, &desktop, "git -C ~/repo commit -S --allow-empty -m one", text, verifies);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_allow_counts_only_from_the_server_and_not_at_once() {
    let mut world = World::with_key();
    let desktop = Desktop::with_mako(&mut world);
    let running = world.script("myproj", &sign("git")).start();
    // Allows are sent blindly, so that the first to land does so within moments of the showing.
    let click = "dbus-send --print-reply --dest=org.freedesktop.Notifications /fr/emersion/Mako fr.emersion.Mako.InvokeAction uint32:1 string:once";
    let clicking = world.command("sh").args(["-c", &format!("while :; do {click}; done >/dev/null 2>&1")]).start();
    let id =
        wait_for("a second showing", || desktop.notifications(&world).iter().map(|shown| shown.0).find(|id| *id > 1));
    drop(clicking);
    let request = world.request();

    read_the_prompt();
    let forge = format!(
        "for to in $(dbus-send --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.ListNames | grep -o ':1[.0-9]*'); do
           dbus-send --type=signal --dest=$to /org/freedesktop/Notifications {NOTIFICATIONS}.ActionInvoked uint32:{id} string:once
         done
         dbus-send --type=signal /org/freedesktop/Notifications {NOTIFICATIONS}.ActionInvoked uint32:{id} string:once"
    );
    world.host_sh(&forge).ok();
    desktop.invoke(&world, id, "default");
    read_the_prompt();
    assert_eq!(world.request().id, request.id);
    desktop.invoke(&world, id, "15m");
    running.finish().ok();
    world.sh("myproj", &sign("git")).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_prompt_passes_do_not_disturb() {
    let mut world = World::with_key();
    world.write("quiet", "invisible=1\n[urgency=critical]\ninvisible=0\non-notify=exec touch ~/shown\n");
    let _desktop = Desktop::start(&mut world).serving(&world, "mako --config quiet", NOTIFICATIONS);
    let _waiting = world.script("myproj", &sign("git")).start();
    world.request();
    wait_until("a critical notification", || world.home().join("shown").exists());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_client_that_gives_up_withdraws_its_prompt() {
    let mut world = World::with_key();
    let desktop = Desktop::with_mako(&mut world);
    world.configure("pinentry: pinentry-gtk-2");
    let running = world.script("myproj", &sign("\"$(printf '<b>&\\nx')\"")).start();
    desktop.notification(&world, r#"namespace "&lt;b&gt;&amp;\nx" with key work"#);
    wait_until("the dialog", || desktop.has_window(&world, DIALOG));
    let request = world.request();
    drop(running);
    wait_until("an empty desktop", || desktop.notifications(&world).is_empty() && !desktop.has_window(&world, DIALOG));
    world.run(&["approve", &request.id]).fails().says("not waiting");
    assert!(world.log("myproj").contains("withdrawn"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_flood_is_one_prompt_that_can_deny_it_all() {
    let mut world = World::with_key();
    let desktop = Desktop::with_mako(&mut world);
    let first = world.script("myproj", &sign("git")).start();
    let (id, _) = desktop.notification(&world, "git signature");
    let rest: Vec<_> = (0..5).map(|_| world.script("myproj", &sign("git")).start()).collect();
    world.requests(6);
    assert_eq!(desktop.notification(&world, "git signature").0, id);
    desktop.invoke(&world, id, "deny");
    first.finish().fails();
    let (next, fields) = desktop.notification(&world, "4 more waiting");
    assert!(next != id && fields.contains("Deny all"), "{fields}");
    desktop.invoke(&world, next, "deny");
    for running in rest {
        running.finish().fails();
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn under_dunst_a_dialog_asks_and_unlocks_and_its_default_is_deny() {
    let mut world = World::with_locked_key();
    let desktop = Desktop::start(&mut world).serving(&world, "dunst", NOTIFICATIONS);
    world.configure("pinentry: pinentry-gtk-2");
    for stray_key in ["Return", "space", "Escape"] {
        let running = world.script("myproj", &sign("git")).start();
        desktop.type_into(&world, DIALOG, &["-k", stray_key]);
        running.finish().fails();
    }
    assert_eq!(world.log("myproj").matches("answered on the desktop").count(), 3);

    let allow_once = ["-k", "Tab", "-k", "Tab", "-k", "Return"];
    let running = world.script("myproj", &sign("git")).start();
    desktop.type_into(&world, DIALOG, &allow_once);
    desktop.type_into(&world, "Litterbox key", &[PASSPHRASE, "-k", "Return"]);
    running.finish().ok();

    let running = world.script("myproj", &sign("git")).start();
    desktop.type_into(&world, DIALOG, &["-k", "Tab", "-k", "Return"]);
    running.finish().ok();
    world.sh("myproj", &sign("git")).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn where_enter_would_press_ok_an_allow_must_be_typed() {
    let mut world = World::with_key();
    let desktop = Desktop::start(&mut world).serving(
        &world,
        "env GDK_BACKEND=x11 /usr/libexec/gcr-prompter",
        "org.gnome.keyring.SystemPrompter",
    );
    world.configure("pinentry: pinentry-gnome3");
    for (keys, allows) in [(&["yes", "-k", "Return"][..], false), (&["once", "-k", "Return"], true)] {
        let running = world.script("myproj", &sign("git")).start();
        desktop.type_into(&world, DIALOG, keys);
        assert_eq!(running.finish().status.success(), allows);
    }
    assert_eq!(world.log("myproj").matches("answered on the desktop").count(), 2);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_terminal_pinentry_is_never_used() {
    let mut world = World::with_key();
    let desktop = Desktop::with_mako(&mut world);
    world.configure("pinentry: pinentry-curses");
    let _running = world.script("myproj", &sign("git")).start();
    let (_, fields) = desktop.notification(&world, "git signature");
    assert!(fields.contains("litterbox approve") && !fields.contains("dialog"), "{fields}");
}
