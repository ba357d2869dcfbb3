//! What the user brings to a box: defaults, a shell, dotfiles, git's settings, the time zone and the clipboard.

use crate::support::desktop::Desktop;
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Run, Terminal, World};

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn defaults_fill_in_what_a_box_leaves_open_and_on_start_runs_once_a_start() {
    let world = World::new();
    world.configure("defaults:\n  env: {A: 1.10, B: default}\n  setup: [echo first >>log]\n  terminal: {write_clipboard: true, notifications: true}");
    let own = "env: {B: own}\nsetup: [echo second >>log]\non_start: [echo start >>log]\nterminal: {notifications: false}\nnetwork: none";
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\n{own}"));
    for _ in 0..2 {
        assert_eq!(world.sh("a", "echo $A $B $(cat log)").ok(), "1.10 own first second start");
    }
    world.run(&["stop", "a"]).ok();
    assert_eq!(world.sh("a", "echo $(cat log)").ok(), "first second start start");
    world.run(&["net", "a", "allow", "a.example.test"]).ok();
    let reach = world.show("a")["reach"].to_string();
    assert!(
        reach.contains("none: no network")
            && reach.contains("set your clipboard through")
            && !reach.contains("raise notifications")
    );
    world.configure("defaults: {packages: [ripgrep]}");
    world.run(&["stop", "a"]).ok();
    world.sh("a", "true").exits(0).says("cannot install ripgrep of your `defaults:`");
    world.configure("defaults: {mounts: []}");
    world.sh("a", "true").exits(125).says("config.yaml:2").says("unknown key `mounts`");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_shell_the_prompt_the_editor_and_the_time_zone_are_the_users() {
    let mut world = World::new();
    world.set_env("TZ", "America/St_Johns");
    world.set_env("EDITOR", "/opt/host/bin/less");
    world.define("a", &format!("image: {BASE_IMAGE}\nshell: dash"));
    world.define("b", &format!("image: {BUSYBOX_IMAGE}\nshell: zsh"));
    let look = "echo $SHELL $EDITOR $(date -d @0 +%z) $(readlink /etc/localtime)";
    assert_eq!(world.sh("a", look).ok(), "/usr/bin/dash less -0330 /usr/share/zoneinfo/America/St_Johns");
    assert!(world.sh("b", look).says("has no zsh").ok().starts_with("/bin/sh less -0330"));
    world.set_env("TZ", "XYZ-5");
    world.set_env("EDITOR", "code --wait");
    world.run(&["stop", "a"]).ok();
    assert_eq!(world.sh("a", "echo $EDITOR $(date +%z)").ok(), "nano +0500");

    world.define("a", &format!("image: {BASE_IMAGE}"));
    world.sh("a", r#"echo "PS1='\$? mine> '" >>.bashrc"#).ok();
    let mut terminal = Terminal::start(&world.litterbox(&["enter", "a"]));
    terminal.expect("[a] 0 mine> ");
    terminal.send("false\n");
    terminal.expect("h[a] 1 mine> ");
    terminal.send("git cherry-p\t");
    terminal.expect("git cherry-pick");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn dotfiles_are_a_copy_without_credentials_and_follow_the_host_at_each_start() {
    let world = World::new();
    for (path, text) in [
        (".bashrc", "one"),
        (".config/tool/rc", "tool"),
        (".gitconfig", "[commit]\ngpgsign = true"),
        (".gitignore", "ignored"),
        ("ignored", "secret"),
        (".netrc", "secret"),
        (".ssh/id_work", "secret"),
        (".ssh/config", "Host a"),
        (".npmrc", "//registry.example.test/:_authToken=secret"),
        ("ssh/github", "-----BEGIN OPENSSH PRIVATE KEY-----\nsecret"),
    ] {
        world.write(format!("src/dots/{path}"), text);
    }
    world.write("private", "secret");
    world.host_sh("cd src/dots && git init -q && ln -s ~/private .linked").ok();
    world.configure("defaults: {dotfiles: ~/src/dots}");
    world.define("a", &format!("image: {BASE_IMAGE}"));
    let seen = world
        .sh("a", "! grep -Rq secret ~/ && test ! -e .gitconfig && echo $(cat .bashrc .config/tool/rc .ssh/config)");
    assert_eq!(seen.says("The earlier ~/.bashrc is now").ok(), "onetoolHost a");
    world.sh("a", "echo edited >>.bashrc; touch -d 2020-01-01 .bashrc").ok();
    assert_eq!(world.host_sh("cat src/dots/.bashrc").ok(), "one");

    world.write("src/dots/install.sh", "#!/bin/sh\necho $(id -un) $PWD >>~/installed");
    for is_new in [true, false] {
        world.run(&["stop", "a"]).ok();
        let seen = world.sh("a", "cat installed .local/state/litterbox/replaced-*/src/dots/.bashrc");
        assert_eq!(
            (seen.ok().as_str(), seen.stderr.contains("dotfiles")),
            ("user /home/user/src/dots\noneedited", is_new)
        );
    }

    world.define(
        "live",
        &format!("image: {BUSYBOX_IMAGE}\nmounts: [{{source: ~/src/dots, target: ~/src/dots, writable: true}}]"),
    );
    world.sh("live", "true").exits(0).says("has its project or a mount");
    world.define("home", &format!("image: {BUSYBOX_IMAGE}\ndotfiles: '~'"));
    world.sh("home", "test ! -e dotfiles").exits(0).says("would expose your home");
    world.write("other/.ssh/config", "IdentitiesOnly yes");
    world.define("other", &format!("image: {BUSYBOX_IMAGE}\ndotfiles: ~/other"));
    world.sh("other", "test ! -e .ssh/config").ok();
    world.write("other/.new", "");
    world.run(&["stop", "other"]).ok();
    world.sh("other", "test -e .new && ! ls -d .local/state/litterbox/replaced-*").ok();
    world.write("stow/zsh/.zshrc", "");
    world.define("other", &format!("image: {BUSYBOX_IMAGE}\ndotfiles: ~/stow"));
    world.sh("other", "true").exits(0).says("Nothing is linked");
    world.run(&["stop", "other"]).ok();
    assert_eq!(world.sh("other", "true").exits(0).stderr, "");
    world.define("without", &format!("image: {BUSYBOX_IMAGE}\ndotfiles:"));
    world.sh("without", "test ! -e src").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn dotfiles_from_a_git_url_are_cloned_in_the_box_and_upgraded_by_refresh() {
    let world = World::new();
    let site = crate::support::site::Site::start(&world);
    let publish = |text: &str| {
        let commit = "git add . && git -c user.name=T -c user.email=t@example.test commit -qm m";
        let push =
            format!("git push -q ~/{0}/repo.git HEAD:master && git -C ~/{0}/repo.git update-server-info", site.name);
        world.host_sh(&format!("git init -q dots && cd dots && echo {text} >.vimrc && {commit} && {push}")).ok();
    };
    publish("old");
    world.define("a", &format!("template: base\ndotfiles: http://{}/repo.git", site.name));
    assert_eq!(world.sh("a", "cat .vimrc").ok(), "old");
    publish("new");
    assert!(world.run(&["build", "a"]).says("Using cache").status.success());
    assert_eq!(world.sh("a", "cat .vimrc").ok(), "old");
    assert!(!world.run(&["build", "a", "--refresh"]).exits(0).stderr.contains("Using cache"));
    assert_eq!(world.sh("a", "cat .vimrc").ok(), "new");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn git_works_as_on_the_host_in_every_mode_and_for_root_but_gets_no_credential() {
    let world = World::new();
    let home = world.home().display();
    let config = format!(
        "[user]\nname = Me\nemail = private@example.test\n[includeIf \"gitdir:~/p/\"]\npath = work\n[core]\nautocrlf = input\nexcludesFile = ~/rules\n\
         [alias]\nst = status -s\nin = !curl -u me:HIDDEN a\nup = !curl -H 'Authorization: HIDDEN'\nmine = !{home}/bin/HIDDEN\n[rebase]\nautoSquash\n[credential]\nhelper = HIDDEN\n\
         [http]\nextraHeader = HIDDEN\n[url \"git@forge.example.test:\"]\ninsteadOf = forge:\n[url \"https://HIDDEN@forge.example.test/\"]\ninsteadOf = x:\n"
    );
    world.write(".gitconfig", config);
    world.write("work", "[user]\nemail = work@example.test\n");
    world.write("rules", "*.swp\n");
    world.write("p/.f.swp", "");
    world.host_sh("git -C p init -q").ok();
    let look = "touch .g.swp 2>/dev/null; git st && ! git config --list | grep HIDDEN &&
        echo $(git config user.email) $(git config core.autocrlf) $(git config rebase.autoSquash) $(git ls-remote --get-url forge:a)";
    for mode in ["review", "shared", "readonly"] {
        world.define(mode, &format!("image: {BASE_IMAGE}\nproject: {{path: ~/p, mode: {mode}}}"));
        for user in ["--no-setup", "--root"] {
            let seen = world
                .litterbox(&["enter", mode, user, "--", "sh", "-c", look])
                .current_dir(world.home().join("p"))
                .run();
            assert_eq!(seen.ok(), "work@example.test input true git@forge.example.test:a", "{mode} {user}");
        }
    }
    world.write("work", "[user]\nemail = new@example.test\n");
    world.run(&["stop", "review"]).ok();
    let overridden =
        format!("git config --global user.email dotfiles@example.test && git -C {home}/p config user.email");
    assert_eq!(world.sh("review", &overridden).ok(), "new@example.test");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_image_is_pasted_only_after_a_confirmation_and_text_never() {
    let mut world = World::new();
    let _desktop = Desktop::start(&mut world);
    world.define("a", &format!("image: {BUSYBOX_IMAGE}"));
    let copy = |what: &str| {
        let kept = world.command("sh").args(["-c", &format!("exec wl-copy --foreground {what}")]).start();
        let kind = if what.contains("png") { "image/png" } else { "text/plain" };
        crate::support::wait_until("the clipboard", || world.host_sh("wl-paste -l").stdout.contains(kind));
        kept
    };
    world.host_sh("grim shot.png").ok();
    let _image = copy("--type image/png <shot.png");
    assert_eq!(world.sh("a", "wl-paste -l").ok(), "image/png");
    let paste = "wl-paste --type image/png";
    let (request, denied) = world.answering("a", paste, &["deny"]);
    assert_eq!(
        (request.summary.as_str(), denied.fails().stdout.as_str()),
        ("a wants to paste the image that is on your clipboard", "")
    );
    assert_eq!(
        world.answering("a", paste, &["approve"]).1.exits(0).stdout_bytes,
        std::fs::read(world.home().join("shot.png")).unwrap()
    );
    let _text = copy("hunter2");
    assert_eq!(world.answering("a", paste, &["approve"]).1.fails().says("no PNG image").stdout, "");
    assert_eq!(world.sh("a", "wl-paste").fails().stdout, "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_cannot_point_gits_ignore_file_at_another_file_of_the_hosts() {
    let world = World::new();
    let private = world.write("private", "secret");
    world.write("dots/ignore", "*.o");
    world.host_sh("mkdir -p .config/git && ln -s ~/dots/ignore .config/git/ignore").ok();
    world.define("a", &format!("image: {BASE_IMAGE}\nmounts: [{{source: ~/dots, target: /dots, writable: true}}]"));
    let look = "cat /run/litterbox/git-ignore";
    assert_eq!(world.sh("a", &format!("{look}; ln -sf {} /dots/ignore", private.display())).ok(), "*.o");
    world.run(&["stop", "a"]).ok();
    assert!(!world.sh("a", look).says("may have made the link").stdout.contains("secret"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_prompts_of_zsh_and_fish_show_the_box_and_keep_the_last_status() {
    let mut world = World::new();
    world.set_env("LITTERBOX", "a");
    let zsh = include_str!("../../src/guest/shell/settings.zsh");
    world.write(".zshrc", format!("{zsh}\nPROMPT='%? mine> '"));
    world.write(".config/fish/conf.d/litterbox.fish", include_str!("../../src/guest/shell/settings.fish"));
    world.write(".config/fish/functions/fish_prompt.fish", "function fish_prompt; echo \"$status mine> \"; end");
    for shell in ["zsh", "fish"] {
        let mut terminal = Terminal::start(&world.command(shell));
        terminal.expect("[a] 0 mine> ");
        terminal.send("false\n");
        terminal.expect("[a] 1 mine> ");
        assert!(!terminal.screen().contains("[a] [a]"));
    }
}
