//! Turns the CLI's signals into orders for the guest, and decides when to stop waiting for it.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTIN, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::raw_mode;
use crate::protocol::SessionOrder;

const ENDING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// A shell at its prompt ignores these signals, so a session on a terminal is soon hung up.
const TERMINAL_GRACE: Duration = Duration::from_millis(500);
const CLEAN_UP_GRACE: Duration = Duration::from_secs(10);
/// So that no box can make Ctrl-C useless.
const INTERRUPTS_TO_GIVE_UP: u32 = 3;

pub struct Signals {
    delivery: SignalDelivery<UnixStream, SignalOnly>,
    released: Arc<AtomicBool>,
    has_terminal: bool,
    interrupts: u32,
    give_up: Option<(Instant, i32)>,
}

#[allow(unsafe_code)]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: a null action only reads the current one, into a struct for which zeroes are valid.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

impl Signals {
    #[allow(unsafe_code)]
    pub fn catch(has_terminal: bool) -> io::Result<Self> {
        // SAFETY: ignoring installs no handler. A background job's read of the terminal now fails instead of stopping us.
        unsafe { libc::signal(SIGTTIN, libc::SIG_IGN) };
        // Under nohup the hang-up is meant to pass us by.
        let all = ENDING.into_iter().chain([SIGUSR1, SIGUSR2, SIGWINCH]);
        let caught: Vec<i32> = all.filter(|&it| it != SIGHUP || !is_ignored(it)).collect();
        let released = Arc::new(AtomicBool::new(false));
        for &signal in caught.iter().filter(|signal| ENDING.contains(signal)) {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&released))?;
        }
        let (wakeups, waker) = UnixStream::pair()?;
        let delivery = SignalDelivery::with_pipe(wakeups, waker, SignalOnly, caught)?;
        Ok(Self { delivery, released, has_terminal, interrupts: 0, give_up: None })
    }

    /// With the command gone, a signal ends the CLI itself, which may be waiting for a slow reader.
    pub fn release(&self) {
        self.released.store(true, Ordering::SeqCst);
    }

    pub fn wakeups(&self) -> &UnixStream {
        self.delivery.get_read()
    }

    pub fn orders(&mut self) -> Vec<SessionOrder> {
        let mut orders = Vec::new();
        for signal in self.delivery.pending() {
            self.interrupts += u32::from(signal == SIGINT);
            let grace = match signal {
                SIGWINCH | SIGUSR1 | SIGUSR2 => None,
                _ if self.has_terminal => Some(TERMINAL_GRACE),
                SIGHUP | SIGTERM => Some(CLEAN_UP_GRACE),
                _ => (self.interrupts >= INTERRUPTS_TO_GIVE_UP).then_some(TERMINAL_GRACE),
            };
            self.give_up = self.give_up.or(grace.map(|grace| (Instant::now() + grace, signal)));
            orders.push(if signal == SIGWINCH {
                SessionOrder::Resize(raw_mode::size())
            } else {
                SessionOrder::Signal(signal)
            });
        }
        orders
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.give_up.map(|(when, _)| when)
    }

    /// The status to exit with, once the command has had its time.
    pub fn given_up(&self) -> Option<u8> {
        self.give_up.filter(|(when, _)| *when <= Instant::now()).map(|(_, signal)| 128 + signal as u8)
    }
}
