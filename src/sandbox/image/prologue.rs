//! The instructions that we put at the start of each stage of a build.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use crate::host::file;
use crate::text;

/// Podman takes any image in its store for a cached step if its history fits, and an image can claim any history.
/// No stranger can claim this step, and no box or build can read it.
pub fn cache_label() -> String {
    let read = |path| std::fs::read_to_string(path).ok().filter(|id| id.trim().len() >= 32);
    let secret =
        ["/etc/machine-id", "/var/lib/dbus/machine-id"].into_iter().find_map(read).unwrap_or_else(file::random_hex);
    format!("LABEL litterbox.cache={}\n", text::hex(&Sha256::digest(format!("litterbox cache {secret}"))[..16]))
}

/// Starts every stage with `prologue`.
pub fn insert(containerfile: &str, prologue: &str) -> String {
    let lines: Vec<&str> = containerfile.lines().collect();
    let mut directives = lines.iter().take_while(|line| line.starts_with('#'));
    let escape =
        if directives.any(|line| line.replace(' ', "").eq_ignore_ascii_case("#escape=`")) { '`' } else { '\\' };
    // Sorted, since a repository's file can open a heredoc in every word.
    let by_text: BTreeSet<(&str, usize)> = lines.iter().map(|line| line.trim()).zip(0..).collect();
    let (mut text, mut instruction, mut last_of_heredocs) = (String::new(), String::new(), None);
    for (number, line) in lines.iter().enumerate() {
        text.extend([line, "\n"]);
        let line = line.trim();
        if Some(number) <= last_of_heredocs || line.is_empty() || line.starts_with('#') {
            continue;
        }
        instruction.push_str(line.trim_end_matches(escape));
        if line.ends_with(escape) {
            continue;
        }
        if instruction.split_whitespace().next().is_some_and(|keyword| keyword.eq_ignore_ascii_case("FROM")) {
            text.push_str(prologue);
        }
        // One that never ends is none, as in `$((1 <<n))`.
        let end_of = |from: usize, end: &str| {
            by_text.range((end, from + 1)..=(end, usize::MAX)).next().map_or(from, |line| line.1)
        };
        last_of_heredocs = Some(heredoc_ends(&instruction).fold(number, end_of));
        instruction.clear();
    }
    text
}

fn heredoc_ends(instruction: &str) -> impl Iterator<Item = &str> {
    let starts =
        instruction.split_whitespace().filter_map(|word| word.trim_start_matches(char::is_numeric).strip_prefix("<<"));
    starts.map(|end| end.trim_start_matches('-').trim_matches(['"', '\''])).filter(|end| !end.is_empty())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_full_of_heredocs_that_never_end_is_got_through() {
        let middle = format!("RUN{}{}", " <<a".repeat(120_000), "\n".repeat(500_000));
        assert!(super::insert(&format!("FROM a\n{middle}FROM b\n"), "ARG A\n").ends_with("FROM b\nARG A\n"));
    }

    #[test]
    fn the_prologue_follows_each_stage_and_no_other_from() {
        for expected in [
            "from \\\n a AS b\nARG A=1\nRUN python <<'END'\nfrom a import b\nEND\nRUN echo \\\nFROM x\nFROM b\nARG A=1\n",
            "FROM a\nARG A=1\nRUN cat <<_A_ 3<<-\"2\"\nFROM t\n_A_\nFROM t\n\t2\nFROM b\nARG A=1\n",
            "FROM a\nARG A=1\nRUN echo $((1 <<n))\nFROM b\nARG A=1\n",
            "# escape=`\nFROM `\n a\nARG A=1\nRUN echo \\\nFROM b\nARG A=1\n",
        ] {
            assert_eq!(super::insert(&expected.replace("ARG A=1\n", ""), "ARG A=1\n"), expected);
        }
    }
}
