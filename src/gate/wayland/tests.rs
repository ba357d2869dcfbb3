use std::collections::VecDeque;
use std::os::unix::net::UnixListener as StdListener;
use std::rc::Rc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tokio::net::UnixListener;
use wayland_protocols::wp::security_context::v1::server::wp_security_context_manager_v1::WpSecurityContextManagerV1;
use wayland_server::Resource;

use super::message::Argument::{Fd, NewId, Text, Word};
use super::message::{Frame, MAX_MESSAGE_BYTES};
use super::*;

/// Stands in for a descriptor, and counts its copies.
type Token = Rc<()>;
type Passed = Result<Vec<Message<Token>>, Violation>;

/// Each global's number is also the id that it is bound to.
const GLOBALS: [(u32, &str); 5] = [
    (3, "wl_seat"),
    (4, "xdg_wm_base"),
    (5, "wl_data_device_manager"),
    (6, "wl_shm"),
    (7, "zwp_primary_selection_device_manager_v1"),
];
const HIDDEN: (u32, &str) = (20, "zwlr_screencopy_manager_v1");
const KEYBOARD: u32 = 8;
const XDG_SURFACE: u32 = 9;
const TOPLEVEL: u32 = 10;
const DATA_DEVICE: u32 = 11;
const PRIMARY_DEVICE: u32 = 12;
const FREE: u32 = 13;
const OFFER: u32 = 0xff00_0000;
const PRIMARY_OFFER: u32 = OFFER + 1;

struct Client {
    filter: Filter,
    now: Instant,
}

fn encode(message: Message<Token>) -> (Vec<u8>, VecDeque<Token>) {
    let (mut bytes, mut fds) = (Vec::new(), Vec::new());
    message.encode(&mut bytes, &mut fds);
    (bytes, fds.into())
}

impl Client {
    /// Has a keyboard, a window, and an offer of each selection.
    fn new() -> Self {
        let mut client = Self { filter: Filter::new("a".parse().unwrap(), Arc::default()), now: Instant::now() };
        client.request(DISPLAY_ID, 1, vec![NewId(2)]).unwrap();
        assert_eq!(client.event(2, 0, vec![Word(HIDDEN.0), Argument::text(HIDDEN.1), Word(1)]), None);
        for (number, name) in GLOBALS {
            client.event(2, 0, vec![Word(number), Argument::text(name), Word(999)]).unwrap();
            client.bind(number, name, 1, number).unwrap();
        }
        client.request(3, 1, vec![NewId(KEYBOARD)]).unwrap();
        client.request(4, 2, vec![NewId(XDG_SURFACE), Word(0)]).unwrap();
        let made = client.request(XDG_SURFACE, 1, vec![NewId(TOPLEVEL)]).unwrap();
        assert_eq!(texts(&made), ["[a]", "litterbox.a"]);
        for (manager, device, offer) in [(5, DATA_DEVICE, OFFER), (7, PRIMARY_DEVICE, PRIMARY_OFFER)] {
            client.request(manager, 1, vec![NewId(device), Word(3)]).unwrap();
            client.event(device, 0, vec![NewId(offer)]);
        }
        client
    }

    fn request(&mut self, object: u32, opcode: u16, arguments: Vec<Argument<Token>>) -> Passed {
        let (bytes, mut fds) = encode(Message::new(object, opcode, arguments));
        self.filter.request(Frame::take(&mut &bytes[..])?.unwrap(), &mut fds, self.now)
    }

    fn event(&mut self, object: u32, opcode: u16, arguments: Vec<Argument<Token>>) -> Option<Message<Token>> {
        let (bytes, mut fds) = encode(Message::new(object, opcode, arguments));
        self.filter.event(Frame::take(&mut &bytes[..]).unwrap().unwrap(), &mut fds, self.now).unwrap()
    }

    fn bind(&mut self, number: u32, name: &str, version: u32, id: u32) -> Passed {
        self.request(2, 0, vec![Word(number), Argument::text(name), Word(version), NewId(id)])
    }

    /// Whether the clipboard and the primary selection can be read.
    fn reads(&mut self) -> [bool; 2] {
        [(OFFER, 1), (PRIMARY_OFFER, 0)].map(|(offer, receive)| {
            !self.request(offer, receive, vec![Argument::text("text/plain"), Fd(Token::default())]).unwrap().is_empty()
        })
    }
}

fn texts<Fd>(messages: &[Message<Fd>]) -> Vec<String> {
    let text = |argument: &Argument<Fd>| match argument {
        Text(text) => String::from_utf8(text.clone()?).ok(),
        _ => None,
    };
    messages.iter().flat_map(|message| &message.arguments).filter_map(text).collect()
}

#[test]
fn what_was_not_offered_ends_the_client() {
    assert!(Client::new().bind(3, "wl_seat", 2, FREE).is_ok());
    for (number, name, version, id) in [
        (HIDDEN.0, HIDDEN.1, 1, FREE),
        (HIDDEN.0, "wl_seat", 1, FREE),
        (3, HIDDEN.1, 1, FREE),
        (3, "wl_seat", 999, FREE),
        (3, "wl_seat", 0, FREE),
        (3, "wl_seat", 1, TOPLEVEL),
        (3, "wl_seat", 1, OFFER + 9),
    ] {
        assert!(Client::new().bind(number, name, version, id).is_err(), "{number} {name} {version} {id}");
    }
    // No such object, no such request, a request of a later version, a missing descriptor.
    for (object, opcode, arguments) in
        [(FREE, 0, vec![]), (3, 99, vec![]), (3, 3, vec![]), (6, 0, vec![NewId(FREE), Word(1)])]
    {
        assert!(Client::new().request(object, opcode, arguments).is_err(), "{object} {opcode}");
    }
    let mut client = Client::new();
    client.request(OFFER, 2, vec![]).unwrap();
    assert!(client.request(OFFER, 0, vec![Word(0), Text(None)]).is_err(), "a destroyed object");
    let made = (FREE..).take_while(|&id| client.request(DISPLAY_ID, 0, vec![NewId(id)]).is_ok());
    assert!(made.take(filter::MAX_OBJECTS).count() < filter::MAX_OBJECTS);
}

#[test]
fn only_a_recent_press_or_a_drag_opens_the_clipboard() {
    let mut client = Client::new();
    client.event(KEYBOARD, 1, vec![Word(1), Word(0), Argument::Array(vec![30, 0, 0, 0])]);
    client.event(KEYBOARD, 3, vec![Word(2), Word(0), Word(30), Word(0)]);
    assert_eq!(client.reads(), [false; 2], "focus and a release");
    client.event(KEYBOARD, 3, vec![Word(3), Word(0), Word(30), Word(1)]);
    assert_eq!(client.reads(), [true; 2]);
    client.now += clipboard::OPEN_AFTER_PRESS;
    assert_eq!(client.reads(), [false; 2]);
    client.event(DATA_DEVICE, 1, vec![Word(4), Word(0), Word(0), Word(0), Word(OFFER)]);
    assert_eq!(client.reads(), [true, false]);
    client.event(DATA_DEVICE, 0, vec![NewId(OFFER)]);
    assert_eq!(client.reads(), [false; 2], "the dragged offer's id, used again");
}

fn argument() -> impl Strategy<Value = (u8, u32, Index)> {
    (0..3_u8, prop_oneof![0..24_u32, any::<u32>()], any::<Index>())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_label_is_marked_and_fits(label in vec(1..=255_u8, 0..3000), opcode in 2..4_u16) {
        let mut client = Client::new();
        let passed = client.request(TOPLEVEL, opcode, vec![Text(Some(label))]).unwrap();
        let shown = texts(&passed).remove(0);
        prop_assert!(shown.starts_with(if opcode == 2 { "[a] " } else { "litterbox.a." }), "{}", shown);
        prop_assert!(!shown.chars().any(crate::text::is_deceptive));
        prop_assert!(passed.into_iter().all(|message| encode(message).0.len() <= MAX_MESSAGE_BYTES));
        prop_assert!(texts(&client.request(XDG_SURFACE, 4, vec![Word(1)]).unwrap()).contains(&shown));
    }

    #[test]
    fn no_requests_reach_a_hidden_global_or_the_clipboard_or_keep_a_descriptor(
        requests in vec((prop_oneof![1..16_u32, OFFER..OFFER + 2], 0..5_u16, vec(argument(), 0..5)), 0..60),
    ) {
        let (mut client, token) = (Client::new(), Token::default());
        for (object, opcode, arguments) in requests {
            let arguments = arguments.into_iter().map(|(kind, word, name)| match kind {
                0 => Word(word),
                1 => Argument::text([HIDDEN.1, "wl_seat", ""][name.index(3)]),
                _ => Fd(Rc::clone(&token)),
            });
            for message in client.request(object, opcode, arguments.collect()).unwrap_or_default() {
                prop_assert!(message.object != 2 || message.arguments[0] != Word(HIDDEN.0));
                prop_assert!(encode(message).1.is_empty() || object < OFFER);
            }
            prop_assert_eq!(Rc::strong_count(&token), 1);
        }
    }

    #[test]
    fn a_damaged_bind_passes_only_if_it_names_an_offered_global(damage in vec((any::<Index>(), any::<u8>()), 0..3)) {
        let bind = Message::new(2, 0, [Word(3), Argument::text("wl_seat"), Word(1), NewId(FREE)]);
        let (mut client, (mut bytes, mut fds)) = (Client::new(), encode(bind));
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        if let Ok(Some(frame)) = Frame::take(&mut &bytes[..])
            && let Ok(passed) = client.filter.request(frame, &mut fds, client.now)
        {
            prop_assert_eq!(&passed[0].arguments[..2], [Word(3), Argument::text("wl_seat")]);
        }
    }
}

/// The sway of the end-to-end tests is too old for this protocol.
#[tokio::test]
async fn a_client_connects_through_the_security_context_where_there_is_one() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("compositor");
    let listener = UnixListener::bind(&path).unwrap();
    let manager = WpSecurityContextManagerV1::interface();
    let mock = async {
        let (stream, _) = listener.accept().await.unwrap();
        let (mut reader, mut seen) = (Reader::new(&stream), Vec::new());
        let mut objects = std::collections::HashMap::from([(DISPLAY_ID, protocols::DISPLAY)]);
        loop {
            let mut replies = Vec::new();
            let read = reader.read(|frame, fds, _| {
                let known = &objects[&frame.object].requests[usize::from(frame.opcode)];
                let message = frame.parse(known.signature, fds).unwrap();
                if let Some(&NewId(id)) = message.arguments.iter().find(|it| matches!(it, NewId(_))) {
                    objects.insert(id, known.child_interface.unwrap_or(manager));
                    replies.extend(match known.name {
                        "get_registry" => Some(Message::new(id, 0, [Word(9), Argument::text(manager.name), Word(1)])),
                        "sync" => Some(Message::new(id, 0, [Word(0)])),
                        _ => None,
                    });
                }
                seen.push((known.name, message));
                Ok(())
            });
            if read.await.is_err() {
                return seen;
            }
            link::send(&stream, replies).await.unwrap();
        }
    };
    let name = "a".parse().unwrap();
    let (seen, connection) = tokio::join!(mock, compositor::connect(&path, &name, directory.path()));
    let (names, mut messages): (Vec<_>, Vec<_>) = seen.into_iter().unzip();
    assert_eq!(names[3..8], ["create_listener", "set_sandbox_engine", "set_app_id", "set_instance_id", "commit"]);
    assert_eq!(texts(&messages[4..6]), ["org.litterbox", "litterbox.a"]);
    let Fd(context) = messages[3].arguments.remove(1) else { panic!("no listener") };
    let (mut accepted, _) = StdListener::from(context).accept().unwrap();
    connection.unwrap().stream.into_std().map(|mut stream| io::Write::write_all(&mut stream, b"x")).unwrap().unwrap();
    assert_eq!(io::read_to_string(&mut accepted).unwrap(), "x");
}
