//! `enter` on a terminal.

use rustix::process::Signal;

use crate::support::{Terminal, World, send_signal, wait_until};

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_default_is_a_login_shell_with_job_control() {
    let world = World::with_box("a");
    world.sh("a", "echo 'echo profile was read' >>~/.profile").ok();
    let mut terminal = Terminal::start(&world.litterbox(&["enter", "a"]));
    terminal.expect("profile was read");
    terminal.send("sh -c 'echo started $((6 * 7)); exec sleep 1000'\r");
    terminal.expect("started 42");
    terminal.send("\x1a");
    terminal.expect("Stopped");
    terminal.send("kill -9 %1; disown -a; exit 33\r");
    assert_eq!(terminal.wait().code(), Some(33));
    assert!(terminal.has_initial_modes());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_size_is_right_at_once_and_after_a_resize() {
    let world = World::with_small_box("a");
    for _ in 0..10 {
        let mut terminal = Terminal::start(&world.litterbox(&["enter", "a", "--", "stty", "size"]));
        terminal.expect(&format!("{} {}\r\n", Terminal::ROWS, Terminal::COLUMNS));
    }
    let script = "trap 'stty size' WINCH; echo ready; while :; do sleep 0.1; done";
    let mut terminal = Terminal::start(&world.script("a", script));
    terminal.expect("ready");
    for (rows, columns) in [(50, 200), (10, 40)] {
        terminal.resize(rows, columns);
        terminal.expect(&format!("{rows} {columns}\r\n"));
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn control_keys_pass_at_once() {
    let world = World::with_small_box("a");
    let script = r"stty raw -echo; printf '\001ready'; for n in 1 2 1; do dd bs=1 count=$n 2>/dev/null | xxd -p; done";
    let mut terminal = Terminal::start(&world.script("a", script));
    terminal.expect("\x01ready");
    for (keys, hex) in [("\x10", "10\n"), ("\x10\x11", "1011\n"), ("\x03", "03\n")] {
        terminal.send(keys);
        terminal.expect(hex);
    }
    assert!(terminal.wait().success());
    assert_eq!(terminal.screen(), "\x01ready10\n1011\n03\n");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn output_piped_from_a_terminal_gets_no_pty() {
    let world = World::with_small_box("a");
    let script = "litterbox enter a -- sh -c 'test -t 1 && echo pty; echo out; echo err >&2' | cat >piped";
    let mut terminal = Terminal::start(world.command("sh").args(["-c", script]));
    assert!(terminal.wait().success());
    assert_eq!(terminal.screen(), "err\r\n");
    assert_eq!(std::fs::read_to_string(world.home().join("piped")).unwrap(), "out\n");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_closed_or_signalled_terminal_ends_its_command_and_no_other() {
    let world = World::with_small_box("a");
    let mut other = Terminal::start(&world.script("a", "echo ready; read line; echo \"got $line\""));
    other.expect("ready");

    for signal in [None, Some(Signal::INT), Some(Signal::TERM), Some(Signal::HUP), Some(Signal::KILL)] {
        let mut terminal = Terminal::start(&world.script("a", "echo $$ >/tmp/pid; echo ready; exec sleep 1000"));
        terminal.expect("ready");
        assert!(!terminal.has_initial_modes(), "the terminal should be raw");
        match signal {
            Some(signal) => send_signal(terminal.pid(), signal),
            None => terminal.hang_up(),
        }
        assert!(!terminal.wait().success());
        wait_until("the command ends", || world.sh("a", "test ! -e /proc/$(cat /tmp/pid)").status.success());
        if signal.is_some() {
            wait_until(&format!("the modes are restored after {signal:?}"), || terminal.has_initial_modes());
        }
    }
    other.send("this\r");
    other.expect("got this");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_unknown_term_or_lang_still_gives_a_full_screen_in_utf8() {
    let mut world = World::with_box("a");
    world.set_env("LANG", "de_DE.UTF-8");
    world.set_env("LC_ALL", "de_DE.UTF-8");
    for term in ["xterm-kitty", "foot"] {
        world.set_env("TERM", term);
        let script = "tput smcup >/dev/null && locale charmap && printf é | wc -m";
        let mut terminal = Terminal::start(&world.litterbox(&["enter", "a", "--", "bash", "-lc", script]));
        assert!(terminal.wait().success(), "{}", terminal.screen());
        assert_eq!(terminal.screen(), "UTF-8\r\n1\r\n");

        let mut editor = Terminal::start(&world.litterbox(&["enter", "a", "--", "nano", "--saveonexit", term]));
        editor.expect("GNU nano");
        editor.send("é\x18");
        assert!(editor.wait().success());
        assert_eq!(world.run(&["enter", "a", "--", "cat", term]).ok(), "é");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_unknown_name_offers_to_create_and_names_near_matches() {
    let world = World::new();
    world.define("myproj", "template: base");
    let mut terminal = Terminal::start(&world.litterbox(&["enter", "myporj"]));
    terminal.expect("myproj");
    terminal.expect("/");
    terminal.send("n\r");
    assert_eq!(terminal.wait().code(), Some(125));
    assert_eq!(world.run(&["list", "--json"]).json().as_array().unwrap().len(), 1);
}
