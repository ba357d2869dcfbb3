//! Boxes on another machine, on a cluster and in a VM: what entering costs, and what each box takes.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::measure::{Figure, command, compare, field, output};

const BOXES: usize = 20;
const FAR: &str = "--image localhost/litterbox-base --on ssh://far.example.test";
const CLUSTER: &str = "--image registry.example.test/base --on k8s://test/default";
const IDLE_TIME: Duration = Duration::from_secs(20);

/// With the `ssh` and the `kubectl` that reach the test's machines.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new(start: &str) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        let ssh = desk.0.path().join("ssh");
        std::fs::write(&ssh, "#!/bin/sh\nexec /usr/bin/ssh -F $LITTERBOX_TEST_HOST/far/ssh_config \"$@\"").unwrap();
        std::fs::set_permissions(ssh, PermissionsExt::from_mode(0o755)).unwrap();
        desk.sh(start);
        desk
    }

    fn command(&self, words: &str) -> Command {
        let words = Vec::from_iter(words.split(' '));
        let mut command = command(words[0], &words[1..]);
        let test_host = std::env::var("LITTERBOX_TEST_HOST").unwrap();
        command.env("PATH", format!("{}:{}", self.0.path().display(), std::env::var("PATH").unwrap()));
        command.env("KUBECONFIG", format!("{test_host}/cluster/kubeconfig"));
        command
    }

    fn sh(&self, script: &str) -> String {
        output(self.command("sh -ec").arg(script))
    }

    fn timed(&self, what: &str, script: &str) -> Figure {
        let start = Instant::now();
        self.sh(script);
        Figure {
            what: what.to_owned(),
            result: format!("{:.1} s", start.elapsed().as_secs_f64()),
            note: "timed once".to_owned(),
        }
    }
}

pub fn over_ssh() -> Vec<Figure> {
    let desk = Desk::new("start-far");
    desk.sh(&format!("litterbox define far {FAR}; litterbox enter far -- true"));
    let test_host = std::env::var("LITTERBOX_TEST_HOST").unwrap();
    let ssh =
        format!("/usr/bin/ssh -F {test_host}/far/ssh_config -S {}/master far.example.test", desk.0.path().display());
    desk.sh(&format!("{ssh} -fNM >/dev/null 2>&1"));
    let container = desk.sh(&format!("{ssh} podman ps --quiet"));
    let contenders = vec![
        (
            "`ssh … podman exec CONTAINER true`, through a ControlMaster",
            desk.command(&format!("{ssh} podman exec {container} true")),
        ),
        ("`litterbox enter NAME -- true`, the same container", desk.command("litterbox enter far -- true")),
    ];
    let mut figures = compare(50, contenders, || ());
    desk.sh("litterbox stop far");
    figures.push(desk.timed("the same, box stopped", "litterbox enter far -- true"));
    desk.sh(&format!("{ssh} -O exit; litterbox delete far --yes --home"));
    figures.into_iter().chain(many(&desk, FAR)).collect()
}

pub fn on_a_cluster() -> Vec<Figure> {
    let desk = Desk::new("start-cluster");
    desk.sh(&format!("litterbox define pod {CLUSTER}; litterbox enter pod -- true"));
    let pod = desk.sh("kubectl get pods --output=name");
    let contenders = vec![
        ("`kubectl exec POD -- true`", desk.command(&format!("kubectl exec {pod} --container box -- true"))),
        ("`litterbox enter NAME -- true`, the same Pod", desk.command("litterbox enter pod -- true")),
    ];
    let mut figures = compare(50, contenders, || ());
    desk.sh("litterbox stop pod");
    figures.push(desk.timed("the same, box stopped", "litterbox enter pod -- true"));
    desk.sh("litterbox delete pod --yes --home");
    figures.extend(many(&desk, CLUSTER));
    desk.sh("stop-cluster");
    figures
}

pub fn in_a_vm() -> Vec<Figure> {
    let desk = Desk::new("litterbox define vm --image localhost/litterbox-base --isolation vm");
    desk.sh("echo 'vm: {accelerator: tcg}' >>~/.config/litterbox/boxes/vm.yaml; litterbox build vm; litterbox enter vm -- true");
    let mut figures = compare(
        20,
        vec![("`litterbox enter NAME -- true`, an emulated VM", desk.command("litterbox enter vm -- true"))],
        || (),
    );
    desk.sh("litterbox stop vm");
    figures.push(desk.timed("the same, box stopped", "litterbox enter vm -- true"));
    std::thread::sleep(2 * IDLE_TIME);
    let qemu = desk.sh("pgrep qemu-system");
    figures.push(crate::measure::resident_memory("its idle QEMU", &qemu));
    desk.sh("litterbox delete vm --yes --home");
    figures
}

/// By side and name: megabytes that no file backs, and ticks of processor time. The other machines are in our sight.
fn costs() -> BTreeMap<(bool, String), [f64; 2]> {
    let (own, mut costs) = (field("/proc/self/status", "NSpid").unwrap().split('\t').count(), BTreeMap::new());
    for process in std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()) {
        let status = |name| field(process.join("status").to_str()?, name);
        let (Some(name), Some(pids), Some(memory)) = (status("Name"), status("NSpid"), status("RssAnon")) else {
            continue;
        };
        let stat = std::fs::read_to_string(process.join("stat")).unwrap_or_default();
        let ticks: f64 =
            stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2).flat_map(str::parse::<f64>).sum();
        let [megabytes, time]: &mut [f64; 2] = costs.entry((pids.split('\t').count() > own, name)).or_default();
        (*megabytes, *time) =
            (*megabytes + memory.trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0 / 1e6, *time + ticks);
    }
    costs
}

fn many(desk: &Desk, flags: &str) -> Vec<Figure> {
    let each = |script: &str| format!("seq {BOXES} | xargs -P {BOXES} -I N sh -ec '{script}'");
    std::thread::sleep(IDLE_TIME);
    let before = costs();
    let start = each(&format!("litterbox define many-N {flags}; litterbox enter many-N --detach -- sleep 9999"));
    let mut figures = vec![desk.timed(&format!("making and starting {BOXES} boxes at once"), &start)];
    std::thread::sleep(IDLE_TIME);
    let settled = costs();
    std::thread::sleep(IDLE_TIME);
    let after = costs();
    assert_eq!(desk.sh("litterbox ps --json | jq '[.[] | select(.state != \"stopped\")] | length'"), BOXES.to_string());
    figures.push(desk.timed("a command in each of them at once", &each("litterbox enter many-N -- true")));
    for (key @ (is_far, name), [memory, ticks]) in &after {
        let memory = (memory - before.get(key).map_or(0.0, |it| it[0])) / BOXES as f64;
        let percent = (ticks - settled.get(key).map_or(0.0, |it| it[1])) / IDLE_TIME.as_secs_f64() / BOXES as f64;
        figures.extend((memory > 0.05).then(|| Figure {
            what: format!("for each idle box, `{name}` {}", if *is_far { "there" } else { "on the desktop" }),
            result: format!("{memory:.1} MB"),
            note: format!("not backed by files; {percent:.2}% of a processor"),
        }));
    }
    desk.sh(&each("litterbox delete many-N --yes --home"));
    figures
}
