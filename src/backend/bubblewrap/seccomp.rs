//! The filter of a box's system calls.
//!
//! It refuses what reaches past the namespaces, and the parts of the kernel that are most often broken. A call that is
//! newer than this list, or that belongs to another architecture, does not exist.

use libc::{BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, ENOSYS, EPERM, c_long};

use crate::error::{Error, Result};

/// `removexattrat` of Linux 6.13. All architectures number the new calls alike.
const NEWEST_CALL: u32 = 466;
/// Places in the kernel's `seccomp_data`. The last is the low half of the first argument.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;

#[rustfmt::skip]
const REFUSED: &[c_long] = &[
    // The keyrings of the user's session are no part of any namespace.
    libc::SYS_add_key, libc::SYS_keyctl, libc::SYS_request_key,
    // With mounts of its own, a box could rename a guarded file.
    libc::SYS_mount, libc::SYS_umount2, libc::SYS_pivot_root, libc::SYS_open_tree, libc::SYS_move_mount,
    libc::SYS_fsopen, libc::SYS_fsconfig, libc::SYS_fsmount, libc::SYS_fspick, libc::SYS_mount_setattr,
    libc::SYS_open_by_handle_at,
    libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_vmsplice, libc::SYS_fanotify_init,
    libc::SYS_move_pages, libc::SYS_migrate_pages, libc::SYS_syslog, libc::SYS_acct, libc::SYS_quotactl,
    libc::SYS_quotactl_fd, libc::SYS_swapon, libc::SYS_swapoff, libc::SYS_kexec_load, libc::SYS_init_module,
    libc::SYS_finit_module, libc::SYS_delete_module,
];
/// Programs do without these if they are missing. A filter cannot read the flags of `clone3`.
const MISSING: [c_long; 4] =
    [libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];
/// Among the others is vsock, which leads out of a virtual machine whatever the network namespace.
const FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

type Instruction = [u8; 8];

fn instruction(code: u32, value: u32, skip_if_so: usize, skip_if_not: usize) -> Instruction {
    let ([a, b], [c, d, e, f]) = ((code as u16).to_ne_bytes(), value.to_ne_bytes());
    [a, b, skip_if_so as u8, skip_if_not as u8, c, d, e, f]
}

fn load(place: u32) -> Instruction {
    instruction(BPF_LD | BPF_W | BPF_ABS, place, 0, 0)
}

fn fail(error: i32) -> Instruction {
    instruction(BPF_RET, libc::SECCOMP_RET_ERRNO | error.cast_unsigned(), 0, 0)
}

fn allow() -> Instruction {
    instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0)
}

/// `then` must end with a verdict.
fn when(test: u32, value: u32, then: &[Instruction]) -> Vec<Instruction> {
    [&[instruction(BPF_JMP | test, value, 0, then.len())], then].concat()
}

/// As `bwrap --seccomp` takes it.
pub fn filter() -> Result<Vec<u8>> {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => 0xc000_003e,
        "aarch64" => 0xc000_00b7,
        "riscv64" => 0xc000_00f3,
        other => {
            return Err(Error::new(format!("`host_system` has no seccomp filter for {other}")).hint("use an image"));
        }
    };
    let without_mounts =
        [vec![load(FIRST_ARGUMENT)], when(BPF_JSET, libc::CLONE_NEWNS as u32, &[fail(EPERM)]), vec![allow()]].concat();
    let mut usual_families = vec![load(FIRST_ARGUMENT)];
    usual_families.extend(FAMILIES.iter().flat_map(|family| when(BPF_JEQ, *family as u32, &[allow()])));
    usual_families.push(fail(libc::EAFNOSUPPORT));

    let mut calls = vec![load(NUMBER)];
    calls.extend(when(BPF_JGT, NEWEST_CALL, &[fail(ENOSYS)]));
    let mut on = |numbers: &[c_long], then: &[Instruction]| {
        calls.extend(numbers.iter().flat_map(|number| when(BPF_JEQ, *number as u32, then)));
    };
    on(REFUSED, &[fail(EPERM)]);
    on(&MISSING, &[fail(ENOSYS)]);
    on(&[libc::SYS_clone, libc::SYS_unshare], &without_mounts);
    on(&[libc::SYS_socket, libc::SYS_socketpair], &usual_families);
    let start = [load(ARCHITECTURE), instruction(BPF_JMP | BPF_JEQ, architecture, 1, 0), fail(ENOSYS)];
    Ok([&start[..], &calls, &[allow()]].concat().concat())
}
