//! What it costs to start a box, beside Podman starting a plain container of the same image.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use litterbox::for_benchmark::Paths;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::entering::{BOX, OTHER_TOOLS, enter, running_box};
use crate::measure::{Figure, command, compare, output, podman, podman_path};

const IMAGE: &str = "localhost/litterbox-base";
const PLAIN: &str = "bench-plain";
/// For Podman and for us to clear up after a container, which both do in the background.
const SETTLE_TIME: Duration = Duration::from_millis(500);

/// Ends the API service that our commands started, as its idle timer would.
pub fn end_api_service() {
    let Ok(stream) = UnixStream::connect(Paths::from_env().unwrap().runtime.join("podman.sock")) else { return };
    let service = pidfd_open(rustix::net::sockopt::socket_peercred(stream).unwrap().pid, PidfdFlags::empty()).unwrap();
    pidfd_send_signal(&service, Signal::TERM).unwrap();
    poll(&mut [PollFd::new(&service, PollFlags::IN)], None).unwrap();
}

pub fn stopped_box() -> Vec<Figure> {
    running_box("container");
    output(&mut podman(&["create", "--name", PLAIN, IMAGE, "sleep", "infinity"]));
    let start_and_exec = ["-c", r#""$0" start "$1" && "$0" exec "$1" true"#, &podman_path(), PLAIN];
    let contenders = vec![
        ("`podman start` and `podman exec`", command("sh", &start_and_exec)),
        ("`litterbox enter NAME -- true`, box and API service stopped", enter()),
    ];
    let figures = compare(21, contenders, || {
        output(&mut command("litterbox", &["stop", BOX]));
        output(&mut podman(&["stop", "--time=0", PLAIN]));
        end_api_service();
        std::thread::sleep(SETTLE_TIME);
    });
    output(&mut podman(&["rm", "--force", "--time=0", PLAIN]));
    figures
}

pub fn small_repository() -> tempfile::TempDir {
    let project = tempfile::tempdir().unwrap();
    let fill = "mkdir src && for n in $(seq 100); do seq $n 500 >src/$n.txt; done && git init -q && git add . &&
        git -c user.name=B -c user.email=b@example.test commit -qm all";
    output(command("sh", &["-c", fill]).current_dir(&project));
    project
}

pub fn on_host_system() -> Vec<Figure> {
    let project = small_repository();
    let here = |mut command: std::process::Command| {
        command.current_dir(&project);
        command
    };
    let prepare =
        "litterbox define profile --host-system --network allowlist && litterbox net profile allow www.example.test";
    output(&mut command("sh", &["-c", prepare]));
    let run =
        |flags: &[&str]| here(command("litterbox", &[&["run", "--mode", "shared"], flags, &["--", "true"]].concat()));
    let contenders = vec![
        ("`srt true`, of sandbox-runtime", here(command(&format!("{OTHER_TOOLS}/srt"), &["true"]))),
        (
            "`litterbox run --host-system -- true`, shared, with an allow-list",
            run(&["--host-system", "--network", "allowlist"]),
        ),
        ("the same with `--like` a box of that kind", run(&["--like", "profile"])),
    ];
    compare(21, contenders, || std::thread::sleep(SETTLE_TIME))
}

pub fn throwaway_box() -> Vec<Figure> {
    let project = small_repository();
    let ours = || {
        let mut run = command("litterbox", &["run", "--", "true"]);
        run.current_dir(&project);
        run
    };
    // The first one builds the template's image.
    output(&mut ours());
    let measure = |what: &str, before_each: fn()| {
        compare(
            21,
            vec![("`podman run --rm IMAGE true`", podman(&["run", "--rm", IMAGE, "true"])), (what, ours())],
            || {
                before_each();
                std::thread::sleep(SETTLE_TIME);
            },
        )
    };
    let mut figures = measure("`litterbox run -- true`, in a repository of 100 files", || ());
    figures.extend(measure("the same, API service stopped", end_api_service));
    figures
}
