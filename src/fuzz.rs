//! The fuzz targets: each feeds one parser of hostile bytes, and panics if a promise of that parser is broken.
//!
//! `tests/run.sh --fuzz` runs them. The release binary has none of this.

use std::path::Path;

use crate::definition::containerfile;
use crate::definition::devcontainer::settings::Settings;
use crate::definition::devcontainer::stored::Stored;
use crate::definition::service::{Volume, VolumeSource};
use crate::definition::terminal::Terminal;
use crate::gate::{agent, git, network, packages, terminal, wayland};
use crate::host::yaml;
use crate::protocol::{GateRequest, GitFrame, Hello, MAX_FROM_BOX_BYTES, SessionEvent, wire};
use crate::text;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 13] = [
    agent::fuzz::AGENT,
    git::fuzz::COMMAND,
    git::fuzz::PUSH,
    network::fuzz::TLS,
    network::fuzz::HTTP,
    network::fuzz::DNS,
    packages::fuzz::REGISTRY,
    wayland::fuzz::WAYLAND,
    Target { name: "guest", run: guest, seeds: guest_seeds },
    Target { name: "terminal", run: terminal_output, seeds: terminal_seeds },
    Target { name: "containerfile", run: containerfile, seeds: containerfile_seeds },
    Target { name: "compose", run: compose, seeds: compose_seeds },
    Target { name: "yaml", run: yaml, seeds: || texts(&["a: &a [1, \"]\", {b: !t c}]\nd: {<<: *a}\ne: |\n  f\n"]) },
];

pub fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}

/// What is accepted was within the limit, and means the same when it is sent again.
pub fn message<T: serde::Serialize + serde::de::DeserializeOwned + PartialEq + std::fmt::Debug>(frame: &[u8]) {
    let mut rest = frame;
    let outcome = wire::read::<T>(&mut rest, MAX_FROM_BOX_BYTES);
    assert!(frame.len() - rest.len() <= MAX_FROM_BOX_BYTES + 4);
    if let Ok(read) = outcome {
        assert_eq!(wire::read::<T>(&wire::encode(&read).unwrap()[..], usize::MAX).unwrap(), read);
    }
}

fn guest(input: &[u8]) {
    // Few inputs start with their own length, so each is also tried as a body.
    for frame in [input, &[&(input.len() as u32).to_be_bytes(), input].concat()] {
        message::<Hello>(frame);
        message::<SessionEvent>(frame);
        message::<GateRequest>(frame);
    }
    if let Some((header, (frame, length))) = input.first_chunk().and_then(|it| Some((*it, GitFrame::parse(*it)?))) {
        assert_eq!(frame.header(length), header);
    }
}

fn guest_seeds() -> Vec<Vec<u8>> {
    texts(&[
        r#"{"version":1,"problems":["a"]}"#,
        r#"{"Exited":{"status":3}}"#,
        r#"{"Session":{"id":1,"pid":2,"state":{"exited":0},"was_seen":false,"programs":["a"],"transcript_bytes":3}}"#,
        r#"{"Open":{"url":"https://a.test"}}"#,
        r#"{"Git":{"user":"git","host":"a.test","port":22,"command":"c","protocol":null,"preferred_keys":["k"],
            "claim":{"refs":[["Delete","refs/heads/a"]],"options":["o"]}}}"#,
    ])
}

fn terminal_output(input: &[u8]) {
    let filtered = |input: &[u8], step: usize| {
        let (mut filter, mut output) = (terminal::Filter::new(Terminal::default()), Vec::new());
        input.chunks(step).for_each(|piece| filter.apply(piece, &mut output));
        (String::from_utf8(output).unwrap(), filter.changed)
    };
    let (output, changed) = filtered(input, usize::MAX);
    assert_eq!(filtered(input, 3).0, output);
    // Dropping one sequence makes no other.
    assert_eq!(filtered(output.as_bytes(), usize::MAX), (output.clone(), changed));
    assert!(!output.contains(|c| c == '\x05' || ('\u{80}'..='\u{9f}').contains(&c)) && !output.ends_with('\x1b'));
    assert!(["\x1b]52", "\x1b_", "\x1b[21t", "\x1b]1337", "\x1b[?2l"].iter().all(|bad| !output.contains(bad)));
    assert!(!text::build_line(input).contains(text::is_deceptive));
}

fn terminal_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "é\x1b[38:2::1:2:3m\x1b[?1049h\x1b(0\x1b[22;0t\x1b]0;title\x07\x1b]8;;https://a.test\x1b\\\x1bP0;1q#0~\x1b\\",
        "\x1b]52;c;?\x07\x1b_Gt=f\x1b\\\x1b[21t\x1b]1337;a\x07\u{9b}\x1b]4;1;red\x07\x1b[?2l",
    ])
}

fn containerfile(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    assert!(
        containerfile::with_prologue(&text, "").lines().eq(text.lines().map(|it| it.strip_suffix('\r').unwrap_or(it)))
    );
    let spelled_out = containerfile::for_podman(&text, &[]);
    assert!(spelled_out.lines().count() <= text.lines().count());
    assert!(containerfile::inputs(&text, &[], None).images.iter().all(|image| !image.as_str().starts_with(['-', '/'])));
}

fn containerfile_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "ARG A=b\nFROM a:${A:-c} AS b\nRUN <<E\nx\nE\nFROM $A\nARG A\nCOPY --from=$A \\\n a b\nRUN --mount=from=c x",
    ])
}

/// The input is both the Compose file and its `.env`, between which a NUL stands.
fn compose(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (compose, variables) = text.split_once('\0').unwrap_or((&text, ""));
    let config = serde_json::json!({ "dockerComposeFile": "c.yml", "service": "a" }).as_object().cloned().unwrap();
    let copy = Stored {
        file: "/p/devcontainer.json".into(),
        project: "/p".into(),
        texts: [("/p/c.yml".into(), compose.to_owned())].into(),
        variable_files: [("/p/.env".into(), variables.to_owned())].into(),
        has_services: true,
        config,
        ..Stored::default()
    };
    // With no grant, no service has anything of the host's.
    for service in Settings::read(&copy, &[], &[]).services.values() {
        let leaves = |volume: &Volume| match &volume.source {
            VolumeSource::Project(part) => part.is_absolute() || part.iter().any(|name| name == ".."),
            _ => false,
        };
        assert!(service.is_foreign && service.mounts.is_empty() && !service.volumes.iter().any(leaves));
    }
}

fn compose_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "include: []\nsecrets: {s: {file: s}}\nservices:\n a: {image: a, links: ['b:c'], volumes: ['..:/w']}\n b: &b\n  \
        image: ${A:-b}\n  volumes: ['./a:/a:ro', '~/b:/b', {type: volume, target: /c}]\n  secrets: [s]\n  env_file: .env\n  \
        healthcheck: {test: a, interval: 1s}\n c: {extends: b, command: !override \"a 'b'\", ports: ['1:2'], depends_on: [b]}\n\
        \0A=\"a\\n$B\"\nexport B='c' # d\nC",
    ])
}

fn yaml(input: &[u8]) {
    if let Ok(mut value) = yaml::read::<serde_yaml::Value>(&String::from_utf8_lossy(input), Path::new("f")) {
        let _ = value.apply_merge();
        assert!(serde_json::to_vec(&value).unwrap_or_default().len() < 256 << 20);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_target_takes_its_seeds_whole_and_cut_short() {
        for target in super::TARGETS {
            let seeds = (target.seeds)();
            assert!(!seeds.is_empty(), "{}", target.name);
            seeds.iter().for_each(|seed| (0..=seed.len()).for_each(|length| (target.run)(&seed[..length])));
        }
    }
}
