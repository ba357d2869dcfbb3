//! Plays the user's terminal emulator.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::process::{Child, Command, ExitStatus};

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};

use super::poll;

pub struct Terminal {
    child: Child,
    master: Option<File>,
    /// Held open so that the modes can be read after the program has ended.
    slave: OwnedFd,
    initial_modes: String,
    screen: Vec<u8>,
    /// How much of `screen` earlier calls of `expect` have matched.
    matched: usize,
    /// With how much of `screen` it has been given.
    emulator: (vt100::Parser, usize),
}

impl Terminal {
    pub const ROWS: u16 = 37;
    pub const COLUMNS: u16 = 113;

    /// Starts a command from a [`super::World`] on a new controlling terminal.
    pub fn start(command: &Command) -> Self {
        Self::with_size(command, Self::ROWS, Self::COLUMNS)
    }

    pub fn with_size(command: &Command, rows: u16, columns: u16) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        let slave = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        set_size(&slave, rows, columns);
        let initial_modes = modes(&slave);

        let child = Command::new("setsid")
            .arg("--ctty")
            .arg(command.get_program())
            .args(command.get_args())
            .env_clear()
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .current_dir(command.get_current_dir().unwrap())
            .stdin(slave.try_clone().unwrap())
            .stdout(slave.try_clone().unwrap())
            .stderr(slave.try_clone().unwrap())
            .spawn()
            .unwrap();
        let emulator = (vt100::Parser::new(rows.try_into().unwrap(), columns.try_into().unwrap(), 0), 0);
        Self { child, master: Some(master.into()), slave, initial_modes, screen: Vec::new(), matched: 0, emulator }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&mut self, keys: &str) {
        let mut rest = keys.as_bytes();
        super::wait_until("the terminal takes the keys", || {
            rest = &rest[self.master.as_ref().unwrap().write(rest).unwrap_or(0)..];
            rest.is_empty()
        });
    }

    /// Types only once echo is off: turning it off discards what was typed before.
    #[track_caller]
    pub fn type_secret(&mut self, prompt: &str, secret: &str) {
        self.expect(prompt);
        let echoes = || termios::tcgetattr(&self.slave).unwrap().local_modes.contains(termios::LocalModes::ECHO);
        super::wait_until("a hidden prompt", || !echoes());
        self.send(&format!("{secret}\n"));
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        set_size(&self.slave, rows, columns);
    }

    /// Closes the window.
    pub fn hang_up(&mut self) {
        self.master = None;
    }

    pub fn has_initial_modes(&self) -> bool {
        modes(&self.slave) == self.initial_modes
    }

    /// All that has been drawn so far.
    pub fn screen(&mut self) -> String {
        if let Some(Err(error)) = self.master.as_mut().map(|master| master.read_to_end(&mut self.screen)) {
            assert_eq!(error.kind(), ErrorKind::WouldBlock);
        }
        String::from_utf8_lossy(&self.screen).into_owned()
    }

    /// The text that a person would see now.
    pub fn view(&mut self) -> String {
        self.screen();
        let (emulator, given) = &mut self.emulator;
        emulator.process(&self.screen[std::mem::replace(given, self.screen.len())..]);
        emulator.screen().rows(0, u16::MAX).map(|row| row.trim_end().to_owned() + "\n").collect()
    }

    /// Waits until `text` can be seen.
    #[track_caller]
    pub fn shows(&mut self, text: &str) {
        let is_shown = poll(|| {
            let has_ended = self.child.try_wait().unwrap().is_some();
            Some(self.view().contains(text)).filter(|is_shown| *is_shown || has_ended)
        });
        assert!(is_shown == Some(true), "no {text:?} on the terminal:\n{}", self.view());
    }

    /// Waits for `text` to be drawn after whatever was last expected.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let position = poll(|| {
            let ended = self.child.try_wait().unwrap().is_some();
            self.screen();
            let unmatched = &self.screen[self.matched..];
            let position = unmatched.windows(text.len()).position(|window| window == text.as_bytes());
            (ended || position.is_some()).then_some(position)
        });
        match position.flatten() {
            Some(position) => self.matched += position + text.len(),
            None => panic!("no {text:?} on the terminal: {:?}", self.screen()),
        }
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let status = poll(|| {
            self.screen();
            self.child.try_wait().unwrap()
        });
        match status {
            Some(status) => status,
            None => panic!("never ended on the terminal: {:?}", self.screen()),
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn set_size(terminal: &OwnedFd, rows: u16, columns: u16) {
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    termios::tcsetwinsize(terminal, size).unwrap();
}

fn modes(terminal: &OwnedFd) -> String {
    format!("{:?}", termios::tcgetattr(terminal).unwrap())
}
