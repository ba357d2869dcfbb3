//! Whether this machine can run boxes, and what to do if not.

use serde::Serialize;

use crate::approval;
use crate::backend::{self, Check};
use crate::definition::{self, Definition};
use crate::error::{Error, Result};
use crate::gate::wayland;
use crate::host::desktop::Desktop;
use crate::host::paths::Paths;
use crate::host::user;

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

pub async fn of_host(paths: &Paths) -> Vec<Finding> {
    let check = |name, is_needed, outcome| Check { name, is_needed, outcome };
    let checks = match user::ensure_not_root() {
        Err(error) => vec![check("user", true, Err(error))],
        Ok(()) => {
            let mut checks = backend::of(paths).check_host();
            checks.push(check("display", false, wayland::availability(&Desktop::from_env())));
            checks.push(check("asking", false, ways_to_ask().await));
            checks.push(check("definitions", true, definitions(paths)));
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

fn definitions(paths: &Paths) -> Result<String> {
    let names = definition::names(paths)?;
    names.iter().try_for_each(|name| Definition::load(paths, name).map(drop))?;
    Ok(format!("{} valid", names.len()))
}
