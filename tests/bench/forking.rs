//! A fork of a running box against `cp`, and the memory of many idle boxes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use crate::measure::{Figure, command, compare, field, output};
use crate::reviewing::make_project;

const FILES: usize = 50_000;
const IDLE_BOXES: usize = 20;

fn sh(script: &str) -> std::process::Command {
    command("sh", &["-c", &format!("cd && {script}")])
}

pub fn running_box() -> Vec<Figure> {
    make_project("forked", FILES);
    output(&mut sh("litterbox enter forked --detach -- sleep 9999"));
    let data = ".local/share/litterbox";
    let plain = format!("mkdir plain && cp -a --reflink=auto {data}/projects/forked/tree {data}/homes/forked plain");
    let title = format!("`cp -a --reflink=auto` of a box's {FILES} files");
    let contenders = vec![(&*title, sh(&plain)), ("`litterbox fork`, box running", sh("litterbox fork forked fork"))];
    let clear = "rm -rf plain; litterbox delete fork --yes --home; sync";
    let figures = compare(7, contenders, || drop(output(&mut sh(clear))));
    output(&mut sh(&format!("{clear}; litterbox delete forked --yes --home && rm -rf project")));
    figures
}

fn processes() -> BTreeSet<u32> {
    fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Every process that the boxes add to the test host is counted, with Podman's service.
pub fn idle_boxes() -> Vec<Figure> {
    let before = processes();
    let names: Vec<String> = (1..=IDLE_BOXES).map(|number| format!("idle-{number}")).collect();
    let each = |script: &str| output(&mut sh(&format!("for box in {}; do {script} || exit; done", names.join(" "))));
    output(&mut sh(&format!("litterbox enter idle --create -- true && litterbox fork idle {}", names.join(" "))));
    output(&mut sh("litterbox delete idle --yes --home"));
    each("litterbox enter $box --detach -- sleep 9999");
    std::thread::sleep(Duration::from_secs(15));
    let mut by_program: BTreeMap<String, [f64; 2]> = BTreeMap::new();
    for pid in processes().difference(&before) {
        let status = format!("/proc/{pid}/status");
        // The user cannot look into the processes of a box's root.
        let sizes = output(&mut sh(&format!("f=/proc/{pid}/smaps_rollup; cat $f || podman unshare cat $f || true")));
        let resident = field(&status, "VmRSS").unwrap();
        // Nobody can look into one that guards its memory, as pasta does. All its pages count as its own.
        let own = sizes.lines().find_map(|line| line.strip_prefix("Pss:")).unwrap_or(&resident);
        for (sum, size) in
            by_program.entry(field(&status, "Name").unwrap()).or_default().iter_mut().zip([own, &resident])
        {
            *sum += size.trim().trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0 / 1e6 / IDLE_BOXES as f64;
        }
    }
    each("litterbox delete $box --yes --home");
    let all = [0, 1].map(|kind| by_program.values().map(|sizes| sizes[kind]).sum());
    let rows = [(format!("each of {IDLE_BOXES} idle boxes with a session"), all)].into_iter();
    let figure = |(what, [own, resident]): (String, [f64; 2])| Figure {
        what,
        result: format!("{own:.1} MB"),
        note: format!("proportional set size; {resident:.1} MB if shared pages count for each process"),
    };
    rows.chain(by_program.into_iter().map(|(name, sizes)| (format!("of that, `{name}`"), sizes))).map(figure).collect()
}
