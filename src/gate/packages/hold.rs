//! Holds the downloads of young versions, and puts those that come together to the user in one prompt.
//!
//! A prompt outlasts the request that raised it: package managers give up within seconds, and then ask again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::sleep;

use super::lookup::Published;
use super::target::Download;
use crate::approval::protocol::Verdict;
use crate::approval::{Point, Request, Scope};
use crate::definition::quarantine::Kind;
use crate::error::{Error, Result};
use crate::gate::Context;
use crate::sync::lock;
use crate::text;

/// An install is often run again, and fetches one version in several requests.
const ALLOW_LASTS: Duration = Duration::from_secs(60 * 60);
const DENY_LASTS: Duration = Duration::from_secs(3);
/// With no download for this long, the package manager is waiting for us.
const QUIET_TIME: Duration = Duration::from_millis(500);
const MAX_GATHERING_TIME: Duration = Duration::from_secs(8);
const MAX_TIME_UNWANTED: Duration = Duration::from_secs(12);
const STEP: Duration = Duration::from_millis(100);
const MAX_IN_A_PROMPT: usize = 50;
const MAX_WAITING: usize = 1000;
const MAX_ANSWERS: usize = 10_000;
const MAX_NAME_CHARS: usize = 300;

#[derive(Clone)]
pub struct Wish {
    pub download: Download,
    pub published: Published,
    pub host: String,
}

/// An answer holds for all files of one version, from one host.
type Key = (Kind, String, String, String);
type Answer = watch::Sender<Option<Result<()>>>;

#[derive(Default)]
struct State {
    /// Oldest first. A prompt is about the first few.
    waiting: Vec<(Wish, Answer)>,
    answers: HashMap<Key, (Result<()>, Instant)>,
    last_download: Option<Instant>,
}

#[derive(Default)]
pub struct Holds(Mutex<State>);

impl Wish {
    fn key(&self) -> Key {
        let Download { kind, name, version, .. } = &self.download;
        (*kind, kind.canonical(name), version.clone(), self.host.clone())
    }

    fn described(&self) -> String {
        let Download { name, version, key, .. } = &self.download;
        match (key, self.published.date()) {
            (None, _) => format!("the file {name}, of no known package"),
            (_, None) => format!("{name} {version}, whose date is not known"),
            (_, Some(date)) => format!("{name} {version}, published {}", text::ago(date)),
        }
    }
}

impl Holds {
    pub fn note_download(&self) {
        lock(&self.0).last_download = Some(Instant::now());
    }

    pub fn allowed_versions(&self, kind: Kind, name: &str) -> Vec<String> {
        let (name, state) = (kind.canonical(name), lock(&self.0));
        let allowed = state.answers.iter().filter(|(key, (answer, until))| {
            key.0 == kind && key.1 == name && answer.is_ok() && Instant::now() < *until
        });
        allowed.map(|(key, _)| key.2.clone()).collect()
    }
}

/// Returns once the user has allowed it.
pub async fn ask(context: &Arc<Context>, wish: Wish) -> Result<()> {
    let (key, described) = (wish.key(), wish.described());
    if wish.download.name.len() > MAX_NAME_CHARS {
        return Err(Error::new("the file is of no known package, and its path is too long to show"));
    }
    let is_covered =
        wish.published == Published::Undated && context.keeper.is_granted(request(context, &[&wish])).await?;
    if is_covered {
        return Ok(());
    }
    let mut answer = {
        let mut state = lock(&context.packages.holds.0);
        if let Some((answer, _)) = state.answers.get(&key).filter(|(_, until)| Instant::now() < *until) {
            return answer.clone().map_err(|why| why.within(&described));
        }
        match state.waiting.iter().find(|(other, _)| other.key() == key) {
            Some((_, answer)) => answer.subscribe(),
            None if state.waiting.len() == MAX_WAITING => {
                return Err(Error::new("too many packages wait for an answer"));
            }
            None => {
                if state.waiting.is_empty() {
                    tokio::spawn(prompt_for_all(Arc::clone(context)));
                }
                let (answer, receiver) = watch::channel(None);
                state.waiting.push((wish, answer));
                receiver
            }
        }
    };
    let answer = answer.wait_for(Option::is_some).await.ok().and_then(|answer| answer.clone());
    answer.unwrap_or_else(|| Err(Error::new("the prompt was withdrawn"))).map_err(|why| why.within(&described))
}

/// Runs for as long as any wish waits.
async fn prompt_for_all(context: Arc<Context>) {
    let state = &context.packages.holds.0;
    loop {
        let began = Instant::now();
        // Under a grant there is no prompt to gather for.
        let is_granted = context.keeper.is_granted(request(&context, &[])).await == Ok(true);
        while !is_granted && began.elapsed() < MAX_GATHERING_TIME {
            sleep(STEP).await;
            let since_last = lock(state).last_download.map_or(Duration::MAX, |last| last.elapsed());
            if since_last.min(began.elapsed()) > QUIET_TIME {
                break;
            }
        }
        let batch = {
            let mut state = lock(state);
            state.waiting.retain(|(_, answer)| !answer.is_closed());
            Vec::from_iter(state.waiting.iter().take(MAX_IN_A_PROMPT).cloned())
        };
        if batch.is_empty() {
            return;
        }
        let request = request(&context, &Vec::from_iter(batch.iter().map(|(wish, _)| wish)));
        let verdict = tokio::select! {
            verdict = context.ask(None, request, None) => verdict,
            () = unwanted(&batch) => Ok(Verdict::Denied),
        };
        let result = verdict.and_then(|verdict| match verdict {
            Verdict::Allowed(_) => Ok(()),
            Verdict::Denied => {
                Err(Error::new("it is in quarantine, and the request was denied or not answered in time")
                    .hint("try again and allow it, or add its name to `quarantine_exempt` in the box's definition"))
            }
        });
        let (mut state, now) = (lock(state), Instant::now());
        let until = now + if result.is_ok() { ALLOW_LASTS } else { DENY_LASTS };
        state.answers.retain(|_, (_, until)| now < *until);
        state.waiting.drain(..batch.len());
        for (wish, answer) in batch {
            if state.answers.len() < MAX_ANSWERS {
                state.answers.insert(wish.key(), (result.clone(), until));
            }
            answer.send_replace(Some(result.clone()));
        }
        if state.waiting.is_empty() {
            return;
        }
    }
}

/// Ends when no request has waited for any of them for a while.
async fn unwanted(batch: &[(Wish, Answer)]) {
    let mut last_wanted = Instant::now();
    while last_wanted.elapsed() < MAX_TIME_UNWANTED {
        sleep(STEP * 5).await;
        if batch.iter().any(|(_, answer)| !answer.is_closed()) {
            last_wanted = Instant::now();
        }
    }
}

fn request(context: &Context, wishes: &[&Wish]) -> Request {
    let detail = Vec::from_iter(
        wishes.iter().map(|wish| format!("{} ({} at {})", wish.described(), wish.download.kind, wish.host)),
    );
    let (action, headline) = match wishes {
        [one] => (format!("install {}", one.described()), format!("install {}", one.download.name)),
        all => [
            format!("install {} packages that are in quarantine", all.len()),
            format!("install {} packages", all.len()),
        ]
        .into(),
    };
    let by_host = wishes.chunk_by(|one, next| one.host == next.host);
    let points = by_host.map(|all| {
        Point::list(
            &format!("From {}:", all[0].host),
            all.iter().map(|wish| wish.described().replacen(", ", " (", 1) + ")"),
        )
    });
    let scope = Scope::new("quarantine".to_owned(), "install any package that is in quarantine");
    // A registry that has no dates would otherwise ask about every package.
    let undated = wishes
        .first()
        .filter(|first| wishes.iter().all(|it| it.published == Published::Undated && it.host == first.host));
    let scope = undated.map_or(scope, |Wish { host, .. }| Scope {
        always: Some("Always".to_owned()),
        ..Scope::new(format!("undated {host}"), &format!("install any package from {host} that has no date"))
    });
    let points =
        points.chain(scope.always.iter().map(|_| Point::says(format!("Always lets it {}", scope.description))));
    let points = points.collect();
    // The list of malware says nothing about such a file.
    let scope = wishes.iter().all(|wish| wish.download.key.is_some()).then_some(scope);
    Request { detail, ..Request::new(&context.name, "package", action, scope) }.briefly(headline, points)
}
