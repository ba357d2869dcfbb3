//! What makes an image's shells comfortable: the PATH, and a prompt that shows the box.

use std::io;
use std::path::Path;

use super::prepare::{read, write};

const PROFILE: &str = "/etc/profile.d/00-litterbox.sh";
const FISH_SETTINGS: &str = "/etc/fish/conf.d/litterbox.fish";
const ZSH_SETTINGS: &str = "/etc/litterbox.zsh";

pub fn set_up() -> io::Result<()> {
    write(PROFILE, include_str!("shell/profile.sh"), 0o644)?;
    write(FISH_SETTINGS, include_str!("shell/settings.fish"), 0o644)?;
    if !Path::new("/etc/profile").exists() {
        write("/etc/profile", &format!(". {PROFILE}\n"), 0o644)?;
    }
    Ok(())
}

/// Comes before each login shell, since zsh may have been installed a moment ago.
pub fn set_up_zsh() -> io::Result<()> {
    let Some(path) = ["/etc/zsh/zshenv", "/etc/zshenv"].into_iter().find(|path| Path::new(path).exists()) else {
        return Ok(());
    };
    write(ZSH_SETTINGS, include_str!("shell/settings.zsh"), 0o644)?;
    let (old, line) = (read(path)?, format!("\n[[ ! -o interactive ]] || source {ZSH_SETTINGS}\n"));
    if old.contains(&line) { Ok(()) } else { write(path, &(old + &line), 0o644) }
}
