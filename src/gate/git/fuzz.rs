//! The remote command, and the commands that open a push.

use futures_util::FutureExt;

use super::command;
use crate::fuzz::{Target, texts};
use crate::gate::push::Commands;
use crate::text;

pub const COMMAND: Target = Target {
    name: "git-command",
    run: remote_command,
    seeds: || texts(&[r"git-upload-pack '/a/it'\''s%20b.git'", "git-receive-pack 'a'", "git-lfs-transfer ~u/a upload"]),
};
pub const PUSH: Target = Target { name: "git-push", run: push, seeds: push_seeds };

/// The server gets the service and the path that the prompt named, and its shell nothing to expand.
fn remote_command(input: &[u8]) {
    let Some(Ok((service, path))) = command::parse(&String::from_utf8_lossy(input)) else { return };
    let sent = service.command_on(&path);
    assert_eq!(command::parse(&sent), Some(Ok((service, path))));
    assert!(!sent.replace(r"'\''", "").contains(|c| text::is_deceptive(c) || "$`\\\";&|<>*?(){}[]!#".contains(c)));
}

/// Each command that git's receive-pack would find in what we send is among the lines of the prompt.
fn push(input: &[u8]) {
    let Ok(commands) = Commands::read(&mut &input[..]).now_or_never().unwrap() else { return };
    assert!(input.starts_with(&commands.bytes) && commands.bytes.ends_with(b"0000"));
    let lines = commands.lines();
    assert!(!lines.concat().contains(text::is_deceptive));
    let (mut rest, mut found) = (&commands.bytes[..], Vec::<Vec<u8>>::new());
    let mut certificate = None::<Vec<u8>>;
    while let Some(length @ 4..) = str::from_utf8(&rest[..4]).ok().and_then(|it| usize::from_str_radix(it, 16).ok()) {
        let packet = &rest.split_off(..length).unwrap()[4..];
        let line = packet.strip_suffix(b"\n").unwrap_or(packet).split(|byte| *byte == 0).next().unwrap();
        match &mut certificate {
            Some(certificate) => certificate.extend(packet),
            None if line == b"push-cert" => certificate = Some(Vec::new()),
            None if !line.starts_with(b"shallow ") => found.push(line.to_vec()),
            None => {}
        }
    }
    let certificate = String::from_utf8_lossy(&certificate.unwrap_or_default()).into_owned();
    let signed =
        certificate.split_once("\n\n").and_then(|(_, body)| body.rsplit_once("-----BEGIN ")).unwrap_or_default().0;
    for line in found.iter().map(|line| str::from_utf8(line).unwrap()).chain(signed.lines()) {
        let name = line.splitn(3, ' ').nth(2).unwrap();
        let short = ["refs/heads/", "refs/tags/"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        assert!(lines.iter().any(|shown| shown.contains(&format!(" {} ", text::line(short, usize::MAX)))), "{name}");
    }
}

fn push_seeds() -> Vec<Vec<u8>> {
    let packets = |lines: &[&str]| {
        let expanded = lines.iter().map(|line| line.replace('A', &"a".repeat(40)).replace('Z', &"0".repeat(40)));
        let framed = expanded.map(|line| format!("{:04x}{line}", if line.is_empty() { 0 } else { line.len() + 4 }));
        framed.collect::<String>().into_bytes()
    };
    vec![
        packets(&["shallow A", "Z A refs/tags/v1\0 push-options", "A Z refs/heads/old\n", "", "ci.skip", ""]),
        packets(&[
            "push-cert\0x",
            "pusher p\n",
            "\n",
            "A A refs/heads/a\n",
            "-----BEGIN X-----\n",
            "push-cert-end\n",
            "",
        ]),
    ]
}
