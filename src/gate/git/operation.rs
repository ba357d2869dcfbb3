//! Lets one clone, fetch or push make several connections, as LFS does, on one answer.
//!
//! The box decides what counts as one git process, so that is only a convenience. What bounds an answer
//! is the repository, the kind of access and the time.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::command::{Access, Service};
use super::login::Login;
use super::remote::Remote;
use crate::error::{Error, Result};
use crate::protocol::channel::Program;
use crate::sync::lock;

const MAX_OPEN: usize = 16;
/// Time for the LFS downloads of a checkout, after the fetch itself.
const MAX_AFTERMATH: Duration = Duration::from_secs(10 * 60);

/// The logins that further connections may use, each with the id of its git.
#[derive(Default)]
pub struct Operations(Arc<Mutex<Vec<Operation>>>);

type Operation = (i32, Arc<Login>);

/// Ends an operation when it is dropped.
pub struct Running {
    all: Operations,
    git: Program,
    login: Arc<Login>,
}

fn covers(login: &Login, remote: &Remote, service: Service) -> bool {
    // git-lfs respells the path; it is run on the approved one.
    let same_path =
        login.remote.path == remote.path || (service.is_lfs() && login.remote.path.short() == remote.path.short());
    let within = match service.access {
        Access::Fetch => true,
        Access::UploadLfs => login.access != Access::Fetch,
        Access::Push => false,
    };
    within && login.opened.elapsed() < super::MAX_ANSWER_AGE && same_path && login.remote.is_same_account(remote)
}

impl Operations {
    pub fn find(&self, git: i32, remote: &Remote, service: Service) -> Option<Arc<Login>> {
        let open = lock(&self.0);
        open.iter().rfind(|(id, login)| *id == git && covers(login, remote, service)).map(|it| Arc::clone(&it.1))
    }

    pub fn begin(&self, git: Program, login: &Arc<Login>) -> Running {
        let mut open = lock(&self.0);
        if open.len() == MAX_OPEN {
            open.remove(0);
        }
        open.push((git.id, Arc::clone(login)));
        Running { all: Self(Arc::clone(&self.0)), git, login: Arc::clone(login) }
    }
}

impl Running {
    /// Keeps the operation until its git ends.
    pub fn linger(mut self) {
        tokio::spawn(async move {
            let _ = tokio::time::timeout(MAX_AFTERMATH, &mut self.git.ended).await;
            drop(self);
        });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        lock(&self.all.0).retain(|(_, login)| !Arc::ptr_eq(login, &self.login));
    }
}

/// git-lfs tries again and again, so a no must hold for the rest of the operation as a yes does.
#[derive(Default)]
pub struct Refusals(Mutex<Vec<(Attempt, Instant, Error)>>);

#[derive(PartialEq, Eq)]
pub struct Attempt {
    git: Option<i32>,
    repository: String,
    writes: bool,
}

impl Attempt {
    pub fn new(git: Option<i32>, remote: &Remote, service: Service) -> Self {
        Self { git, repository: remote.to_string(), writes: service.access != Access::Fetch }
    }
}

impl Refusals {
    pub fn check(&self, attempt: &Attempt) -> Result<()> {
        let mut refusals = lock(&self.0);
        refusals.retain(|(_, when, _)| when.elapsed() < MAX_AFTERMATH);
        refusals.iter().find(|(refused, ..)| refused == attempt).map_or(Ok(()), |(.., why)| Err(why.clone()))
    }

    pub fn note(&self, attempt: Attempt, why: &Error) {
        let mut refusals = lock(&self.0);
        if refusals.len() == MAX_OPEN {
            refusals.remove(0);
        }
        refusals.extend(attempt.git.is_some().then(|| (attempt, Instant::now(), why.clone())));
    }
}
