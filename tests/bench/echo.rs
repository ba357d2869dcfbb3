//! The floor for `enter`: a client that has a waiting server run `true`, with no sandbox and no streams.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;

use crate::measure::command;

pub const CLIENT: &str = "--socket-client";

/// Starts the server, and returns its client.
pub fn client(socket: &Path) -> Command {
    let listener = UnixListener::bind(socket).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let succeeded = command("true", &[]).status().unwrap().success();
            stream.write_all(&[succeeded.into()]).unwrap();
        }
    });
    command("benchmark", &[CLIENT, socket.to_str().unwrap()])
}

pub fn ask(socket: &str) {
    let mut succeeded = [0];
    UnixStream::connect(socket).unwrap().read_exact(&mut succeeded).unwrap();
    assert_eq!(succeeded, [1]);
}
