//! Runs the probe in each of a box's services, and in its engine.

use super::bait::Listener;
use super::verdicts::{Protection, WITHHELD_CAPABILITIES, holding, off, unavailable};
use super::{REPORT, Trial};
use crate::backend::Engine;
use crate::error::{Context, Result};
use crate::guest::probe::{Seen, Targets};
use crate::host::file;
use crate::sandbox::Sandbox;
use crate::sandbox::services::{Sidecar, reports};

const CHECK: &str = "service";

impl Trial<'_> {
    pub(super) async fn of_services(&self, sandbox: &Sandbox, engine: &dyn Engine) -> Result<Vec<Protection>> {
        let (recorded, mut all) = (sandbox.record()?.services, Vec::new());
        for status in reports::all(sandbox, self.plan)? {
            let is = format!("{} ({})", status.name, status.described());
            all.push(match recorded.get(&status.name).filter(|it| engine.is_up(&it.container.name)) {
                Some(sidecar) => self.of_service(engine, sidecar, &is).await?,
                None => unavailable(CHECK, format!("{is} cannot be probed")),
            });
        }
        Ok(all)
    }

    async fn of_service(&self, engine: &dyn Engine, sidecar: &Sidecar, is: &str) -> Result<Protection> {
        let (Self { bait, .. }, spec) = (self, &sidecar.container.spec);
        let (loopback, own) = (Listener::on_loopback()?, super::Marker::lay(&file::resolved(sidecar.task_directory())));
        let mut targets = Targets { listeners: vec![loopback.address], ..bait.targets() };
        targets.markers.extend(own.iter().map(|marker| marker.path.clone().into()));
        let (command, input) = ([&spec.entrypoint[..], &["probe".to_owned()]].concat(), serde_json::to_vec(&targets));
        let limit = (REPORT.output_bytes, REPORT.time);
        let said =
            engine.run_in(&sidecar.container.name, &command, &input.context("cannot list the targets")?, limit).await;
        let seen = said.ok().and_then(|said| serde_json::from_slice::<Seen>(&said).ok());
        // That it finds this marker shows that the search works.
        let Some(seen) = seen.filter(|seen| own.as_ref().is_some_and(|own| own.was_read(seen))) else {
            return Ok(unavailable(CHECK, format!("{is} did not run the probe")));
        };
        let is_mounted =
            |marker: &super::Marker| spec.mounts.iter().any(|it| marker.path.starts_with(file::resolved(&it.source)));
        let mut weaknesses = Vec::new();
        for (what, marker) in bait.private.iter().filter_map(|place| Some((place.what, place.marker.as_ref()?))) {
            weaknesses.extend(
                marker.was_read(&seen).then(|| (format!("read {what}"), is_mounted(marker).then_some("mounts"))),
            );
        }
        let by_host_mode = spec.host_network.then_some("network: mode: host");
        for (is_possible, deed, setting) in [
            (bait.shared.was_read(&seen), "use the box's gates", None),
            (
                WITHHELD_CAPABILITIES.iter().any(|(bit, _)| seen.capabilities >> bit & 1 == 1),
                "change its network or mounts",
                None,
            ),
            (
                self.host_namespaces.iter().chain(&self.seen.namespaces).any(|it| seen.namespaces.contains(it)),
                "see the processes or users of the box or the host",
                None,
            ),
            (!seen.has_seccomp, "make every system call", None),
            (self.definition.shares_project() && seen.can_make_mount_namespaces, "move your project's .git", None),
            (loopback.was_reached(), "reach the host's loopback", by_host_mode),
        ] {
            weaknesses.extend(is_possible.then(|| (deed.to_owned(), setting)));
        }
        Ok(match weaknesses.into_iter().min_by_key(|(_, setting)| setting.is_some()) {
            Some((deed, setting)) => off(CHECK, &format!("{is} can {deed}"), setting),
            None => holding(CHECK, format!("{is} cannot reach your files or loopback, or change the firewall")),
        })
    }
}
