//! Reads a Containerfile well enough to prepare its build. No protection rests on it: the build is isolated.
//!
//! Reads hostile input.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::image_ref::ImageRef;

const MAX_VALUE_BYTES: usize = 512;
const MAX_STAGES: usize = 1000;
const MAX_IMAGES: usize = 64;
const MAX_ORIGINS: usize = 16;
const MAX_RUN_WORDS: usize = 2000;

struct Instruction {
    /// In lower case.
    keyword: String,
    words: Vec<String>,
    lines: RangeInclusive<usize>,
}

type Variables = BTreeMap<String, String>;

fn instructions(text: &str) -> Vec<Instruction> {
    let lines: Vec<&str> = text.lines().collect();
    let mut directives = lines.iter().take_while(|line| line.starts_with('#'));
    let escape =
        if directives.any(|line| line.replace(' ', "").eq_ignore_ascii_case("#escape=`")) { '`' } else { '\\' };
    // Sorted, since a repository's file can open a heredoc in every word.
    let by_text: BTreeSet<(&str, usize)> = lines.iter().map(|line| line.trim()).zip(0..).collect();
    let (mut all, mut joined, mut first, mut last_of_heredocs) = (Vec::new(), String::new(), 0, None);
    for (number, line) in lines.iter().map(|line| line.trim_end()).enumerate() {
        if Some(number) <= last_of_heredocs || line.is_empty() || line.trim_start().starts_with('#') {
            continue;
        }
        first = if joined.is_empty() { number } else { first };
        joined.push_str(line.trim_end_matches(escape));
        if line.ends_with(escape) {
            continue;
        }
        // One that never ends is none, as in `$((1 <<n))`.
        let end_of = |from: usize, end: &str| {
            by_text.range((end, from + 1)..=(end, usize::MAX)).next().map_or(from, |line| line.1)
        };
        last_of_heredocs = Some(heredoc_ends(&joined).fold(number, end_of));
        let mut words = joined.split_whitespace().map(str::to_owned);
        let keyword = words.next().unwrap_or_default().to_lowercase();
        all.push(Instruction { keyword, words: words.collect(), lines: first..=number });
        joined.clear();
    }
    all
}

fn heredoc_ends(instruction: &str) -> impl Iterator<Item = &str> {
    let starts =
        instruction.split_whitespace().filter_map(|word| word.trim_start_matches(char::is_numeric).strip_prefix("<<"));
    starts.map(|end| end.trim_start_matches('-').trim_matches(['"', '\''])).filter(|end| !end.is_empty())
}

/// Starts every stage with `prologue`.
pub fn with_prologue(text: &str, prologue: &str) -> String {
    let starts: BTreeSet<usize> =
        instructions(text).iter().filter(|it| it.keyword == "from").map(|it| *it.lines.end()).collect();
    let line = |(line, number)| [line, "\n", if starts.contains(&number) { prologue } else { "" }];
    text.lines().zip(0..).flat_map(line).collect()
}

/// Knows `$A`, `${A}`, `${A:-word}` and `${A:+word}`, the last two also without the colon.
fn expand(word: &str, variables: &Variables) -> String {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (mut result, mut rest) = (String::new(), word);
    while let Some((before, after)) = rest.split_once('$').filter(|_| result.len() < MAX_VALUE_BYTES) {
        let expression;
        (expression, rest) = match after.strip_prefix('{') {
            Some(braced) => braced.split_once('}').unwrap_or((braced, "")),
            None => after.split_at(after.find(|c| !is_name(c)).unwrap_or(after.len())),
        };
        let (name, modifier) = expression.split_at(expression.find(|c| !is_name(c)).unwrap_or(expression.len()));
        let value = variables.get(name).map_or("", String::as_str);
        result += before;
        result += match modifier.trim_start_matches(':').split_at_checked(1) {
            Some(("-", default)) if value.is_empty() => default,
            Some(("+", other)) if !value.is_empty() => other,
            _ => value,
        };
    }
    (result + rest).replace(['"', '\''], "").chars().take(MAX_VALUE_BYTES).collect()
}

fn platform_variables() -> Variables {
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let values = [("OS", "linux".to_owned()), ("ARCH", arch.to_owned()), ("PLATFORM", format!("linux/{arch}"))];
    let of_side = |side| values.clone().map(|(name, value)| (format!("{side}{name}"), value));
    ["TARGET", "BUILD"].into_iter().flat_map(of_side).collect()
}

/// An image or an earlier stage.
struct Origin {
    name: String,
    written: String,
    lines: RangeInclusive<usize>,
}

#[derive(Default)]
struct Stage {
    name: String,
    needs: Vec<Origin>,
    /// Paths in the context.
    copies: Vec<String>,
    run_words: Vec<String>,
}

/// What a build takes from outside, as far as can be told.
#[derive(Debug, Default)]
pub struct Inputs {
    pub images: Vec<ImageRef>,
    /// Paths in the context, which may hold wildcards.
    pub files: Vec<String>,
    /// The words of commands, some of which may name files that came with the whole context.
    pub run_words: BTreeSet<String>,
}

fn stages(text: &str, arguments: &[(String, String)]) -> Vec<Stage> {
    let given: Variables = arguments.iter().cloned().collect();
    let (mut globals, mut locals, mut stages) = (platform_variables(), platform_variables(), Vec::<Stage>::new());
    for Instruction { keyword, words, lines } in instructions(text) {
        let (flags, operands) = words.split_at(words.iter().take_while(|word| word.starts_with("--")).count());
        let origin = |written: &str, variables: &Variables| Origin {
            name: expand(written, variables),
            written: written.to_owned(),
            lines: lines.clone(),
        };
        match (keyword.as_str(), stages.len()) {
            ("from", MAX_STAGES) => break,
            ("from", _) => stages.push(Stage {
                name: operands.get(2).cloned().unwrap_or_default(),
                needs: Vec::from_iter(operands.first().map(|base| origin(base, &globals))),
                ..Stage::default()
            }),
            ("arg" | "env", stage) => {
                for (name, default) in operands.iter().map(|word| word.split_once('=').unwrap_or((word, ""))) {
                    let value = given.get(name).filter(|_| keyword == "arg");
                    let value = value.or(globals.get(name).filter(|_| default.is_empty())).cloned();
                    let value: String =
                        value.map_or_else(|| expand(default, &locals), |it| it.chars().take(MAX_VALUE_BYTES).collect());
                    globals.extend((stage == 0).then(|| (name.to_owned(), value.clone())));
                    locals.insert(name.to_owned(), value);
                }
            }
            ("copy" | "add" | "run", _) => {
                let Some(stage) = stages.last_mut() else { continue };
                let options =
                    flags.iter().flat_map(|flag| flag.trim_start_matches("--").trim_start_matches("mount=").split(','));
                let origins: Vec<&str> =
                    options.filter_map(|option| option.strip_prefix("from=")).take(MAX_ORIGINS).collect();
                if keyword != "run" && origins.is_empty() {
                    let listed = serde_json::from_str(&operands.join(" ")).unwrap_or_else(|_| operands.to_vec());
                    stage.copies.extend(listed.iter().rev().skip(1).map(|source| expand(source, &locals)));
                }
                if keyword == "run" {
                    let words =
                        operands.iter().flat_map(|word| word.split(['=', ';', ',', '<', '&', '|', '(', ')', '[', ']']));
                    stage.run_words.extend(words.take(MAX_RUN_WORDS).map(|word| expand(word, &locals)));
                }
                let mounted = flags.iter().filter(|flag| !flag.contains("from=")).flat_map(|flag| {
                    flag.split([',', '=']).skip_while(|word| !["source", "src"].contains(word)).nth(1)
                });
                stage.copies.extend(mounted.map(|source| expand(source, &locals)));
                stage.needs.extend(origins.iter().map(|written| origin(written, &locals)));
            }
            _ => {}
        }
    }
    stages
}

/// Podman 4 misses a stage that is named through a variable, and can wait for ever on its own lock of a cache mount.
/// A box has one build at a time, so its caches need no lock.
pub fn for_podman(text: &str, arguments: &[(String, String)]) -> String {
    let (stages, mut lines) = (stages(text, arguments), text.lines().map(str::to_owned).collect::<Vec<_>>());
    let names: BTreeSet<&String> = stages.iter().map(|stage| &stage.name).filter(|name| !name.is_empty()).collect();
    let origins = stages.iter().flat_map(|stage| &stage.needs);
    for Origin { name, written, lines: place } in
        origins.filter(|it| it.written.contains('$') && names.contains(&it.name))
    {
        let is_whole = |after: &str| !after.starts_with(|c: char| !c.is_whitespace() && c != ',');
        for line in &mut lines[place.clone()] {
            if let Some((before, after)) = line.split_once(written).filter(|(_, after)| is_whole(after)) {
                *line = [before, name, after].concat();
                break;
            }
        }
    }
    for line in lines.iter_mut().filter(|line| line.contains("type=cache")) {
        *line = line.replace(",sharing=locked", "").replace("sharing=locked,", "");
    }
    lines.join("\n")
}

/// Of the stage `target`, or else the last, and of the stages that it needs.
pub fn inputs(text: &str, arguments: &[(String, String)], target: Option<&str>) -> Inputs {
    let (stages, mut inputs) = (stages(text, arguments), Inputs::default());
    let last = stages.iter().rposition(|stage| target.is_none_or(|target| stage.name == target));
    let mut wanted = BTreeSet::from_iter(last);
    while let Some(index) = wanted.pop_last() {
        inputs.files.extend(stages[index].copies.iter().cloned());
        inputs.run_words.extend(stages[index].run_words.iter().cloned());
        for name in BTreeSet::from_iter(stages[index].needs.iter().map(|origin| &origin.name)) {
            let earlier = stages[..index].iter().rposition(|stage| stage.name == *name);
            match (earlier.or(name.parse().ok().filter(|number| *number < index)), name.parse()) {
                (Some(earlier), _) => drop(wanted.insert(earlier)),
                (None, Ok(image)) if name != "scratch" && inputs.images.len() < MAX_IMAGES => {
                    inputs.images.extend((!inputs.images.contains(&image)).then_some(image));
                }
                _ => {}
            }
        }
    }
    inputs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_full_of_heredocs_that_never_end_is_got_through() {
        let middle = format!("RUN{}{}", " <<a".repeat(120_000), "\n".repeat(500_000));
        assert!(with_prologue(&format!("FROM a\n{middle}FROM b\n"), "ARG A\n").ends_with("FROM b\nARG A\n"));
    }

    #[test]
    fn the_prologue_follows_each_stage_and_no_other_from() {
        for expected in [
            "from \\\n a AS b\nARG A=1\nRUN python <<'END'\nfrom a import b\nEND\nRUN echo \\\nFROM x\nFROM b\nARG A=1\n",
            "FROM a\nARG A=1\nRUN cat <<_A_ 3<<-\"2\"\nFROM t\n_A_\nFROM t\n\t2\nFROM b\nARG A=1\n",
            "FROM a\nARG A=1\nRUN echo $((1 <<n))\nFROM b\nARG A=1\n",
            "# escape=`\nFROM `\n a\nARG A=1\nRUN echo \\\nFROM b\nARG A=1\n",
        ] {
            assert_eq!(with_prologue(&expected.replace("ARG A=1\n", ""), "ARG A=1\n"), expected);
        }
    }

    #[test]
    fn inputs_are_those_of_the_stages_that_the_target_needs() {
        let text = "ARG V=\"1\" TOOL=${NONE:-uv}\nFROM unused\nFROM --platform=$BUILDPLATFORM node:${V}-$TARGETOS AS db\n\
            COPY [\"a\",\"b/*\", \"/\"]\nFROM db AS dev\nARG TOOL\nCOPY --from=$TOOL:2 /a /a\nCOPY --from=1 /a /a\n\
            RUN --mount=type=bind,from=tools,target=$T true\nRUN python <<E\nfrom x import a\nE\nFROM later";
        let Inputs { images, files, .. } = inputs(text, &[("V".into(), "22".into())], Some("dev"));
        assert_eq!(images.iter().map(ImageRef::as_str).collect::<Vec<_>>(), ["tools", "uv:2", "node:22-linux"]);
        assert_eq!(files, ["b/*", "a"]);
    }
}
