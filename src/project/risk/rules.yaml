# Files that a host is likely to run, or to take commands from. Paths are .gitignore patterns, in any letter case.
version: 1
rules:
  - reason: a git hook manager runs it
    paths: [.husky, .huskyrc*, husky.config.*, .githooks, .git-hooks, .hooks, .pre-commit-config.y*ml,
      .pre-commit-hooks.y*ml, prek.toml, lefthook*, .lefthook*, .overcommit.yml, .git_hooks, .lintstagedrc*,
      lint-staged.config.*, .simple-git-hooks*, simple-git-hooks.*, .cargo-husky, .rusty-hook.toml, captainhook.json,
      hk.pkl]
  - reason: your shell may run it when you enter the directory
    paths: [.envrc, .envrc.*, .direnv, .env, .autoenv*, mise.toml, mise.*.toml, .mise*, .tool-versions, .rtx.toml,
      flake.nix, shell.nix, devenv.nix, devbox.json, .rvmrc]
  - reason: an editor takes settings or tasks from it
    paths: [.vscode, "*.code-workspace", .idea, .run, .fleet, .zed, .helix, .vs, .vim, .vimrc, .lvimrc, .exrc, .nvimrc,
      .nvim.lua, .lazy.lua, .neoconf.json, .dir-locals*.el, "*.sublime-project", .project, .externalToolBuilders,
      rust-analyzer.toml, .clangd, .ycm_extra_conf.py, .devcontainer, .devcontainer.json, .gdbinit, .lldbinit]
  - reason: it says what a new box of this project runs and asks for
    paths: [.litterbox.yaml]
  - reason: a coding agent takes settings or instructions from it
    paths: [.claude, CLAUDE.md, CLAUDE.local.md, AGENTS.md, AGENTS.override.md, GEMINI.md, .mcp.json, .agents, .codex,
      .gemini, .cursor, .cursorrules, .windsurf, .windsurfrules, .continue, .aider*, .clinerules, .roo, .kiro, .amazonq,
      .opencode, opencode.json*, .github/copilot-instructions.md, .github/instructions, .github/agents, .github/hooks]
  - reason: it chooses the filters and drivers that git runs
    paths: [.gitattributes]
  - reason: it tells git what to fetch, and from where
    paths: [.gitmodules, .lfsconfig]
  - reason: it can hide files from git and from searches
    paths: [.gitignore, .ignore, .rgignore]
  - reason: it is git configuration
    paths: [.gitconfig]
  - reason: CI runs it, with its secrets
    paths: [.github/workflows, .github/actions, action.y*ml, .gitlab-ci.yml, .gitlab/ci, .circleci, .travis.yml,
      Jenkinsfile*, azure-pipelines.y*ml, bitbucket-pipelines.yml, .buildkite, .drone.yml, .woodpecker*,
      .forgejo/workflows, .gitea/workflows, .cirrus.yml, appveyor.yml, .appveyor.yml, .builds, .build.yml, .ci]
  - reason: a package manager takes commands or sources from it
    paths: [.npmrc, .yarnrc*, .yarn, .pnp.*, .pnpmfile.*, pnpm-workspace.yaml, bunfig.toml, .cargo, rust-toolchain,
      rust-toolchain.toml, pip.conf, pip.ini, .pypirc, uv.toml, poetry.toml, .pdm.toml, .condarc, .bundle, .gemrc, .mvn,
      gradle-wrapper.*, gradle.properties, nuget.config, .bazelrc, .bazeliskrc]
  - reason: it runs when the project is built or installed
    paths: [build.rs, setup.py, binding.gyp, extconf.rb, Directory.Build.props, Directory.Build.targets]
  - reason: Python runs it unasked
    paths: ["*.pth", "*.pyc", __pycache__, sitecustomize.py, usercustomize.py, conftest.py, pyvenv.cfg]
  - reason: it is installed code, which runs unread
    paths: [node_modules, .venv, venv, site-packages, .tox]
  - reason: a file manager takes commands from it
    paths: ["*.desktop", .directory]
