//! `litterbox top`

mod actions;
mod keys;
mod model;
mod painter;
mod reviewed;
mod screen;
mod state;
#[cfg(test)]
mod tests;
mod view;

use std::io::{self, IsTerminal, PipeReader, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use self::keys::Keyboard;
use self::model::Model;
use self::screen::Screen;
use self::state::{Action, State};
use super::output::Format;
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::terminal;

/// However much the boxes do, the records are read no more often.
const MIN_PAUSE: Duration = Duration::from_millis(250);
const FAILED: &str = "cannot wait for news";

pub fn run(paths: &Paths, format: &Format) -> Result<()> {
    let (woken, wake) = io::pipe().context(FAILED)?;
    let mut model = Model::new(paths, wake.try_clone().context(FAILED)?)?;
    if format.json {
        terminal::ensure_not_lent(paths)?;
        return format.report(&once(&mut model, &woken)?, |_| Ok(()));
    }
    if !(terminal::is_interactive() && io::stdout().is_terminal())
        || std::env::var_os("TERM").is_some_and(|it| it == "dumb")
    {
        return Err(Error::new("the dashboard needs a terminal")
            .hint("pass --json, or use `litterbox list`, `ps` and `pending`"));
    }
    signal_hook::low_level::pipe::register(libc::SIGWINCH, wake).context(FAILED)?;
    let (mut screen, mut state, mut keyboard) = (Screen::take(paths)?, State::default(), Keyboard::default());
    let (mut read_at, mut is_stale) = (None::<Instant>, true);
    loop {
        let due =
            if is_stale { Some(read_at.map_or_else(Instant::now, |at| at + MIN_PAUSE)) } else { model.next_sample() };
        if due.is_some_and(|due| due <= Instant::now()) {
            model.watcher.take_changes();
            state.take_rows(model.rows()?);
            (read_at, is_stale) = (Some(Instant::now()), false);
            continue;
        }
        screen.draw(&mut state)?;
        let stdin = io::stdin();
        let sources = [stdin.as_fd(), woken.as_fd()].into_iter().chain((!is_stale).then(|| model.watcher.as_fd()));
        let mut sources: Vec<PollFd> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let patience = due.and_then(|due| due.saturating_duration_since(Instant::now()).try_into().ok());
        rustix::io::retry_on_intr(|| poll(&mut sources, patience.as_ref())).context(FAILED)?;
        let [has_keys, is_woken, has_changes] =
            [0, 1, 2].map(|at| sources.get(at).is_some_and(|it| !it.revents().is_empty()));
        let mut buffer = [0; 4096];
        if is_woken {
            is_stale |= (&woken).read(&mut buffer).is_ok();
        }
        if has_changes {
            model.sample_soon();
            is_stale = true;
        }
        let typed = match has_keys.then(|| rustix::io::read(&stdin, &mut buffer[..])) {
            None => 0,
            Some(Ok(length @ 1..)) => length,
            // The terminal has gone.
            Some(_) => return Ok(()),
        };
        let Some(action) = keyboard.keys(&buffer[..typed]).into_iter().find_map(|key| state.press(key, typed == 1))
        else {
            continue;
        };
        if matches!(action, Action::Refresh) {
            model.compare_anew();
        }
        let Some(kept) = actions::perform(paths, action, &mut state, screen)? else { return Ok(()) };
        model.sample_soon();
        (screen, read_at, is_stale) = (kept, None, true);
    }
}

/// Waits until each copy has been compared, and each box's share of the processors is known.
fn once(model: &mut Model, mut woken: &PipeReader) -> Result<Vec<model::Row>> {
    model.rows()?;
    while model.is_comparing() {
        woken.read_exact(&mut [0]).context(FAILED)?;
    }
    model.next_sample().iter().for_each(|due| std::thread::sleep(due.saturating_duration_since(Instant::now())));
    model.rows()
}
