//! A limit on how often a box may do something.

use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Lets a burst through at once, and after that one use for each interval.
pub struct Rate {
    interval: Duration,
    allowance: Duration,
    /// When all uses so far will have been paid for.
    settled_at: Mutex<Instant>,
}

impl Rate {
    pub fn new(burst: u32, interval: Duration) -> Self {
        Self { interval, allowance: interval * burst, settled_at: Mutex::new(Instant::now()) }
    }

    pub fn unlimited() -> Self {
        Self::new(0, Duration::ZERO)
    }

    pub fn try_pass(&self) -> bool {
        let now = Instant::now();
        let mut settled_at = crate::sync::lock(&self.settled_at);
        let with_this_use = now.max(*settled_at) + self.interval;
        let passes = with_this_use <= now + self.allowance;
        if passes {
            *settled_at = with_this_use;
        }
        passes
    }

    /// Slows the caller down instead of refusing it.
    pub async fn pass(&self) {
        while !self.try_pass() {
            tokio::time::sleep(self.interval).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_burst_passes_at_once() {
        let rate = Rate::new(3, Duration::from_secs(3600));
        assert_eq!((0..10).filter(|_| rate.try_pass()).count(), 3);
    }
}
