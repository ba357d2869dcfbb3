//! Wayland's wire format. Reads hostile input.
//!
//! A message is parsed in full and written anew, so the compositor reads exactly what was checked.

use std::collections::VecDeque;

use wayland_server::backend::protocol::ArgumentType;

pub const HEADER_BYTES: usize = 8;
/// libwayland's own limit.
pub const MAX_MESSAGE_BYTES: usize = 4096;
pub const DISPLAY_ID: u32 = 1;

/// Why a connection is ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation(pub String);

pub fn violation<T>(why: impl Into<String>) -> Result<T, Violation> {
    Err(Violation(why.into()))
}

/// A whole message whose signature is not known yet.
#[derive(Debug, Clone, Copy)]
pub struct Frame<'a> {
    pub object: u32,
    pub opcode: u16,
    pub body: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub enum Argument<Fd> {
    Word(u32),
    NewId(u32),
    /// Without its final zero byte.
    Text(Option<Vec<u8>>),
    Array(Vec<u8>),
    Fd(Fd),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Message<Fd> {
    pub object: u32,
    pub opcode: u16,
    pub arguments: Vec<Argument<Fd>>,
}

impl<Fd> Argument<Fd> {
    pub fn text(text: &str) -> Self {
        Self::Text(Some(text.into()))
    }
}

fn take_word(bytes: &mut &[u8]) -> Option<u32> {
    let (word, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u32::from_ne_bytes(*word))
}

fn take_array<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_word(bytes)? as usize;
    let (padded, rest) = bytes.split_at_checked(length.checked_next_multiple_of(4)?)?;
    *bytes = rest;
    padded.get(..length)
}

fn put_array(bytes: &mut Vec<u8>, content: &[u8], end: &[u8]) {
    bytes.extend(((content.len() + end.len()) as u32).to_ne_bytes());
    bytes.extend(content.iter().chain(end));
    bytes.resize(bytes.len().next_multiple_of(4), 0);
}

impl<'a> Frame<'a> {
    /// Takes the first message off `bytes`, if all of it has arrived.
    pub fn take(bytes: &mut &'a [u8]) -> Result<Option<Self>, Violation> {
        let mut rest = *bytes;
        let (Some(object), Some(word)) = (take_word(&mut rest), take_word(&mut rest)) else { return Ok(None) };
        let size = (word >> 16) as usize;
        if !(HEADER_BYTES..=MAX_MESSAGE_BYTES).contains(&size) || !size.is_multiple_of(4) {
            return violation(format!("a message of {size} bytes"));
        }
        let Some((body, rest)) = rest.split_at_checked(size - HEADER_BYTES) else { return Ok(None) };
        *bytes = rest;
        Ok(Some(Self { object, opcode: word as u16, body }))
    }

    /// Takes from `fds` just as many descriptors as the signature has.
    pub fn parse<Fd>(self, signature: &[ArgumentType], fds: &mut VecDeque<Fd>) -> Option<Message<Fd>> {
        let mut body = self.body;
        let argument = |kind: &ArgumentType| match kind {
            ArgumentType::Int | ArgumentType::Uint | ArgumentType::Fixed | ArgumentType::Object(_) => {
                take_word(&mut body).map(Argument::Word)
            }
            ArgumentType::NewId => take_word(&mut body).map(Argument::NewId),
            ArgumentType::Array => take_array(&mut body).map(|array| Argument::Array(array.to_vec())),
            ArgumentType::Fd => fds.pop_front().map(Argument::Fd),
            ArgumentType::Str(_) => match take_array(&mut body)? {
                [] => Some(Argument::Text(None)),
                [text @ .., 0] if !text.contains(&0) => Some(Argument::Text(Some(text.to_vec()))),
                _ => None,
            },
        };
        let arguments = signature.iter().map(argument).collect::<Option<_>>()?;
        body.is_empty().then_some(Message { object: self.object, opcode: self.opcode, arguments })
    }
}

impl<Fd> Message<Fd> {
    pub fn new(object: u32, opcode: u16, arguments: impl Into<Vec<Argument<Fd>>>) -> Self {
        Self { object, opcode, arguments: arguments.into() }
    }

    pub fn encode(self, bytes: &mut Vec<u8>, fds: &mut Vec<Fd>) {
        let mut body = Vec::new();
        for argument in self.arguments {
            match argument {
                Argument::Word(word) | Argument::NewId(word) => body.extend(word.to_ne_bytes()),
                Argument::Text(None) => put_array(&mut body, &[], &[]),
                Argument::Text(Some(text)) => put_array(&mut body, &text, &[0]),
                Argument::Array(array) => put_array(&mut body, &array, &[]),
                Argument::Fd(fd) => fds.push(fd),
            }
        }
        bytes.extend(self.object.to_ne_bytes());
        bytes.extend((((HEADER_BYTES + body.len()) as u32) << 16 | u32::from(self.opcode)).to_ne_bytes());
        bytes.extend(body);
    }
}
