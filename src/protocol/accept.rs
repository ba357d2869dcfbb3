//! The loop that takes connections, within limits.

use std::io;
use std::time::Duration;

use tokio::task::JoinSet;

use super::rate::Rate;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Running out of descriptors passes, so it must not end a server.
pub async fn next<C, A: Future<Output = io::Result<C>>>(accept: impl Fn() -> A) -> C {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILURE).await,
        }
    }
}

/// Attends to at most `max_open` connections at once, and leaves further ones waiting. Dropping it ends them all.
///
/// A connection's result is ignored: a client that breaks off or stalls harms only itself.
pub async fn serve<C, A, T>(max_open: usize, rate: &Rate, accept: impl Fn() -> A, mut attend: impl FnMut(C) -> T)
where
    A: Future<Output = io::Result<C>>,
    T: Future<Output: Send> + Send + 'static,
{
    let mut open = JoinSet::new();
    loop {
        tokio::select! {
            connection = next(&accept), if open.len() < max_open => {
                rate.pass().await;
                open.spawn(attend(connection));
            }
            Some(_) = open.join_next() => {}
        }
    }
}
