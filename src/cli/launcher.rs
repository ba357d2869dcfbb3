//! `litterbox launcher`, and what its entries run.

use std::process::Stdio;

use futures_util::FutureExt;

use super::{block_on, output};
use crate::definition::Definition;
use crate::error::{Context, Error, Result};
use crate::host::desktop::Desktop;
use crate::host::paths::Paths;
use crate::host::{daemon, file, yaml};
use crate::name::BoxName;
use crate::{approval, text};

const MAX_NAME_CHARS: usize = 64;
const MAX_ENTRY_BYTES: usize = 1 << 20;
const KEPT_ERROR_BYTES: usize = 400;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    /// The program in the box, and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "APP")]
    app: Vec<String>,
}

pub fn run(paths: &Paths, Args { name, app }: Args) -> Result<()> {
    Definition::load(paths, &name)?;
    if app.iter().any(|word| word.contains(text::is_deceptive)) {
        return Err(
            Error::new("a desktop entry cannot hold control characters").hint("put the command in a script in the box")
        );
    }
    let program: String = app[0].rsplit('/').next().unwrap_or_default().chars().take(MAX_NAME_CHARS).collect();
    let own = std::env::current_exe().context("cannot find our own program")?;
    let words = [yaml::path_text(&own)?, "launch", name.as_str()].into_iter().chain(app.iter().map(String::as_str));
    let entry = format!(
        "[Desktop Entry]\nVersion=1.0\nType=Application\nName={} ({name})\nComment=Runs in the Litterbox {name}\nExec={}\nIcon=applications-development\nTerminal=false\nCategories=Development;\n",
        program.replace('\\', r"\\"),
        words.map(exec_word).collect::<Vec<_>>().join(" "),
    );
    let id = program.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let path = paths.data.with_file_name("applications").join(format!("litterbox-{name}-{id}.desktop"));
    file::write_atomic(&path, entry.as_bytes(), 0o644)?;
    output::result(path.display())
}

/// Has the entries of a box follow it to its new name.
pub fn rename(paths: &Paths, old: &BoxName, new: &BoxName) -> Result<()> {
    let directory = paths.data.with_file_name("applications");
    for entry in file::names_in(&directory)? {
        let Some(rest) = entry.strip_prefix(&format!("litterbox-{old}-")).filter(|rest| !rest.contains('-')) else {
            continue;
        };
        let mut text = file::read_text(&directory.join(&entry), MAX_ENTRY_BYTES)?.unwrap_or_default();
        for (before, after) in [(" (", ")\n"), ("the Litterbox ", "\n"), (" launch ", " ")] {
            text = text.replacen(&format!("{before}{old}{after}"), &format!("{before}{new}{after}"), 1);
        }
        file::write_atomic(&directory.join(format!("litterbox-{new}-{rest}")), text.as_bytes(), 0o644)?;
        file::remove_if_present(&directory.join(&entry))?;
    }
    Ok(())
}

/// The Desktop Entry Specification unescapes twice: as a string, then as a command line.
fn exec_word(word: &str) -> String {
    let escape = |c: char| match c {
        '\\' => r"\\\\".to_owned(),
        '"' | '`' | '$' => format!(r"\\{c}"),
        '%' => "%%".to_owned(),
        c => c.to_string(),
    };
    match !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        true => word.to_owned(),
        false => format!("\"{}\"", word.chars().map(escape).collect::<String>()),
    }
}

/// Runs `enter` with nobody watching, and shows the end of its errors on the desktop if it fails.
pub fn launch(Args { name, app }: Args) -> Result<()> {
    let mut enter = daemon::own_command();
    enter.args(["enter", name.as_str(), "--"]).args(&app).stdin(Stdio::null()).stderr(Stdio::piped());
    let mut enter = enter.spawn().context("cannot run `litterbox enter`")?;
    let (mut tail, mut chunk) = (Vec::new(), [0; 4096]);
    while let Some(Ok(length @ 1..)) = enter.stderr.as_mut().map(|errors| std::io::Read::read(errors, &mut chunk)) {
        tail.extend(&chunk[..length]);
        tail.drain(..tail.len().saturating_sub(KEPT_ERROR_BYTES));
    }
    let status = enter.wait().context("cannot wait for `litterbox enter`")?;
    if status.success() {
        return Ok(());
    }
    // These may be the box's words, so they are marked as a quotation.
    let said = format!("It said: \"{}\"", String::from_utf8_lossy(&tail).trim().replace('\n', " "));
    let title = format!("{} failed in {name}", app[0]);
    let _ = block_on(approval::notice::show(&Desktop::from_env(), &title, &said).map(Ok));
    Err(Error::new(format!("{title}. {said}")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_argument_stays_one_word() {
        assert_eq!(super::exec_word(r#"a b"$%f\"#), r#""a b\\"\\$%%f\\\\""#);
    }
}
