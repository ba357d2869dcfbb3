//! The user's machine: paths, private files, sockets, processes and the terminal.

pub mod confine;
pub mod daemon;
pub mod desktop;
pub mod file;
pub mod git;
pub mod lease;
pub mod links;
pub mod log;
pub mod new_root;
pub mod paths;
pub mod programs;
pub mod scratch;
pub mod secret_service;
pub mod settings;
pub mod socket;
pub mod ssh_config;
pub mod store;
pub mod terminal;
pub mod terminal_reset;
pub mod time_zone;
pub mod user;
pub mod versioned;
pub mod yaml;
mod yaml_limits;
