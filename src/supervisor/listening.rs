//! Tells the user how to publish a port, when a program in the box starts to listen there.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::Supervisor;
use crate::sync::lock;

const PAUSE: Duration = Duration::from_secs(1);
/// From here on the kernel has chosen the port, as for an editor's or a test's server.
const FIRST_RANDOM_PORT: u16 = 32768;
const MAX_PER_TERMINAL: usize = 10;

/// The ports that no new terminal needs to hear of.
#[derive(Default)]
pub struct Announced(Mutex<BTreeSet<u16>>);

/// One terminal's. Nothing is looked for while there is none.
pub struct Watch<'a> {
    supervisor: &'a Supervisor,
    known: BTreeSet<u16>,
    told: usize,
    ticks: Interval,
}

impl Supervisor {
    pub(super) fn pass_over(&self, ports: BTreeSet<u16>) {
        lock(&self.announced.0).extend(ports);
    }

    pub(super) fn watch_listeners(&self) -> Watch<'_> {
        let mut ticks = tokio::time::interval_at(Instant::now() + PAUSE, PAUSE);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Watch { supervisor: self, known: lock(&self.announced.0).clone(), told: 0, ticks }
    }
}

impl Watch<'_> {
    pub async fn next(&mut self) -> String {
        let (supervisor, name) = (self.supervisor, &self.supervisor.context.name);
        while self.told < MAX_PER_TERMINAL {
            self.ticks.tick().await;
            let published = supervisor.published().await;
            for &port in supervisor.running.listening_ports().await.range(..FIRST_RANDOM_PORT) {
                let is_known = self.known.contains(&port) || published.iter().any(|it| it.in_box == port);
                if is_known || supervisor.leads_to_host(port).await {
                    continue;
                }
                lock(&supervisor.announced.0).insert(port);
                self.known.insert(port);
                self.told += 1;
                // The host lets only root listen below 1024.
                let spelled = if port < 1024 { format!("{port}:{}", 8000 + port) } else { port.to_string() };
                return format!(
                    "{name} listens on port {port}; `litterbox port {name} {spelled}` on the host publishes it"
                );
            }
        }
        std::future::pending().await
    }
}
