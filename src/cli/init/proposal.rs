//! The definition that suits a project, and how that is put to the user.

use std::path::Path;

use crate::cli::output;
use crate::definition::followed::TEAM_FILE;
use crate::definition::project::{Mode, Project};
use crate::definition::template::Template;
use crate::definition::{self, Definition, Source, VERSION, quarantine};
use crate::devcontainer::repository;
use crate::error::{Error, Result};
use crate::host::git::Git;
use crate::host::yaml;
use crate::keys::discover::Found;
use crate::project::View;
use crate::project::languages::Languages;
use crate::sandbox::repository::{Copies, team_file};
use crate::sandbox::{Sandbox, suggest};
use crate::text;

/// Those that the base lacks, and that a package of the same name brings.
const SHELLS: [&str; 2] = ["zsh", "fish"];
const MAX_FINDING_CHARS: usize = 300;

pub struct Proposal {
    pub text: String,
    pub copies: Copies,
    pub definition: Definition,
    /// Where the project is pushed to.
    pub server: Option<String>,
    languages: Languages,
}

fn text_for(
    project: &Path,
    source: Option<&Source>,
    team: Option<&Definition>,
    languages: &Languages,
) -> Result<String> {
    let mut text = source.map_or(Ok(format!("version: {VERSION}\n")), definition::starter)?;
    text += &definition::project_keys(Some((project, Mode::Review)))?;
    text +=
        &format!("\nquarantine: {}   # a package that is younger waits for your answer; or `off`\n", quarantine::USUAL);
    if team.is_some() {
        text += &format!("\nfollows: [team]   # a copy of the project's {TEAM_FILE}, which can only ask\n");
    }
    // An image that the project has chosen has its tools already.
    if !matches!(source, Some(Source::Template(_) | Source::Image(_))) {
        return Ok(text);
    }
    if matches!(source, Some(Source::Template(main)) if languages.templates.first() == Some(main)) {
        let others = languages.templates[1..].iter().flat_map(|template| template.packages());
        let others: std::collections::BTreeSet<&str> =
            others.filter(|it| !languages.templates[0].packages().contains(it)).collect();
        text.extend((!others.is_empty()).then(|| format!("packages: [{}]\n", Vec::from_iter(others).join(", "))));
    }
    match &languages.node {
        _ if team.is_some_and(|team| team.tools.is_some()) => {}
        Some(version) => {
            text += &format!("tools: {{ node: {} }}   # for `engines` in package.json\n", yaml::quote(version))
        }
        None if languages.versions.is_empty() => {}
        None => text += "tools: project   # the versions that the project's files name\n",
    }
    Ok(text)
}

impl Proposal {
    /// A file of the project's that cannot be used is left out with a warning, if the user is there to read it.
    pub fn new(sandbox: &Sandbox, directory: &Path, chosen: Option<Source>, is_attended: bool) -> Result<Self> {
        let (Sandbox { paths, name }, project) = (sandbox, Project::new(directory.to_owned(), Mode::Review));
        let languages = Languages::of(&View::of(paths, name, &project, directory)?);
        let leave_out = |error: Error| {
            if !is_attended {
                return Err(error.hint("correct that file, or make a box without it with `litterbox define`"));
            }
            output::warning(format_args!("going on without a file of the project's: {error}"));
            Ok(())
        };
        let team = team_file(sandbox, &project)
            .and_then(|text| text.map(|it| Definition::keys_of(&it, &directory.join(TEAM_FILE))).transpose());
        let team = team.or_else(|error| leave_out(error).map(|()| None))?;
        let usual = chosen
            .clone()
            .unwrap_or(Source::Template(languages.templates.first().copied().unwrap_or_else(Template::default)));
        let source = match repository::find(directory).into_iter().next() {
            _ if chosen.is_some() => chosen,
            _ if team.as_ref().is_some_and(Definition::has_source) => None,
            Some(file) => Some(Source::Devcontainer(file)),
            None => Some(usual.clone()),
        };
        let take = |source: Option<&Source>| {
            let mut text = text_for(directory, source, team.as_ref(), &languages)?;
            // Not the team's choice, but the user's default.
            let has_shell = Definition::complete("version: 1\ntemplate: base", paths, name, || Ok(Default::default()))?
                .shell
                .is_some();
            let own_shell = std::env::var("SHELL")
                .ok()
                .and_then(|path| SHELLS.into_iter().find(|it| path.rsplit('/').next() == Some(it)));
            text.extend(own_shell.filter(|_| !has_shell).map(|shell| format!("shell: {shell}\n")));
            Copies::take(sandbox, &text, Vec::new()).map(|(copies, definition)| (text, copies, definition))
        };
        let (text, copies, definition) = match take(source.as_ref()) {
            Err(error) if source.as_ref() != Some(&usual) => {
                take(Some(&usual)).and_then(|taken| leave_out(error).map(|()| taken))
            }
            taken => taken,
        }?;
        sandbox.plan(&definition)?;
        let remotes = Git::of_box(paths, name, directory)?.ask(&["remote", "-v"]).unwrap_or_default();
        let server = suggest::in_remotes(&String::from_utf8_lossy(&remotes)).first().map(|(host, ..)| host.to_string());
        Ok(Self { text, copies, definition, server, languages })
    }

    pub fn tell(&self, keys: &[Found]) {
        let Self { definition, languages, copies, .. } = self;
        let project = definition.project.as_ref().map(|project| project.path.display().to_string());
        let joined = |words: Vec<String>| Some(words.join(", ")).filter(|all| !all.is_empty());
        let versions =
            joined(languages.versions.clone()).filter(|_| definition.tools == Some(definition::tools::Tools::Project));
        let usual = languages.templates.first().copied().unwrap_or_default().name();
        let no_keys = "none found; `litterbox keys generate KEY` makes one";
        output::message("This project has no box yet. Here is what Litterbox found:");
        for (topic, finding) in [
            ("project", project.map(|path| format!("{path}; the box works on a private copy"))),
            ("settings", copies.followed.team.as_ref().map(|_| TEAM_FILE.to_owned())),
            ("languages", joined(languages.templates.iter().map(|template| template.name().to_owned()).collect())),
            ("versions", versions.or(definition.tools.as_ref().map(ToString::to_string))),
            ("source", Some(definition.source().to_string())),
            (
                "",
                matches!(definition.source(), Source::Devcontainer(_))
                    .then(|| format!("to do without it, run `litterbox init --template {usual}`")),
            ),
            ("shell", definition.shell.as_ref().map(|shell| shell.0.clone())),
            ("dotfiles", definition.dotfiles.as_ref().map(ToString::to_string)),
            ("network", Some(definition.network.mode.as_str().to_owned())),
            (
                "packages",
                definition.quarantine().map(|time| format!("versions younger than {} wait", text::rounded(time))),
            ),
            ("SSH", joined(keys.iter().map(ToString::to_string).collect()).or(Some(no_keys.to_owned()))),
        ] {
            finding
                .iter()
                .for_each(|it| output::message(format_args!("  {topic:10} {}", text::line(it, MAX_FINDING_CHARS))));
        }
    }
}
