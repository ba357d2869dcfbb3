//! Decides what passes between one client and the compositor. Reads hostile input, and does no I/O.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use wayland_server::backend::protocol::{Interface, MessageDesc};

use super::clipboard::Clipboard;
use super::message::Argument::{self, NewId, Text, Word};
use super::message::{DISPLAY_ID, Frame, Message, Violation, violation};
use super::protocols;
use crate::name::BoxName;
use crate::text;

pub const MAX_OBJECTS: usize = 16 << 10;
const MAX_WINDOWS: usize = 256;
/// Spelled out, this many characters still fit in one message.
const MAX_LABEL_CHARS: usize = 256;
const FIRST_COMPOSITOR_ID: u32 = 0xff00_0000;
const PRESSED: u32 = 1;
const SET_TITLE: u16 = 2;
const SET_APP_ID: u16 = 3;

#[derive(Clone, Copy)]
struct Object {
    interface: &'static Interface,
    version: u32,
    /// Takes no more requests, as its id may soon mean something else. Events can still be on their way.
    destroyed: bool,
}

#[derive(Clone, Copy)]
struct Global {
    interface: &'static Interface,
    version: u32,
}

struct Window {
    xdg_surface: u32,
    title: String,
    app_id: String,
}

impl Window {
    fn labels<Fd>(&self, id: u32) -> [Message<Fd>; 2] {
        [(SET_TITLE, &self.title), (SET_APP_ID, &self.app_id)]
            .map(|(opcode, label)| Message::new(id, opcode, [Argument::text(label)]))
    }
}

/// What the ids of all a box's windows start with.
pub fn app_id_prefix(name: &BoxName) -> String {
    format!("litterbox.{name}")
}

pub struct Filter {
    name: BoxName,
    clipboard: Arc<Clipboard>,
    objects: HashMap<u32, Object>,
    offered: HashMap<u32, Global>,
    windows: HashMap<u32, Window>,
    /// The offer that the user is dragging over a window, or has dropped on it.
    dragged: Option<u32>,
    /// Set when a read of the clipboard was answered with nothing.
    pub withheld_clipboard: bool,
}

fn label(text: &[u8]) -> String {
    text::line(&String::from_utf8_lossy(text), MAX_LABEL_CHARS)
}

fn parse<Fd>(
    frame: Frame,
    object: Object,
    table: &'static [MessageDesc],
    fds: &mut VecDeque<Fd>,
) -> Result<(&'static MessageDesc, Message<Fd>), Violation> {
    let interface = object.interface.name;
    let Some(known) = table.get(usize::from(frame.opcode)) else {
        return violation(format!("{interface} has no message {}", frame.opcode));
    };
    match frame.parse(known.signature, fds) {
        Some(message) => Ok((known, message)),
        None => violation(format!("a malformed {interface}.{}", known.name)),
    }
}

impl Filter {
    pub fn new(name: BoxName, clipboard: Arc<Clipboard>) -> Self {
        let display = Object { interface: protocols::DISPLAY, version: 1, destroyed: false };
        Self {
            name,
            clipboard,
            objects: HashMap::from([(DISPLAY_ID, display)]),
            offered: HashMap::new(),
            windows: HashMap::new(),
            dragged: None,
            withheld_clipboard: false,
        }
    }

    /// What the compositor gets for one request of the client.
    pub fn request<Fd>(
        &mut self,
        frame: Frame,
        fds: &mut VecDeque<Fd>,
        now: Instant,
    ) -> Result<Vec<Message<Fd>>, Violation> {
        let id = frame.object;
        let Some(&object) = self.objects.get(&id).filter(|object| !object.destroyed) else {
            return violation(format!("a request to the unknown object {id}"));
        };
        let (known, mut message) = parse(frame, object, object.interface.requests, fds)?;
        if known.since > object.version {
            return violation(format!("{}.{} is newer than the bound version", object.interface.name, known.name));
        }
        for argument in &message.arguments {
            match (argument, known.child_interface) {
                (&NewId(child), Some(interface)) => self.create(child, interface, object.version)?,
                (NewId(_), None) => self.bind(&message.arguments)?,
                _ => {}
            }
        }
        if known.is_destructor {
            self.objects.insert(id, Object { destroyed: true, ..object });
            self.windows.remove(&id);
        }
        let mut added = Vec::new();
        match (object.interface.name, known.name, &mut message.arguments[..]) {
            ("wl_data_offer" | "zwp_primary_selection_offer_v1", "receive", _)
                if self.dragged != Some(id) && !self.clipboard.is_open(now) =>
            {
                // Dropping the pipe makes the clipboard read as empty.
                self.withheld_clipboard = true;
                return Ok(Vec::new());
            }
            ("xdg_surface", "get_toplevel", &mut [NewId(toplevel)]) => {
                if self.windows.len() == MAX_WINDOWS {
                    return violation(format!("more than {MAX_WINDOWS} windows"));
                }
                let window =
                    Window { xdg_surface: id, title: format!("[{}]", self.name), app_id: app_id_prefix(&self.name) };
                added.extend(window.labels(toplevel));
                self.windows.insert(toplevel, window);
            }
            // Unmapping a window clears its labels, and it cannot come back without this request.
            ("xdg_surface", "ack_configure", _) => {
                let windows = self.windows.iter().filter(|(_, window)| window.xdg_surface == id);
                added.extend(windows.flat_map(|(&toplevel, window)| window.labels(toplevel)));
            }
            ("xdg_toplevel", "set_title" | "set_app_id", [Text(text)]) => {
                let Some(window) = self.windows.get_mut(&id) else { return violation("a label for no window") };
                let wanted = label(text.as_deref().unwrap_or_default());
                let (kept, ours) = match frame.opcode {
                    SET_TITLE => (&mut window.title, format!("[{}] {wanted}", self.name)),
                    _ => (&mut window.app_id, format!("{}.{wanted}", app_id_prefix(&self.name))),
                };
                *text = Some(ours.clone().into_bytes());
                *kept = ours;
            }
            _ => {}
        }
        added.insert(0, message);
        Ok(added)
    }

    fn bind<Fd>(&mut self, arguments: &[Argument<Fd>]) -> Result<(), Violation> {
        let &[Word(number), Text(Some(ref wanted)), Word(version), NewId(id)] = arguments else {
            return violation("an object of no known interface");
        };
        match self.offered.get(&number) {
            Some(global) if global.interface.name.as_bytes() == wanted && (1..=global.version).contains(&version) => {
                self.create(id, global.interface, version)
            }
            _ => violation(format!("version {version} of {} is not offered to boxes", label(wanted))),
        }
    }

    fn create(&mut self, id: u32, interface: &'static Interface, version: u32) -> Result<(), Violation> {
        if !(1..FIRST_COMPOSITOR_ID).contains(&id) || self.objects.contains_key(&id) {
            return violation(format!("the id {id} is not free"));
        }
        self.add(id, interface, version)
    }

    fn add(&mut self, id: u32, interface: &'static Interface, version: u32) -> Result<(), Violation> {
        if self.objects.len() >= MAX_OBJECTS {
            return violation(format!("more than {MAX_OBJECTS} objects"));
        }
        self.objects.insert(id, Object { interface, version, destroyed: false });
        self.dragged.take_if(|dragged| *dragged == id);
        Ok(())
    }

    /// What the client gets for one event, which the compositor sent no earlier than `sent`.
    pub fn event<Fd>(
        &mut self,
        frame: Frame,
        fds: &mut VecDeque<Fd>,
        sent: Instant,
    ) -> Result<Option<Message<Fd>>, Violation> {
        let Some(&object) = self.objects.get(&frame.object) else {
            return violation(format!("an event from the unknown object {}", frame.object));
        };
        let (known, mut message) = parse(frame, object, object.interface.events, fds)?;
        for argument in &message.arguments {
            if let (&NewId(child), Some(interface)) = (argument, known.child_interface) {
                self.add(child, interface, object.version)?;
            }
        }
        match (object.interface.name, known.name, &mut message.arguments[..]) {
            ("wl_display", "delete_id", [Word(id)]) => {
                self.objects.remove(id);
                self.windows.remove(id);
            }
            ("wl_registry", "global", [Word(number), Text(name), Word(version)]) => {
                let Some(interface) = name.as_deref().and_then(protocols::allowed) else {
                    self.offered.remove(number);
                    return Ok(None);
                };
                *version = interface.version.min(*version);
                self.offered.insert(*number, Global { interface, version: *version });
            }
            // An offered one stays known: the client may bind it before it hears of this.
            ("wl_registry", "global_remove", [Word(number)]) if !self.offered.contains_key(number) => return Ok(None),
            ("wl_keyboard", "key", [.., Word(PRESSED)])
            | ("wl_pointer" | "zwp_tablet_tool_v2", "button", [.., Word(PRESSED)])
            | ("wl_touch" | "zwp_tablet_tool_v2", "down", _) => self.clipboard.note_press(sent),
            ("wl_data_device", "enter", [.., Word(offer)]) => self.dragged = Some(*offer),
            _ => {}
        }
        Ok(Some(message))
    }
}
