//! Whether this machine can run boxes, and what to do if not.

use serde::Serialize;

use crate::approval;
use crate::backend::{self, Backend, Check};
use crate::definition::{self, Definition};
use crate::error::{Error, Result};
use crate::gate::wayland;
use crate::host::desktop::Desktop;
use crate::host::paths::Paths;
use crate::host::settings::Settings;
use crate::host::{file, guest_files, user, yaml};
use crate::net::trust;
use crate::project;
use crate::protocol::layout;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub detail: String,
    pub fix: Option<String>,
}

async fn of_backend(paths: &Paths, backend: &dyn Backend, is_used: bool) -> Vec<Check> {
    let mut checks = backend.check_host();
    if checks.iter().all(|it| it.outcome.is_ok() || !it.is_needed) {
        let mut command = layout::guest_command(guest_files::has_loader());
        command.splice(command.len() - 1.., ["--version".to_owned()]);
        let tried = async { backend.try_steps(&guest_files::copy(paths, |_| Ok(()))?, &command).await }.await;
        checks
            .extend(tried.unwrap_or_else(|error| vec![Check { name: "build", is_needed: true, outcome: Err(error) }]));
    }
    checks.into_iter().map(|it| Check { is_needed: it.is_needed && is_used, ..it }).collect()
}

pub async fn of_host(paths: &Paths) -> Vec<Finding> {
    let check = |name, is_needed, outcome| Check { name, is_needed, outcome };
    let checks = match user::ensure_not_root() {
        Err(error) => vec![check("user", true, Err(error))],
        Ok(()) => {
            let kinds =
                definition::names(paths).unwrap_or_default().into_iter().flat_map(|it| Definition::load(paths, &it));
            let (without, with): (Vec<bool>, Vec<bool>) = kinds.map(|it| it.host_system).partition(|it| *it);
            // What only the other kind of box needs is a warning.
            let mut checks = of_backend(paths, &*backend::engine(paths), without.is_empty() || !with.is_empty()).await;
            checks.extend(of_backend(paths, &*backend::host_system(paths), !without.is_empty()).await);
            checks.push(check("trust", false, trust::describe()));
            checks.push(check("display", false, wayland::availability(&Desktop::from_env())));
            checks.push(check("asking", false, ways_to_ask().await));
            checks.extend(each("settings", settings(paths)));
            checks.extend(each("definitions", definitions(paths)));
            checks
        }
    };
    let finding = |Check { name: check, is_needed, outcome }| {
        let status = if is_needed { Status::Problem } else { Status::Warning };
        match outcome {
            Ok(detail) => Finding { check, status: Status::Ok, detail, fix: None },
            Err(error) => Finding { check, status, detail: error.cause, fix: error.hint },
        }
    };
    checks.into_iter().map(finding).collect()
}

async fn ways_to_ask() -> Result<String> {
    match approval::ways_to_ask(&Desktop::from_env()).await {
        ways if ways.is_empty() => {
            Err(Error::new("no desktop prompt is possible, so requests wait in `litterbox pending`")
                .hint("on a desktop, install a graphical pinentry such as pinentry-gnome3"))
        }
        ways => Ok(ways.join("; ")),
    }
}

/// One finding for each file that has a mistake.
fn each(name: &'static str, outcomes: Vec<Result<()>>) -> Vec<Check> {
    let valid = format!("{} valid", outcomes.len());
    let mut findings: Vec<Result<String>> = outcomes.into_iter().filter_map(Result::err).map(Err).collect();
    findings.dedup();
    findings.extend(findings.is_empty().then_some(Ok(valid)));
    let check = |outcome: Result<String>| Check {
        name,
        is_needed: true,
        outcome: outcome.map_err(|it| it.or_hint("correct that file")),
    };
    findings.into_iter().map(check).collect()
}

fn settings(paths: &Paths) -> Vec<Result<()>> {
    let parsed = |keys: &str| {
        Definition::complete(&format!("version: 1\ntemplate: base\n{keys}"), paths, &"doctor".parse()?, || {
            Ok(Default::default())
        })
        .map(drop)
    };
    let lists = file::names_in(&paths.config.join("lists")).unwrap_or_default();
    let lists = lists
        .iter()
        .filter_map(|name| name.strip_suffix(".yaml"))
        .map(|list| parsed(&format!("network: {{lists: [{}]}}", yaml::quote(list))));
    let exists = |name: &str| paths.config.join(name).exists();
    let config = exists("config.yaml").then(|| Settings::load(paths).and_then(|_| parsed("")));
    config.into_iter().chain(exists("risky.yaml").then(|| project::risk::check_users_own(paths))).chain(lists).collect()
}

fn definitions(paths: &Paths) -> Vec<Result<()>> {
    let load = |names: Vec<_>| names.iter().map(|name| Definition::load(paths, name).map(drop)).collect();
    definition::names(paths).map_or_else(|error| vec![Err(error)], load)
}
