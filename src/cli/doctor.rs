//! `litterbox doctor`

use super::output::{self, Format};
use crate::error::{Error, Result};
use crate::host::daemon;
use crate::host::paths::Paths;
use crate::sandbox::checkup::{self, Status};
use crate::text;

pub fn run(paths: &Paths, format: &Format) -> Result<()> {
    let findings = daemon::block_on(async { Ok(checkup::of_host(paths).await) })?;
    format.report(&findings, |findings| {
        findings.iter().try_for_each(|finding| {
            output::result(text::line(
                &format!("{:8} {:12} {}", finding.status.as_str(), finding.check, finding.detail),
                4096,
            ))?;
            finding
                .fix
                .iter()
                .try_for_each(|fix| output::result(format_args!("{:21} fix: {}", "", text::line(fix, 4096))))
        })
    })?;
    match findings.iter().filter(|finding| finding.status == Status::Problem).count() {
        0 => Ok(()),
        1 => Err(Error::new("found 1 problem")),
        count => Err(Error::new(format!("found {count} problems"))),
    }
}
