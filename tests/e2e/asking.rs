//! Prompts on a real desktop: notifications and pinentry dialogs.

use crate::support::desktop::{Desktop, read_the_prompt};
use crate::support::peer::Host;
use crate::support::requests::{PASSPHRASE, sign};
use crate::support::sshd::Sshd;
use crate::support::web::WebServer;
use crate::support::{BUSYBOX_IMAGE, Run, World, wait_for, wait_until};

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
    let text = "myproj: push 1 branch".to_owned();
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
    let text = "The box wants to make a git signature, with key “work”.";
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
    desktop.notification(&world, r#"namespace "&lt;b&gt;&amp;\nx", with key"#);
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

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_long_push_is_allowed_only_on_its_last_page_and_its_deletions_come_first() {
    let mut world = World::with_key();
    let desktop = Desktop::with_mako(&mut world);
    let sshd = Sshd::known(&world);
    let first = sshd.push("one") + " main:old";
    world.answering("myproj", &first, &["approve"]).1.ok();
    let names: Vec<String> = (10..22).map(|number| format!("feature/PROJ-{number}-example.org/a-long-name")).collect();
    let refs: String = names.iter().map(|name| format!(" main:refs/heads/{name}")).collect();
    let running = world.script("myproj", &format!("{}{refs} :old", sshd.push("two"))).start();
    let (mut id, mut fields) = desktop.notification(&world, "myproj: delete 1 branch, push 13 branches (1/");
    assert!(fields.contains("DELETES branch old.\nRepository ") && fields.contains("litterbox.svg"), "{fields}");
    let mut seen = fields.clone();
    for page in 2.. {
        if fields.contains("Allow once") {
            break;
        }
        read_the_prompt();
        desktop.invoke(&world, id, "next");
        (id, fields) = desktop.notification(&world, &format!("branches ({page}/"));
        seen += &fields;
    }
    assert!(names.iter().all(|name| seen.replace('\u{2060}', "").contains(name)) && !seen.contains(".org/"), "{seen}");
    assert!(fields.contains("Repository ") && !fields.contains("15 minutes"), "{fields}");
    (0..3).for_each(|_| read_the_prompt());
    desktop.invoke(&world, id, "once");
    running.finish().exits(0).says("waiting for approval; answer on your desktop");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_prompts_of_two_boxes_come_one_after_the_other() {
    let mut world = World::with_key();
    let desktop = Desktop::with_mako(&mut world);
    world.add_box_with_key("other");
    let first = world.script("myproj", &sign("git")).start();
    let (id, _) = desktop.notification(&world, "myproj: sign");
    world.configure("pinentry: /no/such/program\napproval_timeout: 4s");
    let second = world.script("other", &sign("git")).start();
    world.requests(2);
    // Its time does not run while it waits for the screen.
    (0..6).for_each(|_| read_the_prompt());
    assert_eq!(desktop.notification(&world, "myproj: sign").0, id);
    desktop.invoke(&world, id, "once");
    first.finish().ok();
    desktop.invoke(&world, desktop.notification(&world, "other: sign").0, "deny");
    second.finish().fails();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_burst_of_hosts_is_one_prompt_that_a_late_host_joins() {
    let mut world = World::new();
    let desktop = Desktop::with_mako(&mut world);
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\nnetwork: ask"));
    let hosts = [(); 5].map(|()| Host::reserve());
    let _servers = hosts.each_ref().map(|host| WebServer::on_peer(&world, host));
    let get = |host: &Host| world.script("a", &format!("wget -qO- {}", host.name)).start();
    let mut running = vec![get(&hosts[0])];
    desktop.notification(&world, &format!("a: connect to {}", hosts[0].name));
    running.extend(hosts[1..3].iter().map(get));
    let (id, fields) = desktop.notification(&world, "a: connect to 3 hosts");
    assert!(hosts[..3].iter().all(|host| fields.contains(&host.name)));
    // It has taken the place of another, which the user may have been about to allow.
    (0..3).for_each(|_| read_the_prompt());
    desktop.invoke(&world, id, "once");
    running.into_iter().for_each(|get| drop(get.finish().ok()));

    let running = [get(&hosts[3]), get(&hosts[4])];
    let (id, _) = desktop.notification(&world, "a: connect to 2 hosts");
    (0..3).for_each(|_| read_the_prompt());
    desktop.invoke(&world, id, "each");
    let (id, _) = desktop.notification(&world, "(1 more waiting)");
    read_the_prompt();
    desktop.invoke(&world, id, "once");
    world.request();
    wait_until("the last prompt", || desktop.notifications(&world).iter().any(|(shown, _)| *shown > id));
    desktop.dismiss(&world);
    assert_eq!(running.map(|get| get.finish().status.success()).iter().filter(|it| **it).count(), 1);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn keys_lock_when_the_session_ends_and_by_a_setting_with_the_screen() {
    let mut world = World::with_locked_key();
    let desktop = Desktop::with_mako(&mut world);
    let is_locked = || {
        let running = world.script("myproj", &sign("git")).start();
        let request = world.request();
        world.litterbox(&["approve", &request.id, "--passphrase-stdin"]).run_with_input(PASSPHRASE).ok();
        running.finish().ok();
        !request.json["locked_key"].is_null()
    };
    let lock_screen =
        || world.host_sh("dbus-send --type=signal / org.gnome.ScreenSaver.ActiveChanged boolean:true").ok();
    assert!(is_locked() && !is_locked());
    lock_screen();
    assert!(!is_locked());
    world.configure("pinentry: /no/such/program\nlock_with_screen: true");
    lock_screen();
    assert!(is_locked() && !is_locked());
    drop(desktop);
    assert!(is_locked());
}
