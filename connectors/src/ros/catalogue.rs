//! Finds the definition of a message type among installed packages.

use std::path::{Path, PathBuf};

use flow::plan::{Fault, Surroundings};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::definition::{Definition, Version, split};

/// The folders that hold packages, by the variables of a sourced workspace.
fn installed(version: Version, surroundings: &Surroundings) -> Vec<PathBuf> {
    let listed = |name| std::env::split_paths(&(surroundings.variable)(name).unwrap_or_default()).collect::<Vec<_>>();
    if version == Version::Two {
        return listed("AMENT_PREFIX_PATH").iter().map(|prefix| prefix.join("share")).collect();
    }
    [listed("ROS_PACKAGE_PATH"), vec!["/usr/share".into()]].concat()
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MessageType {
    /// The message type, such as `geometry_msgs/Twist` or `geometry_msgs/msg/Twist`.
    #[serde(rename = "type")]
    name: String,
    /// The text of the type's `.msg` file. Without it, the file is looked for.
    definition: Option<String>,
    /// Folders of packages with `.msg` files, besides those of a sourced workspace.
    #[serde(default)]
    packages: Vec<PathBuf>,
}

impl MessageType {
    /// Completes the definition from files, so that the plan needs none of them.
    pub fn complete(&mut self, version: Version, surroundings: &Surroundings) -> Result<(), Fault> {
        let Self { name, definition, packages } = self;
        split(name).map_err(|why| Fault::at(&["type"], why))?;
        let own = packages.iter().map(|folder| surroundings.folder.join(folder));
        let folders: Vec<_> =
            own.chain(installed(version, surroundings).into_iter().filter(|path| path.is_absolute())).collect();
        let lookup = |package: &str, own: &str| {
            let root = |folder: &PathBuf| if folder.ends_with(package) { folder.clone() } else { folder.join(package) };
            let file = Path::new("msg").join(own).with_extension("msg");
            folders.iter().find_map(|folder| (surroundings.read)(&root(folder).join(&file)).ok())
        };
        let fault = |why: String| {
            let hint = "source your workspace, name its folder in `packages`, or write the type out in `definition`";
            let hint = if why.starts_with("there is no definition") { hint } else { "" };
            Fault::at(&[if definition.is_some() { "definition" } else { "type" }], why).hint(hint)
        };
        *definition = Some(Definition::read(name, definition.as_deref(), version, &lookup).map_err(fault)?.text);
        Ok(())
    }

    pub fn definition(&self, version: Version) -> Result<Definition, Fault> {
        let text = self.definition.as_deref().unwrap_or_default();
        Definition::whole(&self.name, text, version).map_err(|why| Fault::at(&["definition"], why))
    }
}
