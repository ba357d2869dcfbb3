//! The starter definitions in templates/ and what their images hold.

use serde::{Serialize, Serializer};

use crate::error::Error;
use crate::host::yaml;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Template {
    name: &'static str,
    definition: &'static str,
    /// Debian's, on top of the base image.
    packages: &'static str,
    /// They make each language's installer use the home, whose `.local/bin` is on the PATH.
    variables: &'static str,
}

pub const BASE_CONTAINERFILE: &str = include_str!("../../images/base.Containerfile");

macro_rules! template {
    ($name:literal, $packages:expr, $variables:expr) => {
        Template {
            name: $name,
            definition: include_str!(concat!("../../templates/", $name, ".yaml")),
            packages: $packages,
            variables: $variables,
        }
    };
}

const NODE_PACKAGES: &str = "nodejs npm build-essential python3 ripgrep";
const NODE: Template = template!("node", NODE_PACKAGES, "NPM_CONFIG_PREFIX=/home/user/.local");
const TEMPLATES: [Template; 9] = [
    template!("base", "", ""),
    template!(
        "rust",
        "rustc cargo rust-clippy rustfmt build-essential pkg-config libssl-dev",
        "CARGO_INSTALL_ROOT=/home/user/.local"
    ),
    NODE,
    template!(
        "python",
        "python3 python3-pip python3-venv python-is-python3 pipx python3-dev build-essential pkg-config",
        ""
    ),
    template!("go", "golang-go build-essential pkg-config", "GOBIN=/home/user/.local/bin"),
    template!("desktop", "geany fonts-dejavu-core fonts-noto-color-emoji librsvg2-common xwayland wl-clipboard", ""),
    template!("claude-code", NODE.packages, NODE.variables),
    template!("codex", NODE.packages, NODE.variables),
    template!("opencode", NODE.packages, NODE.variables),
];

yaml::checked_scalar!(Template, |name| Template::all().find(|template| template.name == name).ok_or_else(|| {
    let names: Vec<&str> = Template::all().map(Template::name).collect();
    Error::new(format!("there is no template '{name}'")).hint(yaml::suggest(name, &names))
}));

impl Template {
    pub fn all() -> impl Iterator<Item = Self> {
        TEMPLATES.into_iter()
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    pub fn definition(self) -> &'static str {
        self.definition
    }

    pub fn packages(self) -> Vec<&'static str> {
        self.packages.split_whitespace().collect()
    }

    /// As `NAME=VALUE`.
    pub fn variables(self) -> impl Iterator<Item = &'static str> {
        self.variables.split_whitespace()
    }
}

impl Default for Template {
    fn default() -> Self {
        TEMPLATES[0]
    }
}

impl Serialize for Template {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        writer.serialize_str(self.name)
    }
}
