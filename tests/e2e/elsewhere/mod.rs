//! What is particular to a VM, to another machine and to a cluster. What they share is in `conformance`.

mod cluster;
mod defining;
mod remote;
mod ssh;
mod vm;
