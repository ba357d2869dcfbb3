//! A client's requests, to a compositor that offers some globals and hides another.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::filter::Filter;
use super::message::Argument::{self, NewId, Text, Word};
use super::message::{DISPLAY_ID, Frame, MAX_MESSAGE_BYTES, Message};
use crate::fuzz::Target;

pub const WAYLAND: Target = Target { name: "wayland", run, seeds };

const REGISTRY: u32 = 2;
const HIDDEN: &str = "zwlr_screencopy_manager_v1";
const GLOBALS: [&str; 7] =
    ["wl_compositor", "xdg_wm_base", "wl_seat", "wl_shm", "wl_data_device_manager", "wl_subcompositor", HIDDEN];

fn encoded(messages: impl IntoIterator<Item = Message<()>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    messages.into_iter().for_each(|message| message.encode(&mut bytes, &mut Vec::new()));
    bytes
}

fn run(input: &[u8]) {
    let (mut filter, now) = (Filter::new("a".parse().unwrap(), Arc::default()), Instant::now());
    let mut fds = VecDeque::from([(); 64]);
    let opening = encoded([Message::new(DISPLAY_ID, 1, [NewId(REGISTRY)])]);
    filter.request(Frame::take(&mut &opening[..]).unwrap().unwrap(), &mut fds, now).unwrap();
    for (number, name) in (0..).zip(GLOBALS) {
        let global = encoded([Message::new(REGISTRY, 0, [Word(number), Argument::text(name), Word(99)])]);
        filter.event(Frame::take(&mut &global[..]).unwrap().unwrap(), &mut fds, now).unwrap();
    }
    let (mut rest, mut windows) = (input, Vec::new());
    while let Ok(Some(frame)) = Frame::take(&mut rest) {
        let Ok(passed) = filter.request(frame, &mut fds, now) else { return };
        // Only a window gets labels added.
        windows.extend(passed.iter().skip(1).map(|message| message.object));
        for message in passed {
            match &message.arguments[..] {
                [Word(number), Text(_), Word(_), NewId(_)] => assert_ne!(GLOBALS[*number as usize], HIDDEN),
                [Text(label)] if windows.contains(&message.object) => {
                    let label = str::from_utf8(label.as_ref().unwrap()).unwrap();
                    assert!(label.starts_with("[a]") || label.starts_with("litterbox.a"));
                    assert!(!label.contains(crate::text::is_deceptive));
                }
                _ => {}
            }
            assert!(encoded([message]).len() <= MAX_MESSAGE_BYTES);
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let bind = |number: u32| {
        Message::new(REGISTRY, 0, [Word(number), Argument::text(GLOBALS[number as usize]), Word(1), NewId(10 + number)])
    };
    let window = [
        Message::new(10, 0, [NewId(20)]),
        Message::new(11, 2, [NewId(21), Word(20)]),
        Message::new(21, 1, [NewId(22)]),
        Message::new(22, 2, [Argument::text("title")]),
        Message::new(21, 4, [Word(1)]),
        Message::new(13, 0, [NewId(23), Word(4096)]),
        Message::new(14, 0, [NewId(24)]),
        Message::new(24, 0, [Argument::text("text/plain")]),
    ];
    vec![encoded((0..6).map(bind).chain(window).chain([bind(6)]))]
}
