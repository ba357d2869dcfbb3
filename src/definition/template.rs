//! The starter definitions in templates/ and their images in images/, both embedded.

use serde::{Serialize, Serializer};

use crate::definition::yaml;
use crate::error::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Template {
    name: &'static str,
    definition: &'static str,
    containerfile: &'static str,
}

const TEMPLATES: [Template; 1] = [Template {
    name: "base",
    definition: include_str!("../../templates/base.yaml"),
    containerfile: include_str!("../../images/base.Containerfile"),
}];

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

    pub fn containerfile(self) -> &'static str {
        self.containerfile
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
