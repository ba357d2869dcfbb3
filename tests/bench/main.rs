//! The benchmark: `tests/run.sh --bench [ROW...]`. It reports, and passes no judgement.
//! Each figure stands beside its peers', measured in the same run.

mod applying;
mod cloning;
mod composing;
mod connecting;
mod echo;
mod elsewhere;
mod entering;
mod flooding;
mod forking;
mod installing;
mod measure;
mod reviewing;
mod signing;
mod starting;

use measure::Figure;

/// A new row is a function and a line here.
const ROWS: &[(&str, Row)] = &[
    ("enter", entering::warm),
    ("enter-others", entering::beside_other_tools),
    ("start", starting::stopped_box),
    ("services", composing::two_services),
    ("run", starting::throwaway_box),
    ("run-host-system", starting::on_host_system),
    ("input", entering::bulk_input),
    ("memory", entering::idle),
    ("idle-boxes", forking::idle_boxes),
    ("fork", forking::running_box),
    ("ssh", elsewhere::over_ssh),
    ("cluster", elsewhere::on_a_cluster),
    ("vm", elsewhere::in_a_vm),
    ("signature", signing::granted),
    ("review", reviewing::usual),
    ("review-large", reviewing::large),
    ("apply", applying::new_files),
    ("apply-commits", applying::commits),
    ("network", connecting::through_the_gate),
    ("packages", installing::npm_project),
    ("clone", cloning::large_clone),
    ("flood", flooding::beside_a_flood),
];

type Row = fn() -> Vec<Figure>;

fn main() {
    assert!(std::env::var_os("LITTERBOX_TEST_HOST").is_some(), "run this through tests/run.sh --bench");
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    if wanted == [reviewing::MAKE_COPY] {
        return reviewing::make_copy();
    }
    if let [flag, socket] = &wanted[..]
        && flag == echo::CLIENT
    {
        return echo::ask(socket);
    }
    let names: Vec<&str> = ROWS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no row {unknown}; the rows are {}", names.join(", "));
        std::process::exit(2);
    }

    println!("{}\n", measure::machine());
    println!("| what | result | note |\n| --- | --- | --- |");
    for (_, row) in ROWS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wish| wish == name)) {
        for Figure { what, result, note } in row() {
            println!("| {what} | {result} | {note} |");
        }
    }
}
