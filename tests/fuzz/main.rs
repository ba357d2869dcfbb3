//! libFuzzer on the target that `LITTERBOX_FUZZ` names. Without that variable it lists the targets.

#![no_main]

use std::sync::LazyLock;

use litterbox::fuzz::{TARGETS, Target};

/// Puts its seeds into the corpus, which is the current directory.
static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let Ok(name) = std::env::var("LITTERBOX_FUZZ") else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        std::process::exit(0);
    };
    let target = TARGETS.into_iter().find(|target| target.name == name).expect("there is no such target");
    for (number, seed) in (target.seeds)().iter().enumerate() {
        std::fs::write(format!("seed-{number}"), seed).expect("cannot write a seed");
    }
    target
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |input: &[u8]| (TARGET.run)(input));
