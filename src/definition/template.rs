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

const NODE: Template = Template {
    name: "node",
    definition: include_str!("../../templates/node.yaml"),
    packages: "nodejs npm",
    variables: "NPM_CONFIG_PREFIX=/home/user/.local",
};

const TEMPLATES: [Template; 9] = [
    Template { name: "base", definition: include_str!("../../templates/base.yaml"), packages: "", variables: "" },
    Template {
        name: "rust",
        definition: include_str!("../../templates/rust.yaml"),
        packages: "rustc cargo rust-clippy rustfmt gcc libc6-dev make pkg-config",
        variables: "CARGO_INSTALL_ROOT=/home/user/.local",
    },
    NODE,
    Template {
        name: "python",
        definition: include_str!("../../templates/python.yaml"),
        packages: "python3 python3-pip python3-venv python-is-python3 pipx",
        variables: "",
    },
    Template {
        name: "go",
        definition: include_str!("../../templates/go.yaml"),
        packages: "golang-go gcc libc6-dev make",
        variables: "GOBIN=/home/user/.local/bin",
    },
    Template {
        name: "desktop",
        definition: include_str!("../../templates/desktop.yaml"),
        packages: "geany fonts-dejavu-core fonts-noto-color-emoji librsvg2-common xwayland wl-clipboard",
        variables: "",
    },
    Template { name: "claude-code", definition: include_str!("../../templates/claude-code.yaml"), ..NODE },
    Template { name: "codex", definition: include_str!("../../templates/codex.yaml"), ..NODE },
    Template { name: "opencode", definition: include_str!("../../templates/opencode.yaml"), ..NODE },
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
