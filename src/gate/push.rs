//! Asks about the refs that a push creates, updates and deletes. Pushes over SSH and over HTTPS both come here.
//!
//! Reads hostile input. What the server could read differently from us is refused.

use std::collections::BTreeMap;

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::approval::{Brief, Point, Request};
use crate::error::{Context, Error, Result};
use crate::host::log::Log;
use crate::protocol::channel::Peer;
use crate::protocol::{MAX_CLAIMED, PushClaim, RefChange as Change};
use crate::text;

/// About 20,000 refs.
const MAX_COMMAND_BYTES: usize = 2 << 20;
const MAX_REF_BYTES: usize = 255;
/// With the longest ref on top, still within what the log keeps of one message.
const LOG_LINE_BYTES: usize = 1500;
/// With the options and the other lines, all that one request can hold.
const REFS_PER_QUESTION: usize = 200;
const MAX_OPTIONS: usize = 32;
/// Of all options together.
const MAX_OPTION_BYTES: usize = 4096;
const OPTION_CHARS_PER_LINE: usize = 400;
const REFS_IN_SUMMARY: usize = 3;
const MAX_REF_CHARS_IN_SUMMARY: usize = 60;

#[derive(Debug, Clone)]
struct RefUpdate {
    change: Change,
    name: String,
    /// The old id and the new. A claim has none.
    ids: Option<[String; 2]>,
}

/// Those of a real push, or the ones that the box claims it will send.
#[derive(Debug, Default, Clone)]
pub struct Commands {
    /// Exactly what was read, to be sent if it is approved.
    pub bytes: Vec<u8>,
    updates: Vec<RefUpdate>,
    options: Vec<String>,
}

fn malformed() -> Error {
    Error::new("the push is malformed")
}

fn is_object_id(word: &str) -> bool {
    matches!(word.len(), 40 | 64) && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_ref(name: &str) -> bool {
    name.starts_with("refs/")
        && name.len() <= MAX_REF_BYTES
        && !name.contains(|c: char| c.is_whitespace() || c.is_control())
}

fn verb(change: Change) -> &'static str {
    match change {
        Change::Delete => "delete",
        Change::Update => "update",
        Change::CreateOrUpdate => "create or update",
        Change::Create => "create",
    }
}

impl RefUpdate {
    fn parse(line: &str) -> Option<Self> {
        let [old, new, name] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let is_absent = |id: &str| id.bytes().all(|digit| digit == b'0');
        let change = match (is_absent(old), is_absent(new)) {
            (_, true) => Change::Delete,
            (true, false) => Change::Create,
            (false, false) => Change::Update,
        };
        // Two names that are not UTF-8 would look the same.
        let is_sound =
            is_object_id(old) && is_object_id(new) && is_ref(name) && !name.contains(char::REPLACEMENT_CHARACTER);
        is_sound.then(|| Self { change, name: name.into(), ids: Some([old, new].map(Into::into)) })
    }

    /// A yes to overwriting a ref also covers creating it.
    fn covers(&self, real: &Self) -> bool {
        let may_overwrite = matches!(self.change, Change::Update | Change::CreateOrUpdate);
        self.name == real.name && (self.change == real.change || (may_overwrite && real.change != Change::Delete))
    }

    /// "branch", "tag" or "ref", and the name as people write it.
    fn kind_and_name(&self) -> (&'static str, &str) {
        let kinds = [("refs/heads/", "branch"), ("refs/tags/", "tag")];
        let known = kinds.into_iter().find_map(|(prefix, kind)| Some((kind, self.name.strip_prefix(prefix)?)));
        known.unwrap_or(("ref", &self.name))
    }

    fn describe(&self, max_chars: usize) -> String {
        let (kind, name) = self.kind_and_name();
        format!("{} {kind} {}", verb(self.change), text::line(name, max_chars))
    }
}

fn plural(kind: &str, count: usize) -> String {
    format!(
        "{kind}{}",
        if count == 1 {
            ""
        } else if kind == "branch" {
            "es"
        } else {
            "s"
        }
    )
}

/// Such as "5 branches", or "6 refs" if they are of several kinds.
fn counted(updates: &[&RefUpdate]) -> Option<String> {
    let kind = updates.first()?.kind_and_name().0;
    let kind = if updates.iter().all(|it| it.kind_and_name().0 == kind) { kind } else { "ref" };
    Some(format!("{} {}", updates.len(), plural(kind, updates.len())))
}

/// One for each kind of change and of ref.
fn points(updates: &[&RefUpdate]) -> Vec<Point> {
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for update in updates {
        let (kind, name) = update.kind_and_name();
        groups.entry((update.change, kind)).or_default().push(name.to_owned());
    }
    let point = |((change, kind), names): (_, Vec<String>)| {
        let does = match change {
            Change::Delete => "DELETES",
            Change::Update => "Updates",
            Change::CreateOrUpdate => "Creates or updates",
            Change::Create => "Creates",
        };
        Point::list(&format!("{does} {}", plural(kind, names.len())), names)
    };
    groups.into_iter().map(point).collect()
}

/// The question that comes before a push's refs are known.
pub fn with_claim(mut request: Request, claim: Option<&Commands>) -> Request {
    if let Some(claim) = claim {
        return claim.named_in(request);
    }
    const NO_REFS: &str = "Allow once writes no branch or tag: those need a further yes";
    request.detail.push(format!("{NO_REFS}."));
    request.brief.iter_mut().for_each(|brief| brief.points.push(Point::says(NO_REFS)));
    request
}

impl Commands {
    /// `None` unless all of it is sound.
    pub fn claimed(PushClaim { refs, options }: &PushClaim) -> Option<Self> {
        let is_sound = !refs.is_empty()
            && refs.len() + options.len() <= MAX_CLAIMED
            && refs.iter().all(|(_, name)| is_ref(name))
            && options.iter().all(|option| option.len() <= MAX_REF_BYTES);
        let updates = refs.iter().map(|(change, name)| RefUpdate { change: *change, name: name.clone(), ids: None });
        is_sound.then(|| Self { bytes: Vec::new(), updates: updates.collect(), options: options.clone() }.sorted())
    }

    /// Decoys must not crowd out the branch that matters most.
    fn sorted(mut self) -> Self {
        self.updates.sort_by_key(|it| (!matches!(&*it.name, "refs/heads/main" | "refs/heads/master"), it.change));
        self
    }

    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> Result<Self> {
        let mut commands = Self::default();
        let (mut has_options, mut certificate) = (false, None::<String>);
        while let Some(packet) = commands.next_packet(stream).await? {
            if let Some(certificate) = &mut certificate {
                certificate.push_str(&packet);
                continue;
            }
            let packet = packet.strip_suffix('\n').unwrap_or(&packet);
            let (line, capabilities) = packet.split_once('\0').unwrap_or((packet, ""));
            has_options |= capabilities.contains("push-options");
            if line == "push-cert" {
                certificate = Some(String::new());
            } else if !line.strip_prefix("shallow ").is_some_and(is_object_id) {
                commands.updates.push(RefUpdate::parse(line).ok_or_else(malformed)?);
            }
        }
        certificate.map(|certificate| commands.add_signed(&certificate)).transpose()?;
        while has_options && let Some(option) = commands.next_packet(stream).await? {
            commands.options.push(option.trim_end().to_owned());
            if commands.options.len() > MAX_OPTIONS
                || format!("{:?}", commands.options.concat()).len() > MAX_OPTION_BYTES
            {
                return Err(Error::new(format!(
                    "the push has more than {MAX_OPTIONS} options, or over {MAX_OPTION_BYTES} bytes in them"
                )));
            }
        }
        Ok(commands.sorted())
    }

    /// A signed push has its commands inside the certificate, whose lines may span packets.
    fn add_signed(&mut self, certificate: &str) -> Result<()> {
        let signed = certificate
            .strip_suffix("push-cert-end\n")
            .filter(|it| !it.contains('\0') && !it.contains("push-cert-end"));
        let (_header, body) = signed.and_then(|signed| signed.split_once("\n\n")).ok_or_else(malformed)?;
        let (commands, signature) = body.split_once("-----BEGIN ").ok_or_else(malformed)?;
        // git takes the last signature, and would read commands from an earlier one.
        if signature.contains("-----BEGIN ") || !commands.ends_with('\n') {
            return Err(malformed());
        }
        let updates: Option<Vec<RefUpdate>> = commands.split_terminator('\n').map(RefUpdate::parse).collect();
        self.updates.extend(updates.ok_or_else(malformed)?);
        Ok(())
    }

    /// `None` at a flush packet.
    async fn next_packet(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> Result<Option<String>> {
        let mut header = [0; 4];
        stream.read_exact(&mut header).await.context("git gave up before it pushed")?;
        self.bytes.extend(header);
        let digits = str::from_utf8(&header).ok().filter(|_| header.iter().all(u8::is_ascii_hexdigit));
        let length = match digits.and_then(|digits| usize::from_str_radix(digits, 16).ok()) {
            Some(0) => return Ok(None),
            Some(length @ 5..) => length - header.len(),
            _ => return Err(malformed()),
        };
        if self.bytes.len() + length > MAX_COMMAND_BYTES {
            return Err(Error::new(format!("the push's list of refs is over {MAX_COMMAND_BYTES} bytes"))
                .hint("push fewer at a time"));
        }
        let mut packet = vec![0; length];
        stream.read_exact(&mut packet).await.context("git gave up before it pushed")?;
        self.bytes.extend(&packet);
        Ok(Some(String::from_utf8_lossy(&packet).into_owned()))
    }

    pub fn is_empty(&self) -> bool {
        self.updates.is_empty()
    }

    /// `request` with these refs in it.
    fn named_in(&self, mut request: Request) -> Request {
        request.action = format!("{}: {}", request.action, self.summary());
        request.detail.extend(self.lines());
        let (deleted, written): (Vec<_>, Vec<_>) = self.updates.iter().partition(|it| it.change == Change::Delete);
        let parts =
            [("delete", &deleted), ("push", &written)].map(|(verb, refs)| Some(format!("{verb} {}", counted(refs)?)));
        let headline = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        // The last of its own says where the push goes. Those before it are warnings.
        let mut all = request.brief().points;
        let reminder = all.last().map(|place| format!("{}.", place.items.concat())).unwrap_or_default();
        all.splice(all.len().saturating_sub(1)..all.len().saturating_sub(1), points(&deleted));
        all.extend(points(&written));
        all.push(Point::list("Push options:", self.options.iter().map(|it| format!("{it:?}"))));
        Request { brief: Some(Brief { reminder, ..Brief::new(headline, all) }), ..request }
    }

    /// Succeeds once a prompt has named every ref, or a grant covers them, and they are in the log.
    /// `allowed` is a claim to which the user has said yes.
    pub async fn approve(
        &self,
        context: &crate::gate::Context,
        peer: Peer<'_>,
        allowed: Option<&Self>,
        mut request: Request,
        remote: &impl std::fmt::Display,
    ) -> Result<()> {
        let is_as_claimed = allowed.is_some_and(|claim| {
            self.updates.iter().all(|real| claim.updates.iter().any(|claimed| claimed.covers(real)))
                && self.options.iter().all(|option| claim.options.contains(option))
        });
        let mut once = is_as_claimed;
        if allowed.is_some() {
            const SURPRISE: &str = "This is not what the box had announced";
            request.detail.insert(0, format!("{SURPRISE}."));
            request
                .brief
                .iter_mut()
                .for_each(|brief| brief.points.insert(0, Point::says(format!("Warning: {SURPRISE}"))));
        }
        for updates in self.updates.chunks(REFS_PER_QUESTION).filter(|_| !is_as_claimed) {
            let part = Self { bytes: Vec::new(), updates: updates.to_vec(), options: self.options.clone() };
            once |= context.require(peer, part.named_in(request.clone()), None).await?.once;
        }
        self.log(&context.log, remote, once)
    }

    fn summary(&self) -> String {
        let mut parts: Vec<String> =
            self.updates.iter().take(REFS_IN_SUMMARY).map(|it| it.describe(MAX_REF_CHARS_IN_SUMMARY)).collect();
        let rest = self.updates.get(REFS_IN_SUMMARY..).unwrap_or_default();
        for same in rest.chunk_by(|a, b| a.change == b.change) {
            parts.push(format!("{} {} more", verb(same[0].change), same.len()));
        }
        parts.extend((!self.options.is_empty()).then(|| "with push options".to_owned()));
        parts.join(", ")
    }

    /// `once` says that a person, and no grant, allowed the push.
    fn log(&self, log: &Log, remote: &impl std::fmt::Display, once: bool) -> Result<()> {
        let mut filled = 0;
        let fits = |_: &String, next: &String| {
            filled = if filled + next.len() > LOG_LINE_BYTES { 0 } else { filled + next.len() };
            filled > 0
        };
        self.lines().chunk_by(fits).enumerate().try_for_each(|(number, refs)| {
            let message = format!("to {remote}: {}", refs.join(", "));
            // One answer gets one line among the approvals, or a push of many refs would push the others out.
            let record = if once && number == 0 { Log::decision } else { Log::usage };
            record(log, "push", "sent", &message)
        })
    }

    /// One line for each ref and each push option.
    pub(super) fn lines(&self) -> Vec<String> {
        let pieces = |option: &String| {
            let all: Vec<char> = text::line(option, usize::MAX).chars().collect();
            let piece = |(index, piece): (usize, &[char])| {
                format!("push option {}{}", if index == 0 { "" } else { "…" }, String::from_iter(piece))
            };
            if all.is_empty() {
                vec!["push option".to_owned()]
            } else {
                all.chunks(OPTION_CHARS_PER_LINE).enumerate().map(piece).collect()
            }
        };
        let options = self.options.iter().flat_map(pieces);
        let updates = self.updates.iter().map(|update| match &update.ids {
            Some([old, new]) => format!("{} {old:.10}..{new:.10}", update.describe(MAX_REF_BYTES)),
            None => update.describe(MAX_REF_BYTES),
        });
        updates.chain(options).collect()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn packets(lines: &[&str]) -> Vec<u8> {
        let expand = |line: &&str| line.replace('A', &"a".repeat(40)).replace('Z', &"0".repeat(40));
        let frame =
            |line: String| if line.is_empty() { "0000".to_owned() } else { format!("{:04x}{line}", line.len() + 4) };
        lines.iter().map(expand).map(frame).collect::<String>().into_bytes()
    }

    fn read(mut bytes: &[u8]) -> Result<Commands> {
        Commands::read(&mut bytes).now_or_never().unwrap()
    }

    fn typical() -> Vec<u8> {
        packets(&[
            "shallow A",
            "Z A refs/tags/v1\0 push-options",
            "A A refs/heads/main\n",
            "A Z refs/heads/old",
            "",
            "ci.skip",
            "",
        ])
    }

    #[test]
    fn main_and_deletions_come_first_and_the_pack_is_left_unread() {
        let commands = read(&[typical(), b"PACK".to_vec()].concat()).unwrap();
        assert_eq!(commands.summary(), "update branch main, delete branch old, create tag v1, with push options");
        assert_eq!(commands.lines()[3], "push option ci.skip");
        assert_eq!(commands.bytes, typical());
    }

    #[test]
    fn a_signed_push_cannot_hide_a_ref() {
        let signed = |rest: &[&str]| {
            read(&packets(&[&["push-cert\0x", "pusher p\n", "\n"], rest, &["push-cert-end\n", ""]].concat()))
        };
        let begin = "-----BEGIN SSH-----\n";
        assert_eq!(signed(&["A Z refs/he", "ads/main\n", begin]).unwrap().summary(), "delete branch main");
        assert!(signed(&["A A refs/heads/a\n", begin, "A Z refs/heads/main\n", begin]).is_err());
        assert!(signed(&["A A refs/heads/main\0-draft\n", begin]).is_err());
    }

    #[test]
    fn an_endless_list_is_refused() {
        assert!(read(&packets(&["A A refs/heads/a"]).repeat(30_000)).unwrap_err().cause.contains("over"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_accepted_is_the_input_and_shows_cleanly(damage in proptest::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..3)) {
            let mut bytes = typical();
            for (at, byte) in damage {
                *at.get_mut(&mut bytes) = byte;
            }
            if let Ok(commands) = read(&bytes) {
                prop_assert!(bytes.starts_with(&commands.bytes));
                prop_assert!(!commands.lines().concat().contains(text::is_deceptive));
            }
        }
    }
}
