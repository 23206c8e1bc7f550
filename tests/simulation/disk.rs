//! A disk in memory that can fail at any operation, and then lose whatever was not synced.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rand::RngExt;
use runtime::disk::Disk;

use crate::support::Random;

#[derive(Default)]
struct Content {
    now: Vec<u8>,
    synced: Vec<u8>,
}

#[derive(Default)]
pub struct State {
    contents: Vec<Content>,
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    synced_folders: BTreeSet<PathBuf>,
    /// The operations that will still succeed.
    pub fuse: Option<u32>,
}

#[derive(Default)]
pub struct FragileDisk(pub Mutex<State>);

impl State {
    fn content(&mut self, path: &Path) -> io::Result<&mut Content> {
        Ok(&mut self.contents[*self.names.get(path).ok_or(ErrorKind::NotFound)?])
    }

    pub fn files(&self) -> impl Iterator<Item = (&PathBuf, &[u8])> {
        self.names.iter().map(|(path, content)| (path, &self.contents[*content].now[..]))
    }

    /// Each change that was not synced is kept, lost or torn.
    pub fn cut_power(&mut self, random: &mut Random) {
        let paths: BTreeSet<_> = self.names.keys().chain(self.synced_names.keys()).cloned().collect();
        let survivor = |path: PathBuf| {
            let is_reachable = path
                .ancestors()
                .skip(1)
                .all(|folder| folder.parent().is_none() || self.synced_folders.contains(folder));
            let content = if random.random() {
                self.names.get(&path)
            } else {
                self.synced_names.get(&path).filter(|_| is_reachable)
            };
            Some((path, *content?))
        };
        self.names = paths.into_iter().filter_map(survivor).collect();
        self.synced_names = self.names.clone();
        self.synced_folders = self.names.keys().flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned).collect();
        for Content { now, synced } in &mut self.contents {
            let same = now.iter().zip(synced.iter()).take_while(|(a, b)| a == b).count();
            match random.random_range(0..3) {
                0 => now.clone_from(synced),
                1 => now.truncate(random.random_range(same..=now.len())),
                _ => now[same..].fill(0),
            }
            synced.clone_from(now);
        }
    }
}

impl FragileDisk {
    fn act<T>(&self, action: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        let mut state = self.0.lock().unwrap();
        if let Some(fuse) = &mut state.fuse {
            *fuse = fuse.checked_sub(1).ok_or(ErrorKind::StorageFull)?;
        }
        action(&mut state)
    }
}

impl Disk for FragileDisk {
    fn append(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.act(|state| {
            if !state.names.contains_key(path) {
                state.names.insert(path.into(), state.contents.len());
                state.contents.push(Content::default());
            }
            state.content(path).map(|content| content.now.extend(bytes))
        })
    }

    fn read(&self, path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        self.act(|state| {
            Ok(state.content(path)?.now.iter().skip(offset as usize).take(length as usize).copied().collect())
        })
    }

    fn length(&self, path: &Path) -> io::Result<u64> {
        self.act(|state| Ok(state.content(path)?.now.len() as u64))
    }

    fn truncate(&self, path: &Path, length: u64) -> io::Result<()> {
        self.act(|state| state.content(path).map(|content| content.now.truncate(length as usize)))
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        self.act(|state| {
            if let Ok(content) = state.content(path) {
                content.synced.clone_from(&content.now);
                return Ok(());
            }
            let is_inside = |other: &Path| other.parent() == Some(path);
            state.synced_names.retain(|name, _| !is_inside(name));
            state.synced_names.extend(
                state.names.iter().filter(|(name, _)| is_inside(name)).map(|(name, content)| (name.clone(), *content)),
            );
            let folders = state.names.keys().flat_map(|name| name.ancestors().skip(1));
            state.synced_folders.extend(folders.filter(|folder| is_inside(folder)).map(Path::to_owned));
            Ok(())
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.act(|state| {
            let content = state.names.remove(from).ok_or(ErrorKind::NotFound)?;
            state.names.insert(to.into(), content);
            Ok(())
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.act(|state| Ok(state.names.remove(path).map(drop).ok_or(ErrorKind::NotFound)?))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let name = |path: &PathBuf| Some(path.strip_prefix(folder).ok()?.iter().next()?.to_str()?.to_owned());
        self.act(|state| Ok(state.names.keys().filter_map(name).collect::<BTreeSet<_>>().into_iter().collect()))
    }
}
