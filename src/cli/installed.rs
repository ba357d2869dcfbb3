//! `litterbox log --package`

use clap::ValueEnum;
use serde::Serialize;

use super::output::{self, Format};
use crate::definition::quarantine::Kind;
use crate::definition::{self, Definition};
use crate::error::Result;
use crate::host::installed::Package;
use crate::host::log::{Entry, Log};
use crate::host::paths::Paths;
use crate::name::BoxName;

#[derive(Serialize)]
struct Fetched {
    #[serde(rename = "box")]
    name: String,
    deleted: bool,
    time: String,
    package: Package,
}

fn is_meant(package: &Package, wanted: &str) -> bool {
    let (name, version) =
        wanted.rsplit_once('@').filter(|(name, _)| !name.is_empty()).map_or((wanted, None), |(a, b)| (a, Some(b)));
    Kind::from_str(&package.kind, false)
        .is_ok_and(|kind| kind.canonical(name).eq_ignore_ascii_case(&kind.canonical(&package.name)))
        && version.is_none_or(|version| version.trim_start_matches('v') == package.version.trim_start_matches('v'))
}

pub fn report(paths: &Paths, only: Option<BoxName>, wanted: &str, format: &Format) -> Result<()> {
    let mut names = definition::names(paths)?;
    let mut entries =
        Vec::from_iter(Log::retired_packages(paths)?.into_iter().map(|entry| (entry.kind.clone(), true, entry)));
    if let Some(only) = only {
        names.retain(|name| *name == only);
        entries.retain(|(name, ..)| name == only.as_str());
        if names.is_empty() && entries.is_empty() {
            return Err(definition::unknown(paths, &only));
        }
    }
    for name in &names {
        entries.extend(Log::of(paths, name).packages()?.into_iter().map(|entry| (name.to_string(), false, entry)));
    }
    let fetched = entries.into_iter().filter_map(|(name, deleted, Entry { time, message, .. })| {
        Some(Fetched { name, deleted, time, package: Package::parse(&message).filter(|it| is_meant(it, wanted))? })
    });
    let mut fetched = Vec::from_iter(fetched);
    fetched.sort_by(|a, b| a.time.cmp(&b.time));
    format.report(&fetched, |all| {
        let row = |Fetched { name, deleted, time, package }: &Fetched| {
            let name = if *deleted { format!("{name} (deleted)") } else { name.clone() };
            let time = format!("{}Z", time.split('.').next().unwrap_or_default());
            [name, package.kind.clone(), package.name.clone(), package.version.clone(), package.host.clone(), time]
        };
        let if_none = format!("No box has fetched {} through the package gate.", crate::text::line(wanted, 300));
        output::table_or(&if_none, ["BOX", "KIND", "PACKAGE", "VERSION", "FROM", "FIRST FETCHED"], all.iter().map(row))
    })?;
    names.retain(|name| Definition::load(paths, name).is_ok_and(|it| it.quarantine().is_none()));
    if !names.is_empty() {
        let names = Vec::from_iter(names.iter().map(BoxName::as_str)).join(", ");
        output::message(format_args!("These have no quarantine, so what they fetch is not recorded: {names}"));
    }
    Ok(())
}
