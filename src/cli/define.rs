//! `litterbox define`

use std::path::PathBuf;

use super::{devcontainer, granting, keys, output};
use crate::definition::image_ref::ImageRef;
use crate::definition::place::{Isolation, Place};
use crate::definition::project::Mode;
use crate::definition::template::Template;
use crate::definition::{self, Definition, Source};
use crate::error::{Context, Error, Result};
use crate::host::git::Git;
use crate::host::paths::Paths;
use crate::host::{file, terminal, yaml};
use crate::name::BoxName;
use crate::sandbox::repository::Copies;
use crate::sandbox::{Sandbox, recovery, source, workspace};
use crate::text;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("with_project").multiple(true))]
pub struct Args {
    name: BoxName,
    #[command(flatten)]
    base: Base,
    /// Build this file, with its directory as the context
    #[arg(long, value_name = "F", group = "source")]
    containerfile: Option<PathBuf>,
    /// Import a devcontainer.json [default: this repository's], with the repository as the project
    #[arg(long, value_name = "F", groups = ["source", "with_project"])]
    devcontainer: Option<Option<PathBuf>>,
    /// Grant one request of the devcontainer.json
    #[arg(long, value_name = "ID", requires = "devcontainer")]
    grant: Vec<String>,
    /// Give the box this directory, at the same path
    #[arg(long, value_name = "DIR", group = "with_project")]
    project: Option<PathBuf>,
    /// How the box gets the project
    #[arg(long, value_name = "M", default_value = "review", requires = "with_project")]
    mode: Mode,
    #[command(flatten)]
    network: super::net::Choice,
    #[command(flatten)]
    location: Location,
}

#[derive(clap::Args)]
pub struct Location {
    /// What keeps the box apart from this machine [default: container]
    #[arg(long, value_name = "I")]
    isolation: Option<Isolation>,
    /// Run it at ssh://[USER@]HOST[:PORT] or k8s://CONTEXT/NAMESPACE
    #[arg(long, value_name = "PLACE")]
    on: Option<Place>,
}

impl Location {
    pub fn is_given(&self) -> bool {
        self.isolation.is_some() || self.on.is_some()
    }

    /// Fails if the definition has what such a box cannot.
    pub fn applied_to(&self, mut definition: String, Sandbox { paths, name }: &Sandbox) -> Result<String> {
        if self.is_given() {
            definition.extend(self.isolation.map(|it| format!("\nisolation: {}\n", text::word_for(&it))));
            definition.extend(self.on.iter().map(|place| format!("\non: {}\n", yaml::quote(&place.to_string()))));
            Definition::parse(&definition, &paths.definition(name), paths)?;
        }
        Ok(definition)
    }
}

#[derive(clap::Args, Default)]
pub struct Base {
    /// Start from a built-in template [default: base]
    #[arg(long, value_name = "T", group = "source")]
    template: Option<Template>,
    /// Use an OCI image as it is
    #[arg(long, value_name = "REF", group = "source")]
    image: Option<ImageRef>,
    /// Use this machine's own programs, read-only; needs no Podman and no build
    #[arg(long, group = "source")]
    host_system: bool,
}

impl Base {
    pub fn source(self) -> Source {
        self.given().unwrap_or(Source::Template(Template::default()))
    }

    pub fn given(self) -> Option<Source> {
        self.image
            .map(Source::Image)
            .or(self.template.map(Source::Template))
            .or(self.host_system.then_some(Source::HostSystem))
    }
}

pub fn run(paths: &Paths, mut args: Args) -> Result<()> {
    if let Some(file) = args.devcontainer.take() {
        return import(paths, file, args);
    }
    let source = match args.containerfile {
        Some(path) if path.is_file() => Source::Containerfile(std::path::absolute(&path).context(path.display())?),
        Some(path) => {
            let missing = Error::new(format!("there is no file {}", path.display()));
            return Err(missing.hint("give the Containerfile's path"));
        }
        None => args.base.source(),
    };
    let check = |path: PathBuf| {
        let path = std::path::absolute(paths.expand(&path)).context("cannot find the project")?;
        workspace::check(&Sandbox::new(paths, &args.name), &path, args.mode)
    };
    let project = args.project.map(check).transpose()?;
    let keys = definition::project_keys(project.as_deref().map(|path| (path, args.mode)))?;
    let (sandbox, text) =
        (Sandbox::new(paths, &args.name), args.network.applied_to(definition::starter(&source)? + &keys)?);
    write(&sandbox, &args.location.applied_to(text, &sandbox)?)?;
    // This records its repository.
    project.map(|project| Git::of_box(paths, &args.name, &project)).transpose()?;
    if source::is_foreign(&sandbox, &source) {
        output::message("The Containerfile lies in a project, so its build gets no local image, ignored file or LAN.");
    }
    offer_key(paths, &args.name);
    output::message(format_args!("Enter it with `litterbox enter {}`.", args.name));
    Ok(())
}

fn import(paths: &Paths, file: Option<PathBuf>, args: Args) -> Result<()> {
    let (name, sandbox) = (&args.name, Sandbox::new(paths, &args.name));
    let (file, project) = devcontainer::choose(paths, file, args.project)?;
    workspace::check(&sandbox, &project, args.mode)?;
    let granted: Vec<String> = args.grant.iter().map(|id| yaml::quote(id)).collect();
    let text = definition::starter(&Source::Devcontainer(file))?
        + &definition::project_keys(Some((&project, args.mode)))?
        + &format!("\ngranted: [{}]   # `litterbox show {name}` lists the requests\n", granted.join(", "));
    let text = args.location.applied_to(args.network.applied_to(text)?, &sandbox)?;
    let (copies, definition) = Copies::take(&sandbox, &text, Vec::new())?;
    granting::Flags { grant: args.grant }.ensure_asked_for(&definition)?;
    sandbox.plan(&definition)?;
    write(&sandbox, &text)?;
    copies.save(&sandbox)?;
    // Now that the box exists, these record its repository and where its granted mounts lead.
    Git::of_box(paths, name, &project)?;
    sandbox.plan(&definition)?;
    granting::offer(&sandbox)?;
    granting::tell(name, &sandbox.definition()?);
    offer_key(paths, name);
    output::message(format_args!("Enter it with `litterbox enter {name}`."));
    Ok(())
}

pub fn create(paths: &Paths, name: &BoxName, source: &Source, more_keys: &str) -> Result<()> {
    write(&Sandbox::new(paths, name), &(definition::starter(source)? + more_keys))
}

pub fn ensure_new(sandbox: &Sandbox) -> Result<()> {
    let Sandbox { paths, name } = sandbox;
    recovery::ensure_settled(sandbox)?;
    if definition::exists(paths, name) {
        return Err(Error::new(format!("the box '{name}' already exists"))
            .hint(format!("change it with `litterbox edit {name}`")));
    }
    Ok(())
}

pub fn write(sandbox: &Sandbox, text: &str) -> Result<()> {
    let Sandbox { paths, name } = sandbox;
    ensure_new(sandbox)?;
    let (path, home) = (paths.definition(name), paths.home(name));
    file::create_atomic(&path, text.as_bytes(), file::PRIVATE)?;
    output::message(format_args!("Defined {name} in {}.", path.display()));
    if home.exists() {
        output::message(format_args!("It takes over the home that an earlier {name} left in {}.", home.display()));
        if let Some(place) = sandbox.definition().ok().and_then(|definition| definition.on) {
            output::warning(format_args!("its first start sends all of that home to {place}"));
        }
    }
    Ok(())
}

/// The box is fine without a key, so a failure here stops nothing.
pub fn offer_key(paths: &Paths, name: &BoxName) {
    if terminal::is_interactive()
        && let Err(error) = keys::offer_key(paths, name)
    {
        output::warning(format_args!("no key was attached: {error}"));
    }
}
