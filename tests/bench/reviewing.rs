//! Making a private copy and finding its changes, against `cp -a` and `git status`.

use std::fs;
use std::path::Path;

use litterbox::for_benchmark::{Definition, Git, Paths, create};

use crate::measure::{Figure, command, compare, output};

pub const MAKE_COPY: &str = "--make-copy";
const BOX: &str = "review";

/// What a box's first start does, without the container.
pub fn make_copy() {
    let (paths, name) = (Paths::from_env().unwrap(), BOX.parse().unwrap());
    let project = Definition::load(&paths, &name).unwrap().project.unwrap();
    create(&paths, &name, &project, &Git::of_box(&paths, &name, &project.path).unwrap()).unwrap();
}

pub fn usual() -> Vec<Figure> {
    measure(50_000, 3)
}

pub fn large() -> Vec<Figure> {
    measure(500_000, 1)
}

fn source(tree: &Path, number: usize) -> std::path::PathBuf {
    tree.join(format!("{}/{}/{number}.rs", number / 5000, number / 50))
}

/// A repository in `~/project`, and a box for it.
pub fn make_project(name: &str, files: usize) {
    let project = Paths::from_env().unwrap().user_home.join("project");
    for number in 0..files {
        fs::create_dir_all(source(&project, number).parent().unwrap()).unwrap();
        fs::write(source(&project, number), format!("// line {}\n", number % 1000).repeat(100)).unwrap();
    }
    let script = "cd && litterbox define $0 --project project && cd project && git init -q && git add . &&
        git -c user.name=B -c user.email=b@example.test -c gc.auto=0 commit -qm all && git repack -adq --window=0 && git prune-packed";
    output(&mut command("sh", &["-c", script, name]));
}

fn measure(files: usize, copies: usize) -> Vec<Figure> {
    let paths = Paths::from_env().unwrap();
    let (project, copy) = (paths.user_home.join("project"), paths.private_copy(&BOX.parse().unwrap()));
    make_project(BOX, files);
    let sh = |script: &str| command("sh", &["-c", &format!("cd && {script}")]);

    let (plain, ours) = (format!("`cp -a` of {files} files"), "making the private copy");
    let contenders = vec![(&*plain, sh("cp -a project plain")), (ours, command("benchmark", &[MAKE_COPY]))];
    let mut figures = compare(copies, contenders, || {
        drop(output(&mut sh("rm -rf plain .local/share/litterbox/projects/review; sync")))
    });
    for (tree, number) in (0..10).flat_map(|tenth| [(&project, tenth * files / 10), (&copy, tenth * files / 10 + 1)]) {
        fs::write(source(tree, number), "changed\n").unwrap();
    }
    let status = format!("`git status` on {files} files, 10 changed");
    let contenders = vec![
        (&*status, command("git", &["-C", project.to_str().unwrap(), "status"])),
        ("`litterbox diff --stat`", command("litterbox", &["diff", BOX, "--stat"])),
    ];
    figures.extend(compare(7, contenders, || ()));
    output(&mut sh("litterbox delete review --yes && rm -rf project"));
    figures
}
