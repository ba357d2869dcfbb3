//! The streams between a box's supervisor and its outpost.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::backend::Usage;
use crate::gate::policy::Policy;
use crate::net::Host;

pub const TIME_PER_PULSE: Duration = Duration::from_secs(2);
/// After that either side takes the link for cut.
pub const MAX_SILENCE: Duration = Duration::from_secs(30);
/// That the outpost opens.
pub const MAX_STREAMS: usize = 1024;
/// So many fit in one message.
pub const MAX_REPORTED_CONNECTIONS: usize = 40;

/// How each of the supervisor's streams begins.
#[derive(Serialize, Deserialize)]
pub enum ToOutpost {
    /// To be joined to the guest.
    Guest,
    Errands,
    /// Gets [`Pulse`]s, and answers each with a byte.
    Pulses,
    /// Answered as [`crate::backend::Running::limit_network`] is.
    Limit(Box<Policy>),
}

/// How each of the outpost's streams begins.
#[derive(Serialize, Deserialize)]
pub enum ToDesk {
    /// Answered with the outcome. Dropping the stream withdraws the question.
    Authorize(Host, u16),
    ReadRequests(Host, u16),
    Refused(String),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Pulse {
    pub has_ended: bool,
    /// The desktop adds it, from the guest.
    pub usage: Usage,
    /// How many are open to each `HOST:PORT`.
    pub connections: BTreeMap<String, usize>,
}
