//! `litterbox doctor`

use super::block_on;
use super::changes::count;
use super::output::{self, Format};
use super::progress::Reporter;
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::user;
use crate::name::BoxName;
use crate::sandbox::checkup::{self, Finding, Status};
use crate::sandbox::{Sandbox, probe};
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// Probe this box from inside, instead of checking the machine
    name: Option<BoxName>,
    #[command(flatten)]
    format: Format,
}

pub fn run(paths: &Paths, Args { name, format }: Args) -> Result<()> {
    match name {
        Some(name) => probe_box(&Sandbox::new(paths, &name), &format),
        None => check_machine(paths, &format),
    }
}

fn probe_box(sandbox: &Sandbox, format: &Format) -> Result<()> {
    user::ensure_not_root()?;
    let protections = block_on(probe::run(sandbox, &Reporter::new()))?;
    format.report(&protections, |all| {
        let rows = all.iter().map(|it| [text::word_for(&it.status), it.check.to_owned(), it.detail.clone()]);
        output::table(["STATUS", "PROTECTION", "FINDING"], rows)
    })?;
    let unexpected: Vec<&str> = protections.iter().filter(|it| it.unexpected).map(|it| it.check).collect();
    if unexpected.is_empty() {
        return Ok(());
    }
    let name = &sandbox.name;
    Err(Error::new(format!("{name} is weaker than its definition: {}", unexpected.join(", "))).hint(format!(
        "run `litterbox stop {name}` and probe again; if that changes nothing, look at Podman's containers.conf and mounts.conf"
    )))
}

fn check_machine(paths: &Paths, format: &Format) -> Result<()> {
    let findings = block_on(async { Ok(checkup::of_host(paths).await) })?;
    format.report(&findings, |findings| {
        findings.iter().try_for_each(|Finding { check, status, detail, fix }| {
            output::result(text::line(&format!("{:8} {check:12} {detail}", text::word_for(status)), 4096))?;
            fix.iter().try_for_each(|fix| output::result(format_args!("{:21} fix: {}", "", text::line(fix, 4096))))
        })
    })?;
    match findings.iter().filter(|finding| finding.status == Status::Problem).count() {
        0 => Ok(()),
        problems => Err(Error::new(format!("found {}", count(problems, "problem")))),
    }
}
