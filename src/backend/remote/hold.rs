//! Keeps a Pod that is there only for its files, for as long as this process needs those.

use std::sync::Mutex;

use super::address::Address;
use super::cluster::Cluster;
use super::connection::Connection;
use crate::name::BoxName;
use crate::sync::lock;

static HELD: Mutex<Vec<BoxName>> = Mutex::new(Vec::new());

/// Dropping a box's last one frees its Pod, unless the box runs by then. The holder has the box's review lock.
pub struct Hold(Address);

impl Hold {
    pub fn new(address: &Address) -> Self {
        lock(&HELD).push(address.id.clone());
        Self(address.clone())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let (address, mut held) = (&self.0, lock(&HELD));
        held.iter().position(|id| *id == address.id).map(|at| held.swap_remove(at));
        let is_last = !held.contains(&address.id);
        drop(held);
        if is_last && address.place.is_cluster() {
            Connection::close_idle(address);
            let _ = Cluster::of(address).free_unless_running();
        }
    }
}
