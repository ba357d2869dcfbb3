//! Where programs are known to keep keys, tokens, browser profiles and histories. No such list is ever whole.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::file;
use super::links::Trail;
use super::paths::Paths;
use super::ssh_config::{self, glob};

/// From the home. A last part may have a `*`.
const IN_HOME: &str = "\
    .ssh .gnupg .pki .cert .password-store .age .minisign .sigstore .putty .yubico .k5login .Xauthority .ICEauthority \
    .netrc .authinfo* .git-credentials .git-credential-cache .gitconfig .hgrc .subversion/auth .env .env.* .envrc .secrets* \
    .npmrc .yarnrc .yarnrc.yml .bunfig.toml .pypirc .pip .condarc .conda/.condarc .cargo/credentials* .gem/credentials \
    .bundle/config .m2/settings*.xml .gradle/gradle.properties .sbt/.credentials .ivy2/.credentials .nuget/NuGet \
    .composer/auth.json .hex/hex.config .pub-cache/credentials.json .android/*.keystore .android/adbkey \
    .aws .azure .boto .s3cfg .gsutil .oci .kube .minikube .docker .terraformrc .terraform.d/credentials* .vault-token \
    .pulumi/credentials.json .fly/config.yml .netlify .wrangler .cloudflared .databrickscfg .snowflake .kaggle \
    .sentryclirc .pgpass .my.cnf .mylogin.cnf .msmtprc .mbsyncrc .fetchmailrc .muttrc .mutt .vnc .rclone.conf \
    .claude/.credentials.json .claude/history.jsonl .claude/projects .claude/backups .claude.json* .codex/auth.json \
    .codex/history.jsonl .codex/sessions .gemini/oauth_creds.json .gemini/.env .aider* .ollama/id_* .huggingface \
    .*history* .*hist .bash_history .zsh_history .python_history .node_repl_history .psql_history \
    .mysql_history .sqlite_history .irb_history .rediscli_history .histfile .lesshst .viminfo .wget-hsts .zsh_sessions .bash_sessions .ipython/profile_default \
    .mozilla .thunderbird .librewolf .waterfox .floorp .zen .tor-browser .var/app snap .mail Mail Maildir \
    .bitcoin .electrum .ethereum .foundry/keystores .cache/huggingface/*token* .cache/mozilla .cache/thunderbird \
    .cache/google-chrome* .cache/chromium .cache/BraveSoftware .cache/microsoft-edge* .cache/cliphist";
const IN_CONFIG: &str = "\
    git/config git/credentials gh hub glab-cli github-copilot gcloud doctl hcloud rclone op sops age helm containers \
    pip pypoetry/auth.toml uv/uv.toml pnpm/rc composer/auth.json configstore netlify .wrangler stripe ngrok \
    google-chrome* chromium BraveSoftware microsoft-edge* vivaldi opera mozilla Slack discord Signal Element \
    Bitwarden* 1Password keepassxc evolution kdeconnect syncthing solana pulse/cookie environment.d \
    Code/User/globalStorage Cursor VSCodium Claude JetBrains fish/fish_variables";
const IN_DATA: &str = "\
    keyrings kwalletd pki containers docker gopass atuin fish/fish_history zsh mcfly klipper Trash recently-used.xbel \
    opencode/auth.json uv/credentials python_keyring com.vercel.cli evolution epiphany qutebrowser TelegramDesktop";
/// Each names a private place of its own.
const VARIABLES: &str = "GNUPGHOME PASSWORD_STORE_DIR HISTFILE KUBECONFIG DOCKER_CONFIG NETRC NPM_CONFIG_USERCONFIG \
    AWS_SHARED_CREDENTIALS_FILE AWS_CONFIG_FILE GOOGLE_APPLICATION_CREDENTIALS CLOUDSDK_CONFIG GH_CONFIG_DIR \
    SOPS_AGE_KEY_FILE GIT_CONFIG_GLOBAL XAUTHORITY";

pub const WILDCARDS: [char; 2] = ['*', '?'];

/// The places that a path means whose last part may have wildcards.
pub fn matching(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    if !name.contains(WILDCARDS) {
        return vec![pattern.to_owned()];
    }
    let entries = std::fs::read_dir(pattern.with_file_name("")).into_iter().flatten().flatten();
    let found = entries.filter(|it| glob(&name, &it.file_name().to_string_lossy())).map(|it| it.path());
    // The usual name may appear later.
    let usual = Some(name.replace('*', "")).filter(|it| !it.trim_matches('.').is_empty());
    found.chain(usual.map(|it| pattern.with_file_name(it))).collect()
}

/// The key files that the user's ssh config names for any host.
fn identity_files(paths: &Paths) -> Vec<PathBuf> {
    let text = ssh_config::read_all(ssh_config::files(paths));
    let settings = text.lines().filter_map(|line| line.trim().split_once([' ', '\t', '=']));
    let named = settings.filter(|(keyword, _)| keyword.eq_ignore_ascii_case("identityfile"));
    named.map(|(_, file)| paths.expand(file.trim_matches([' ', '\t', '=', '"']).replace("%d", "~").as_ref())).collect()
}

/// The place itself, with no link on the way, and the place that it leads to if it is a link.
fn real_places(path: &Path) -> [PathBuf; 2] {
    let own = Trail::of(&path.with_file_name("")).end.join(path.file_name().unwrap_or_default());
    [Trail::of(&own).end, own]
}

/// With our own directories, and `more`. Many do not exist.
pub fn all(paths: &Paths, more: &[PathBuf]) -> BTreeSet<PathBuf> {
    let (home, real_home) = (&paths.user_home, file::resolved(&paths.user_home));
    let lists = [
        (home.clone(), IN_HOME),
        (paths.config.with_file_name(""), IN_CONFIG),
        (home.join(".config"), IN_CONFIG),
        (paths.data.with_file_name(""), IN_DATA),
        (home.join(".local/share"), IN_DATA),
    ];
    let listed: BTreeSet<PathBuf> =
        lists.iter().flat_map(|(top, list)| list.split_whitespace().map(|it| top.join(it))).collect();
    let mut places: Vec<PathBuf> = listed.iter().chain(more).flat_map(|it| matching(it)).collect();
    places.extend([&paths.config, &paths.data, &paths.state, &paths.runtime].map(Clone::clone));
    // All of the state directory is histories and logs, apart from the links of some version managers.
    let state = paths.state.with_file_name("").components().collect::<PathBuf>();
    let names = file::names_in(&state).unwrap_or_default();
    let (links, others): (Vec<_>, Vec<_>) =
        names.iter().partition(|it| ["nix", "fnm_multishells"].contains(&it.as_str()));
    let is_whole = links.is_empty() && state.ends_with("state");
    places.extend(if is_whole { vec![state] } else { others.iter().map(|name| state.join(name)).collect() });
    let values = VARIABLES.split_whitespace().filter_map(std::env::var_os);
    places.extend(values.flat_map(|value| Vec::from_iter(std::env::split_paths(&value))));
    places.extend(identity_files(paths));
    // A key is often a link into a folder that is backed up.
    let entries = places.iter().flat_map(std::fs::read_dir).flatten().flatten();
    let links: Vec<PathBuf> =
        entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink())).map(|it| it.path()).collect();
    let absolute = places.iter().chain(&links).filter(|place| place.is_absolute());
    absolute.flat_map(|place| real_places(place)).filter(|place| !real_home.starts_with(place)).collect()
}
