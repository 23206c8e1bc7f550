//! A folder of generated files, which can be written again without harm to what the user has put beside them.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use crate::{Error, refuse};

/// Lists what was written, so that the files of a host that is gone can be removed.
pub(crate) const LIST: &str = ".written";
const PRIVATE: u32 = 0o600;

enum Content {
    Text(String),
    Copy(PathBuf),
}

pub(crate) struct File {
    path: String,
    content: Content,
    mode: u32,
}

impl File {
    pub(crate) fn plain(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self { path: path.into(), content: Content::Text(text.into()), mode: 0o644 }
    }

    pub(crate) fn private(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self { mode: PRIVATE, ..Self::plain(path, text) }
    }

    pub(crate) fn script(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self { mode: 0o755, ..Self::plain(path, text) }
    }

    pub(crate) fn copy(path: String, source: &Path, mode: u32) -> Self {
        Self { path, content: Content::Copy(source.into()), mode }
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(self.mode).open(path)?;
        match &self.content {
            Content::Text(text) => file.write_all(text.as_bytes())?,
            Content::Copy(source) => drop(io::copy(&mut fs::File::open(source)?, &mut file)?),
        }
        file.set_permissions(Permissions::from_mode(self.mode))
    }
}

/// What a target needs, and what its user should do next.
pub struct Folder {
    pub name: &'static str,
    pub(crate) files: Vec<File>,
    /// How to start it.
    pub start: String,
    pub notes: Vec<String>,
}

impl Folder {
    /// Writes it inside `parent`. Only its owner can enter it.
    pub fn write(&self, parent: &Path) -> Result<(), Error> {
        let folder = parent.join(self.name);
        let private = self.files.iter().filter(|file| file.mode == PRIVATE).map(|file| format!("/{}\n", file.path));
        let ignored = File::plain(".gitignore", private.collect::<String>());
        let files = || self.files.iter().chain([&ignored]);

        let list = fs::read_to_string(folder.join(LIST)).unwrap_or_default();
        let is_inside = |path: &&str| Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        let earlier: BTreeSet<_> = list.lines().filter(is_inside).collect();
        let is_foreign = |file: &&File| !earlier.contains(file.path.as_str()) && folder.join(&file.path).exists();
        if let Some(file) = files().find(is_foreign) {
            let path = folder.join(&file.path);
            return refuse(format!("{} was not written by `deploy`, and is left as it is", path.display()));
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(Error::at(&folder))?;
        fs::set_permissions(&folder, Permissions::from_mode(0o700)).map_err(Error::at(&folder))?;
        let earlier: Vec<_> = earlier.into_iter().map(|path| folder.join(path)).filter(|path| path.is_file()).collect();
        earlier.iter().try_for_each(|path| fs::remove_file(path).map_err(Error::at(path)))?;
        let list: String = files().map(|file| format!("{}\n", file.path)).collect();
        fs::write(folder.join(LIST), list).map_err(Error::at(&folder))?;
        for file in files() {
            let path = folder.join(&file.path);
            file.write(&path).map_err(Error::at(&path))?;
            // Whatever the umask, the service's user must be able to enter a folder that is mounted for it.
            for inner in path.ancestors().skip(1).take_while(|inner| *inner != folder) {
                fs::set_permissions(inner, Permissions::from_mode(0o755)).map_err(Error::at(inner))?;
            }
        }
        // Only folders that are still empty go, since a container may have the others mounted.
        for path in &earlier {
            _ = path.ancestors().skip(1).take_while(|inner| *inner != folder).try_for_each(fs::remove_dir);
        }
        Ok(())
    }
}
