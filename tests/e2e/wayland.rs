//! Windows from a box, on a real compositor.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::support::desktop::Desktop;
use crate::support::{PATIENCE, Run, World, wait_for, wait_until};

const IMAGE: &str = "image: localhost/litterbox-desktop";
const PRIVILEGED: [&str; 7] = [
    "screencopy",
    "virtual_keyboard",
    "virtual_pointer",
    "layer_shell",
    "data_control",
    "foreign_toplevel",
    "input_inhibit",
];

fn windows(world: &World) -> String {
    world.host_sh("swaymsg -t get_tree").ok()
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_editor_is_typed_into_and_the_desktop_stays_out_of_reach() {
    let mut world = World::new();
    world.define("a", IMAGE);
    assert_eq!(world.sh("a", "echo \"$WAYLAND_DISPLAY$DISPLAY\"").ok(), "");
    world.sh("a", "WAYLAND_DISPLAY=/run/litterbox/wayland.sock wayland-info 2>&1 | grep -c wl_seat").fails();
    let container = world.show("a")["container"].clone();
    let desktop = Desktop::start(&mut world);

    let (outside, inside) = (world.host_sh("wayland-info").ok(), world.sh("a", "wayland-info").ok());
    assert!(inside.contains("xdg_wm_base"), "{inside}");
    assert_eq!(world.show("a")["container"], container);
    for global in PRIVILEGED {
        assert!(outside.contains(global) && !inside.contains(global), "{global}: {inside}");
    }

    world.host_sh("wl-copy copied >/dev/null 2>&1 && wl-copy --primary selected >/dev/null 2>&1").ok();
    assert_eq!(world.host_sh("wl-paste; wl-paste --primary").ok(), "copied\nselected");
    assert_eq!(world.sh("a", "wl-paste -n; wl-paste -n --primary").ok(), "");
    assert!(world.run(&["log", "a"]).ok().contains("followed no key or button press"));

    // After the pastes: a wtype that ends leaves the seat without the keymap that wl-paste waits for.
    for (probe, complaint) in [("grim shot.png", "screencopy"), ("wtype -k Shift_L", "virtual keyboard")] {
        world.host_sh(probe).ok();
        world.sh("a", probe).fails().says(complaint);
    }

    let editor = world.script("a", "touch note && exec l3afpad note").start();
    // GTK has no shortcuts on the last key of a keymap, and wtype makes its keymap from these.
    let keys = ["typed ", "-M", "ctrl", "v", "-m", "ctrl", "-k", "Shift_L"];
    desktop.type_into(&world, "[a] note", &keys);
    assert!(windows(&world).contains("\"app_id\": \"litterbox.a.l3afpad\""));
    wait_until("the saved text", || {
        world.host_sh("wtype -s 200 -M ctrl s -m ctrl -k Shift_L -s 100").ok();
        world.sh("a", "cat note").ok() == "typed copied"
    });

    world.define("a", &format!("{IMAGE}\ndesktop: {{ wayland: false }}"));
    editor.finish();
    assert!(!windows(&world).contains("[a]"));
    assert_eq!(world.sh("a", "echo \"$WAYLAND_DISPLAY$DISPLAY\"").ok(), "");
    world.sh("a", "WAYLAND_DISPLAY=/run/litterbox/wayland.sock wayland-info 2>&1 | grep -c wl_seat").fails();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_x11_program_gets_an_xwayland_of_the_boxs_own_while_it_runs() {
    let mut world = World::new();
    let _desktop = Desktop::start(&mut world);
    world.define("a", IMAGE);
    let has_xwayland = || world.sh("a", "pidof Xwayland").status.success();
    assert!(!has_xwayland());
    assert_eq!(world.sh("a", "ls /tmp/.X11-unix").ok(), "X70");
    for _ in 0..2 {
        let editor = world.script("a", "GDK_BACKEND=x11 exec l3afpad").start();
        wait_until("Xwayland's window", || windows(&world).contains("\"name\": \"[a]"));
        assert!(has_xwayland());
        drop(editor);
        wait_until("Xwayland to end", || !has_xwayland() && !windows(&world).contains("[a]"));
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_thousand_clients_leave_no_descriptor_and_a_hidden_global_ends_one() {
    let mut world = World::with_small_box("a");
    world.set_env("DISPLAY", ":9");
    assert!(world.run(&["show", "a"]).ok().contains("only X11"));
    assert!(world.run(&["doctor"]).stdout.contains("only X11"));
    let _desktop = Desktop::start(&mut world);
    assert_eq!(world.sh("a", "echo \"$WAYLAND_DISPLAY,$DISPLAY\"").ok(), "/run/litterbox/wayland.sock,");
    let socket = world.host_sh("find \"$XDG_RUNTIME_DIR\" -name wayland.sock").ok();
    let supervisor = world.supervisor_pid("a");
    let descriptors = || fs::read_dir(format!("/proc/{supervisor}/fd")).unwrap().count();
    let before = descriptors();

    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<u8>>();
    let get_registry = words(&[1, 12 << 16 | 1, 2]);
    let bind_hidden = [words(&[2, 44 << 16, 1, 20]), b"zwlr_layer_shell_v1\0".to_vec(), words(&[1, 3])].concat();
    for round in 0..1000 {
        let mut client = UnixStream::connect(&socket).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        // A descriptor that no message uses. The client sees its end only once the gate has closed it.
        let (mut near, far) = std::io::pipe().unwrap();
        send_with(&client, &get_registry, far);
        client.read_exact(&mut [0; 8]).unwrap();
        if round % 2 == 0 {
            client.write_all(&bind_hidden).unwrap();
            let mut rest = Vec::new();
            client.read_to_end(&mut rest).unwrap();
            assert!(String::from_utf8_lossy(&rest).contains("zwlr_layer_shell_v1 is not offered"));
        }
        drop(client);
        assert_eq!(near.read(&mut [0]).unwrap(), 0);
    }
    // The one more is the watch on the definition.
    wait_for("the descriptors to close", || (descriptors() <= before + 1).then_some(()));
}

fn send_with(stream: &UnixStream, bytes: &[u8], fd: impl std::os::fd::AsFd) {
    use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
    let (fds, mut space) = ([fd.as_fd()], [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&fds)));
    sendmsg(stream, &[std::io::IoSlice::new(bytes)], &mut control, SendFlags::empty()).unwrap();
}
