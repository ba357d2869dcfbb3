//! Locks that outlast a panic, and that cannot wait for each other.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes two locks in one order, whichever is named first, so that two commands cannot wait for each other.
pub fn in_order<K: Ord, L, E>(one: K, other: K, take: impl Fn(K) -> Result<L, E>) -> Result<(L, L), E> {
    if one < other {
        return Ok((take(one)?, take(other)?));
    }
    let other = take(other)?;
    Ok((take(one)?, other))
}
