//! The box's users, read straight from /etc: NSS would load the image's libraries into our libc.

use std::io;
use std::path::Path;

use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::prepare::{read, write};
use crate::protocol::User;

/// How the kernel shows a group from outside the box.
const UNMAPPED_ID: u32 = 65534;

#[derive(Debug, Clone)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: String,
    pub shell: String,
}

/// What a child needs in order to become an account, gathered before the fork.
pub struct Identity {
    uid: Uid,
    gid: Gid,
    /// `None` keeps the host's groups, which have no number here and so could not be set again.
    groups: Option<Vec<Gid>>,
}

/// A box on the host's own system has only the user.
pub fn has_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn read_table(path: &str) -> Vec<Vec<String>> {
    parse_table(&read(path).unwrap_or_default())
}

fn parse_table(text: &str) -> Vec<Vec<String>> {
    text.lines().map(|line| line.split(':').map(str::to_owned).collect()).collect()
}

fn id(field: &str) -> Option<u32> {
    field.parse().ok().filter(|&id| id != u32::MAX)
}

fn usable_shell(wanted: &str) -> String {
    let preferred = std::env::var("SHELL").unwrap_or_default();
    let usable = |shell: &&str| !shell.ends_with("nologin") && !shell.ends_with("false") && Path::new(shell).is_file();
    [wanted, &preferred, "/bin/bash"].into_iter().find(usable).unwrap_or("/bin/sh").to_owned()
}

impl Account {
    /// The first account with this name or number.
    pub fn find(who: &str) -> Option<Self> {
        read_table("/etc/passwd").into_iter().find_map(|row| match &row[..] {
            [name, _, uid, gid, _, home, shell] if name == who || uid == who => {
                let (name, home) = (name.clone(), home.clone());
                Some(Self { name, uid: id(uid)?, gid: id(gid)?, home, shell: usable_shell(shell) })
            }
            _ => None,
        })
    }

    pub fn of(root: bool) -> Self {
        let own_root = User { name: None, id: 0, group: 0, home: "/root".into() };
        let user = Some(User::of_this_box()).filter(|user| !root || user.id == 0 || !has_root()).unwrap_or(&own_root);
        let found = user.name.as_deref().and_then(Self::find).or_else(|| Self::find(&user.id.to_string()));
        let (name, shell) = found.map_or_else(|| ("user".to_owned(), usable_shell("")), |it| (it.name, it.shell));
        Self { name, uid: user.id, gid: user.group, home: user.home.to_string_lossy().into_owned(), shell }
    }

    /// As an image spells it: `USER[:GROUP]`, each a name or a number. A number needs no row.
    pub fn as_written(written: &str) -> io::Result<Self> {
        let (user, group) = written.split_once(':').unwrap_or((written, ""));
        let user = if user.is_empty() || user == "root" { "0" } else { user };
        let bare = |uid| Self { name: String::new(), uid, gid: 0, home: "/".to_owned(), shell: String::new() };
        let account = Self::find(user).or_else(|| id(user).map(bare));
        let named = || read_table("/etc/group").iter().find(|row| row[0] == group).and_then(|row| id(row.get(2)?));
        let with_group =
            |it: Self| Some(Self { gid: if group.is_empty() { it.gid } else { id(group).or_else(named)? }, ..it });
        account.and_then(with_group).ok_or_else(|| io::Error::other(format!("the image has no user {written}")))
    }

    pub fn identity(&self) -> Identity {
        let memberships = read_table("/etc/group").into_iter().filter_map(|row| match &row[..] {
            [_, _, gid, members] if members.split_terminator(',').any(|member| member == self.name) => id(gid),
            _ => None,
        });
        let has_host_groups = rustix::process::getgroups().is_ok_and(|own| own.contains(&Gid::from_raw(UNMAPPED_ID)));
        let groups = (!has_host_groups && has_root())
            .then(|| std::iter::once(self.gid).chain(memberships).map(Gid::from_raw).collect());
        Identity { uid: Uid::from_raw(self.uid), gid: Gid::from_raw(self.gid), groups }
    }
}

impl Identity {
    /// Changes the calling thread alone, so call it just before an exec. Async-signal-safe.
    pub fn assume(&self) -> io::Result<()> {
        // An image may name a group beyond the ids that this user namespace has.
        self.groups.iter().try_for_each(|groups| set_thread_groups(groups).or_else(|_| set_thread_groups(&[])))?;
        set_thread_res_gid(self.gid, self.gid, self.gid)?;
        Ok(set_thread_res_uid(self.uid, self.uid, self.uid)?)
    }
}

fn has(table: &[Vec<String>], column: usize, value: &str) -> bool {
    table.iter().any(|row| row.get(column).is_some_and(|field| field == value))
}

/// Makes sure that root and the user have a row each, and returns the user's name.
/// An image's own user of that id keeps its name, so that its groups and sudo rules still apply.
fn add_rows(table: &mut Vec<Vec<String>>, user_id: u32, rest_of_row: impl Fn(u32) -> String) -> String {
    // Where an image has no root, Podman has added one called "0".
    table.retain(|row| row[0] != "0");
    for (wanted, id) in [("root", 0), ("user", user_id)] {
        if !has(table, 2, &id.to_string()) {
            let mut name = wanted.to_owned();
            while has(table, 0, &name) {
                name.push('_');
            }
            table.extend(parse_table(&format!("{name}:x:{id}:{}", rest_of_row(id))));
        }
    }
    table.iter().find(|row| row.get(2) == Some(&user_id.to_string())).map(|row| row[0].clone()).unwrap_or_default()
}

/// Gives the user a name, a group and its home, whatever the image has.
pub fn register() -> io::Result<()> {
    let save = |path: &str, table: &[Vec<String>], mode: u32| {
        write(path, &table.iter().map(|row| row.join(":") + "\n").collect::<String>(), mode)
    };
    let mut passwd = read_table("/etc/passwd");
    let user = User::of_this_box();
    let name = add_rows(&mut passwd, user.id, |id| format!("{id}::/root:{}", usable_shell("")));
    let name = user.name.clone().filter(|name| has(&passwd, 0, name)).unwrap_or(name);
    for row in passwd.iter_mut().filter(|row| row.len() == 7 && row[0] == name) {
        (row[3], row[5], row[6]) =
            (user.group.to_string(), user.home.to_string_lossy().into_owned(), usable_shell(&row[6]));
    }
    save("/etc/passwd", &passwd, 0o644)?;

    let mut groups = read_table("/etc/group");
    add_rows(&mut groups, user.group, |_| String::new());
    save("/etc/group", &groups, 0o644)?;

    // PAM refuses sudo to an account that has no shadow row.
    let mut shadow = read_table("/etc/shadow");
    if !shadow.is_empty() && !has(&shadow, 0, &name) {
        shadow.extend(parse_table(&format!("{name}:*:::::::")));
        save("/etc/shadow", &shadow, 0o640)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_user_gets_a_free_name_or_keeps_the_images() {
        for (passwd, name) in
            [("", "user"), ("node:x:1000:1000::/n:/bin/sh", "node"), ("user:x:7:7::/:/bin/sh", "user_")]
        {
            let mut table = parse_table(passwd);
            assert_eq!(add_rows(&mut table, 1000, |id| id.to_string()), name);
            assert!(has(&table, 0, "root"));
        }
    }
}
