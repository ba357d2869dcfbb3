//! Refuses a Dockerfile that would have Podman read host files, another box's image or a private URL.
//!
//! Reads hostile input: a repository's Dockerfile. Podman's versions parse it differently, so every line that
//! one of them could take for an instruction is checked, and what cannot be resolved is refused.

use std::collections::BTreeMap;

use url::Url;

use crate::definition::image_ref::ImageRef;
use crate::error::{Error, Result};
use crate::gate::network::address;
use crate::text;

const BOX_REPOSITORIES: [&str; 2] = ["litterbox-box", "litterbox-snapshot"];
const MAX_VALUE_BYTES: usize = 4096;
const MAX_INSTRUCTION_LINES: usize = 1000;
const MAX_SHOWN_CHARS: usize = 200;

/// `None` is a value that we cannot know.
type Variables = BTreeMap<String, Option<String>>;
/// Stands for an ARG whose very name is uncertain.
const ANY_NAME: &str = "*";

pub fn check_dockerfile(text: &str, args: &[(String, String)]) -> Result<()> {
    base_images(text, args).map(drop)
}

/// Checks the file, and gives the images that its stages start from.
pub fn base_images(text: &str, args: &[(String, String)]) -> Result<Vec<ImageRef>> {
    if let Some((name, _)) = args.iter().find(|(name, _)| name.is_empty() || name.contains('=')) {
        return Err(refusal(name, "is not the name of a build argument"));
    }
    // Podman supplies these itself, or takes them without an ARG in some versions.
    let built_in = ["TARGET", "BUILD"].map(|side| ["PLATFORM", "OS", "ARCH", "VARIANT"].map(|it| [side, it].concat()));
    let unknown = built_in.into_iter().flatten().chain(args.iter().map(|(name, _)| name.clone()));
    let mut reader = Reader { args, globals: unknown.map(|name| (name, None)).collect(), ..Reader::default() };
    let lines: Vec<&str> = text.trim_start_matches('\u{feff}').lines().collect();
    let mut is_continued = false;
    for (index, line) in lines.iter().enumerate() {
        let at_line =
            |error: Error| Error { cause: format!("line {} of the Dockerfile: {}", index + 1, error.cause), ..error };
        if is_blank(line) {
            check_directive(line).map_err(at_line)?;
            continue;
        }
        if !is_continued || reader.is_ambiguous {
            let instruction = joined(&lines[index..]).map_err(at_line)?;
            reader.read(&instruction).map_err(at_line)?;
            reader.is_ambiguous |= instruction.contains("<<");
        }
        is_continued = continued(line).is_some();
        reader.is_ambiguous |= continued(line).is_some_and(|rest| rest.ends_with('\\'));
    }
    Ok(reader.bases)
}

/// Checks an instruction that an image has stored with ONBUILD.
pub fn check_trigger(instruction: &str) -> Result<()> {
    Reader { stages: vec![None], is_ambiguous: true, ..Reader::default() }.read(instruction)
}

/// Refuses a transport, an image id and the images of boxes.
pub fn check_image(name: &str) -> Result<ImageRef> {
    let image = name.parse().map_err(|_| refusal(name, "is not an image in a registry"))?;
    let last = name.split('@').next().unwrap_or_default().rsplit('/').next().unwrap_or_default();
    if BOX_REPOSITORIES.contains(&last.split(':').next().unwrap_or_default()) {
        return Err(refusal(name, "is another box's image"));
    }
    if name.trim_start_matches("sha256:").chars().all(|c| c.is_ascii_hexdigit()) {
        return Err(refusal(name, "is an image id, which could be another box's"));
    }
    Ok(image)
}

fn refusal(what: &str, why: &str) -> Error {
    Error::new(format!("'{}' {why}", text::line(what, MAX_SHOWN_CHARS)))
        .hint("change it, or if you trust it, build a copy of your own with `containerfile:`")
}

fn unresolved(what: &str) -> Error {
    refusal(what, "cannot be resolved before the build, so it could name anything")
}

fn is_blank(line: &str) -> bool {
    line.trim().is_empty() || line.trim_start().starts_with('#')
}

fn continued(line: &str) -> Option<&str> {
    line.trim_end_matches('\r').trim_end_matches([' ', '\t']).strip_suffix('\\')
}

fn check_directive(comment: &str) -> Result<()> {
    match comment.to_lowercase().replace(char::is_whitespace, "").starts_with("#escape=`") {
        true => Err(refusal(comment, "changes how lines are read, which is not supported")),
        false => Ok(()),
    }
}

fn joined(lines: &[&str]) -> Result<String> {
    let mut instruction = String::new();
    for line in lines.iter().take(MAX_INSTRUCTION_LINES).filter(|line| !is_blank(line)) {
        instruction.push_str(continued(line).unwrap_or(line));
        if continued(line).is_none() {
            return Ok(instruction);
        }
    }
    match lines.len() > MAX_INSTRUCTION_LINES {
        true => Err(Error::new(format!("an instruction is longer than {MAX_INSTRUCTION_LINES} lines"))),
        false => Ok(instruction),
    }
}

#[derive(Default)]
struct Reader<'a> {
    args: &'a [(String, String)],
    globals: Variables,
    /// The stages that certainly exist, with their names.
    stages: Vec<Option<String>>,
    /// The names of stages that may exist.
    aliases: Vec<String>,
    bases: Vec<ImageRef>,
    /// After a heredoc or a doubled backslash, any line may or may not begin an instruction.
    is_ambiguous: bool,
}

impl Reader<'_> {
    fn read(&mut self, instruction: &str) -> Result<()> {
        let is_onbuild = |word: &&str| word.to_lowercase() == "onbuild";
        let words: Vec<&str> = instruction.split_whitespace().skip_while(is_onbuild).collect();
        let Some((keyword, rest)) = words.split_first() else { return Ok(()) };
        let (flags, operands) = rest.split_at(rest.iter().take_while(|word| word.starts_with("--")).count());
        match keyword.to_lowercase().as_str() {
            "from" if is_onbuild(&first_word(instruction)) => Err(refusal(instruction, "is not allowed after ONBUILD")),
            "from" => self.from(flags, operands),
            "arg" if self.stages.is_empty() && !self.is_ambiguous && !is_onbuild(&first_word(instruction)) => {
                self.declare(rest);
                Ok(())
            }
            _ if self.stages.is_empty() => Err(refusal(keyword, "stands before the first FROM, or cannot be read")),
            "copy" | "run" => self.flags(flags),
            "add" => self.flags(flags).and_then(|()| check_sources(operands)),
            _ => Ok(()),
        }
    }

    fn declare(&mut self, words: &[&str]) {
        let mut whole = Vec::<String>::new();
        for word in words {
            match whole.last_mut().filter(|open| open.len() < MAX_VALUE_BYTES && !is_whole(open)) {
                Some(open) => open.extend([" ", word]),
                None => whole.push((*word).to_owned()),
            }
        }
        let is_simple = words.len() == 1 || whole.iter().all(|word| is_whole(word));
        for word in &whole {
            let (name, default) = word.split_once('=').unwrap_or((word, ""));
            let given = self.args.iter().rfind(|(given, _)| given == name).map(|(_, value)| value.clone());
            let default = expand(default, &self.globals).filter(|_| whole.len() == 1 || !default.contains('$'));
            // Versions differ on which of two declarations wins.
            let value = given.or(default.filter(|_| !self.globals.contains_key(name)));
            self.globals.insert(name.to_owned(), value);
            if !is_simple || name.contains(['$', '"', '\'', '\\']) {
                self.globals.insert(ANY_NAME.to_owned(), None);
            }
        }
    }

    fn from(&mut self, flags: &[&str], operands: &[&str]) -> Result<()> {
        self.flags(flags)?;
        let Some(word) = operands.first() else { return Ok(()) };
        let is_well_formed = operands.len() == 1 || operands[1].eq_ignore_ascii_case("as");
        // Python's `from a import b` in a heredoc, which names nothing on the host.
        if self.is_ambiguous && !is_well_formed && word.chars().all(|c| is_name_char(c) || c == '.') {
            return if word.chars().all(|c| c.is_ascii_hexdigit()) { check_image(word).map(drop) } else { Ok(()) };
        }
        let name = expand(word, &self.globals).ok_or_else(|| unresolved(word))?;
        if name != "scratch" && !self.is_stage(&name) {
            self.bases.push(check_image(&name)?);
        }
        if !self.is_ambiguous || self.stages.is_empty() {
            self.stages.push(operands.get(2).filter(|_| is_well_formed).map(|name| (*name).to_owned()));
        } else if let Some(alias) = operands.get(2).filter(|alias| check_image(alias).is_ok() && !alias.contains('/')) {
            self.aliases.push((*alias).to_owned());
        }
        Ok(())
    }

    fn is_stage(&self, name: &str) -> bool {
        self.stages.iter().flatten().chain(&self.aliases).any(|stage| stage == name)
    }

    fn flags(&self, flags: &[&str]) -> Result<()> {
        for flag in flags {
            let plain = flag.replace(['"', '\''], "");
            let (name, value) = plain.split_once('=').unwrap_or((&plain, ""));
            let name = name.to_lowercase();
            // The base image's own variables apply here, and one could hold ",from=".
            let has_variable = name.contains('$') || (["--from", "--mount"].contains(&&*name) && value.contains('$'));
            if !is_whole(flag) || has_variable {
                return Err(unresolved(flag));
            }
            match name.as_str() {
                "--from" => self.origin(value)?,
                "--mount" if value.contains("..") => return Err(refusal(flag, "leads out of the build")),
                "--mount" => {
                    let options = value.split(',').filter_map(|option| option.split_once('='));
                    options.filter(|(key, _)| key.eq_ignore_ascii_case("from")).try_for_each(|it| self.origin(it.1))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn origin(&self, name: &str) -> Result<()> {
        let is_earlier_index = name.parse::<usize>().is_ok_and(|index| index < self.stages.len().saturating_sub(1));
        let is_own_name = self.stages.last().is_some_and(|own| own.as_deref() == Some(name));
        match is_earlier_index || (self.is_stage(name) && !is_own_name) {
            true => Ok(()),
            false => check_image(name).map(drop),
        }
    }
}

fn first_word(instruction: &str) -> &str {
    instruction.split_whitespace().next().unwrap_or_default()
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Whether Podman, too, ends the word here.
fn is_whole(word: &str) -> bool {
    let counts = ['"', '\''].map(|quote| word.matches(quote).count());
    !word.contains('\\') && counts.contains(&0) && counts.iter().all(|count| count % 2 == 0)
}

/// Knows `$A`, `${A}`, `${A:-word}` and `${A:+word}`.
fn expand(word: &str, variables: &Variables) -> Option<String> {
    if !is_whole(word) || (word.contains('$') && (word.contains('\'') || variables.contains_key(ANY_NAME))) {
        return None;
    }
    let (mut result, mut rest) = (String::new(), word);
    while let Some((before, after)) = rest.split_once('$') {
        result += &before.replace('"', "");
        let expression;
        (expression, rest) = match after.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?,
            None => after.split_at(after.find(|c| !is_name_char(c)).unwrap_or(after.len())),
        };
        let (name, modifier) = expression.split_at(expression.find(|c| !is_name_char(c)).unwrap_or(expression.len()));
        if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') || modifier.contains(['$', '"']) {
            return None;
        }
        let value = variables.get(name).map_or(Some(""), Option::as_deref)?;
        result += match modifier.split_at_checked(2) {
            _ if modifier.is_empty() => value,
            Some((":-", default)) if value.is_empty() => default,
            Some((":+", other)) if !value.is_empty() => other,
            Some((":-" | ":+", _)) => value,
            _ => return None,
        };
        if result.len() > MAX_VALUE_BYTES || value.contains(['$', '"', '\'', '\\']) {
            return None;
        }
    }
    Some(result + &rest.replace(['"', '\''], ""))
}

fn check_sources(operands: &[&str]) -> Result<()> {
    let listed = serde_json::from_str::<Vec<String>>(&operands.join(" "));
    let words = listed.unwrap_or_else(|_| operands.iter().map(|word| (*word).to_owned()).collect());
    for source in words.iter().rev().skip(1) {
        let plain = source.replace(['"', '\'', '\\'], "");
        let known = plain.split('$').next().unwrap_or_default();
        let has_variable = known != plain;
        match known.split_once("://") {
            Some((_, rest)) if has_variable && !rest.contains('/') => return Err(unresolved(source)),
            Some(_) if !is_public_url(known) => return Err(refusal(source, "is not a public URL")),
            None if has_variable && ["http://", "https://"].iter().any(|scheme| scheme.starts_with(known)) => {
                return Err(unresolved(source));
            }
            _ => {}
        }
    }
    Ok(())
}

/// By its spelling alone, since `define` uses no network.
fn is_public_url(url: &str) -> bool {
    const PRIVATE_DOMAINS: [&str; 6] = ["localhost", "local", "localdomain", "internal", "lan", "arpa"];
    let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.as_ref().and_then(Url::host).is_some_and(|host| match host {
        url::Host::Domain(name) => {
            name.trim_end_matches('.').rsplit_once('.').is_some_and(|(_, top)| !PRIVATE_DOMAINS.contains(&top))
        }
        url::Host::Ipv4(ip) => address::is_public(ip.into()),
        url::Host::Ipv6(ip) => address::is_public(ip.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_leads_to_the_host_or_another_box_is_refused() {
        for (text, why) in [
            ("FROM oci-archive:/x.tar", "not an image in a registry"),
            ("\u{feff}fr\\\r\n# c\r\nom --platform=linux \\\r\n dir:x\r\n", "not an image in a registry"),
            ("ARG A=litterbox\nARG B=\"${A}-box\"\nFROM localhost/$B:a", "another box's"),
            ("FROM ${NONE:-litterbox-snapshot}:a", "another box's"),
            ("ARG GIVEN=debian\nFROM $GIVEN", "not an image in a registry"),
            ("FROM $GIVEN", "cannot be resolved"),
            ("ARG A=debian\nARG A=dir:x\nFROM $A", "cannot be resolved"),
            ("ARG A=xdir:x\nFROM ${A#x}", "cannot be resolved"),
            ("FROM 3fa9", "image id"),
            ("FROM x\nCOPY --from=sha256:3fa9 / /", "image id"),
            ("FROM x\nCOPY --from=7 / /", "image id"),
            ("FROM x\nONBUILD COPY --fr\"om\"=localhost/litterbox-box:a / /", "another box's"),
            ("FROM x\nCOPY --chown=\"a b\" --from=dir:x / /", "cannot be resolved"),
            ("FROM x\nRUN --mount=type=bind,from=dir:x,target=/x true", "not an image in a registry"),
            ("FROM x\nRUN --mount=target=$X true", "cannot be resolved"),
            ("FROM x\nRUN --mount=source=../..,target=/x true", "leads out"),
            ("FROM x\nRUN <<'#'\na \\\n#\nFROM dir:x", "line 5"),
            ("# escape=`\nFROM x", "not supported"),
            ("FROM x\nADD http://0x7f.1/a /", "not a public URL"),
            ("FROM x\nADD [\"http:\\/\\/a.example@10.0.0.1/\", \"/\"]", "not a public URL"),
            ("FROM x\nADD http://printer.local/a /", "not a public URL"),
            ("FROM x\nADD https://a.example$X /", "cannot be resolved"),
            ("FROM x\nADD $URL /", "cannot be resolved"),
        ] {
            let error = check_dockerfile(text, &[("GIVEN".into(), "dir:x".into())]).expect_err(text);
            assert!(error.cause.contains(why), "{text}: {error}");
        }
        assert!(check_trigger("COPY --from=litterbox-box:a / /").is_err() && check_trigger("COPY . /app").is_ok());
    }

    #[test]
    fn usual_files_pass_and_give_their_bases() {
        let text = "ARG V=\"1\"\nARG NOTE=\"a b\"\nFROM --platform=$BUILDPLATFORM node:${V}-slim AS db\nFROM db\n\
            COPY --from=0 --chown=$U:$U /a /a\nADD https://a.example/$V/a a-$V.tar $HOME\n\
            RUN --mount=type=cache,target=/c apk \\\n add $A $B\nRUN python <<E\nfrom . import a\nE\n\
            FROM docker:24 AS last\nFROM last\nCOPY --from=db /a /a";
        let bases = base_images(text, &[("V".into(), "22".into())]).unwrap();
        assert_eq!(bases.iter().map(ImageRef::as_str).collect::<Vec<_>>(), ["node:22-slim", "docker:24"]);
    }
}

#[test]
fn neither_onbuild_nor_an_arguments_name_hides_another_boxes_image() {
    let other = "localhost/litterbox-box:other";
    assert!(
        check_dockerfile(&format!("FROM debian AS unused\nONBUILD FROM debian AS {other}\nFROM {other}"), &[]).is_err()
    );
    let text = "ARG A\nFROM ${A:+localhost/litterbox-box:}debian";
    assert!(check_dockerfile(text, &[("A=1".into(), String::new())]).is_err());
}
