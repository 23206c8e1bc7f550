//! What a host needs in order to arrive at the same plan: files, settings and variables.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::hash::Hasher;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use flow::plan::{Plan, Registry, Surroundings, compile, disguise};
use serde_json::Value as Json;
use twox_hash::XxHash3_64;

use crate::folder::LIST;
use crate::{Error, File, RUN, refuse};

/// Deeper than this, a folder is taken to link to itself.
const MAX_DEPTH: usize = 16;
const REMEDY: &str = "write ${NAME} in the pipeline, and set NAME in the environment";

pub(crate) type Environment = BTreeMap<String, String>;

/// What a compilation is offered, and what it takes. `Surroundings` holds plain functions, which can capture nothing.
#[derive(Default)]
struct Watch {
    outside: Surroundings,
    offered: Environment,
    variables: Environment,
    files: Vec<PathBuf>,
}

thread_local!(static WATCH: RefCell<Watch> = RefCell::default());

fn watch(
    text: &str,
    outside: &Surroundings,
    offered: Environment,
    registry: &Registry,
) -> Result<(Plan, Watch), Error> {
    let variable = |name: &str| {
        WATCH.with_borrow_mut(|watch| {
            let value = watch.offered.get(name).cloned().or_else(|| (watch.outside.variable)(name));
            value
                .filter(|value| !value.is_empty())
                .inspect(|value| _ = watch.variables.insert(name.into(), value.into()))
        })
    };
    let read = |path: &Path| {
        WATCH.with_borrow_mut(|watch| (watch.outside.read)(path).inspect(|_| watch.files.push(path.into())))
    };
    WATCH.set(Watch { outside: outside.clone(), offered, ..Watch::default() });
    let plan = compile(text, &Surroundings { variable, read, ..outside.clone() }, registry);
    Ok((plan.map_err(Error::Pipeline)?, WATCH.take()))
}

fn texts(json: &Json) -> Vec<&str> {
    match json {
        Json::String(text) => vec![text],
        Json::Array(items) => items.iter().flat_map(texts).collect(),
        Json::Object(keys) => keys.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

/// Whether a text that the plan hides is an address with a user and no password.
fn is_only_a_name(secret: &str) -> bool {
    let login = secret.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    login.is_some_and(|(login, place)| !login.contains(':') && disguise("", &format!("://{place}")).is_none())
}

pub struct Bundle {
    pub plan: Plan,
    /// The pipeline's file and its options, as a host is to give them.
    pub(crate) arguments: Vec<String>,
    /// By their path from the pipeline's folder: where each file is here.
    pub(crate) files: BTreeMap<String, PathBuf>,
    environment: Environment,
    /// For each variable that holds a password, a value that gives the same plan without it, and the places that need it.
    stand_ins: BTreeMap<String, (String, Vec<String>)>,
    pub notes: Vec<String>,
}

impl Bundle {
    /// Compiles the pipeline of `surroundings`, notes what that takes, and makes sure that this and the `included`
    /// paths are enough.
    pub fn gather(surroundings: &Surroundings, included: &[PathBuf], registry: &Registry) -> Result<Self, Error> {
        let file = Path::new(&surroundings.file);
        let unread = |cause| Error::Refused(format!("cannot read {}: {cause}", file.display()));
        let text = (surroundings.read)(file).map_err(unread)?;
        let (plan, taken) = watch(&text, surroundings, Environment::new(), registry)?;
        let (notes, environment) = (plan.local.notes.clone(), taken.variables);
        let (arguments, files, stand_ins) = Default::default();
        let mut bundle = Self { plan, arguments, files, environment, stand_ins, notes };

        let name = inside(&surroundings.folder, file)?;
        bundle.arguments.push(if name.starts_with('-') { format!("./{name}") } else { name });
        for path in [&[file.into()], &taken.files[..], included].concat() {
            bundle.add(inside(&surroundings.folder, &path)?, &path, 0)?;
        }
        let data = surroundings.data.as_ref().map(|data| bundle.add_data(data)).transpose()?;
        for (key, value) in &surroundings.settings {
            if bundle.users(value).next().is_some() {
                return refuse(format!("`--set {key}` holds a login, which process lists would show; {REMEDY}"));
            }
            bundle.arguments.push(format!("--set={key}={value}"));
        }
        bundle.check_texts()?;
        bundle.rehearse(&text, surroundings, data, registry)?;
        // Scripts and histories are opened only once a run has begun.
        let note = |missing| format!("the pipeline names {missing}, which hosts get only through --include");
        bundle.notes.extend(bundle.missing().map(note));
        Ok(bundle)
    }

    fn add(&mut self, name: String, path: &Path, depth: usize) -> Result<(), Error> {
        let real = path.canonicalize().map_err(|cause| Error::Refused(format!("{}: {cause}", path.display())))?;
        let is_issued = |folder: &Path| {
            folder.join(LIST).exists() || (folder.ends_with("certificates") && folder.join("authority.key").exists())
        };
        if real.ancestors().any(is_issued) {
            return refuse(format!("every host would get the keys in {}; name only what it needs", path.display()));
        } else if name.split('/').next() == Some(RUN) {
            return refuse(format!("a host keeps its run in `{RUN}`, so give {} another name", path.display()));
        } else if depth > MAX_DEPTH {
            return refuse(format!("{} lies over {MAX_DEPTH} folders deep", path.display()));
        } else if real.is_file() {
            self.files.insert(name, real);
            return Ok(());
        }
        for entry in fs::read_dir(path).map_err(Error::at(path))? {
            let entry = entry.map_err(Error::at(path))?;
            self.add(text_of(&Path::new(&name).join(entry.file_name()))?, &entry.path(), depth + 1)?;
        }
        Ok(())
    }

    /// It keeps its name, which may be that of a house.
    fn add_data(&mut self, data: &Path) -> Result<String, Error> {
        let real = data.canonicalize().map_err(Error::at(data))?;
        let name = text_of(&Path::new("data").join(real.file_name().unwrap_or_default()))?;
        self.add(name.clone(), data, 0)?;
        self.arguments.push(format!("--data={name}"));
        Ok(name)
    }

    /// Refuses what some target could not pass on as it is.
    fn check_texts(&self) -> Result<(), Error> {
        let is_odd = |letter: char| letter.is_control() || ('\u{2028}'..='\u{2029}').contains(&letter);
        if let Some(text) = self.arguments.iter().chain(self.files.keys()).find(|text| text.contains(is_odd)) {
            return refuse(format!("{text:?} cannot be deployed, since it holds a line break or a control character"));
        }
        let is_name = |name: &str| {
            !name.starts_with(|first: char| first.is_ascii_digit())
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        };
        match self.environment.keys().find(|name| !is_name(name)) {
            Some(name) => refuse(format!("a service cannot have the variable `{name}`; use letters, digits and `_`")),
            None => Ok(()),
        }
    }

    /// Compiles the pipeline as a host will, with nothing but the bundle.
    fn rehearse(
        &mut self,
        text: &str,
        surroundings: &Surroundings,
        data: Option<String>,
        registry: &Registry,
    ) -> Result<(), Error> {
        let scratch = tempfile::tempdir().map_err(Error::at(&std::env::temp_dir()))?;
        for (name, source) in &self.files {
            let path = scratch.path().join(name);
            let linked = fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| symlink(source, &path));
            linked.map_err(Error::at(&path))?;
        }
        let (folder, data) = (scratch.path().into(), data.map(|data| scratch.path().join(data)));
        let there = Surroundings { folder, data, libraries: Vec::new(), variable: |_| None, ..surroundings.clone() };
        let plan_with = |environment| watch(text, &there, environment, registry).map(|(plan, _)| plan);
        let whole = plan_with(self.environment.clone()).map_err(|problems| {
            let problems = problems.to_string().replace(&format!("{}/", scratch.path().display()), "");
            let missing = self.missing().unwrap_or("a file".into());
            Error::Refused(format!(
                "the hosts would lack {missing}; name it with --include, or they fail like this:\n{problems}"
            ))
        })?;
        self.trace_passwords(&whole, |environment| plan_with(environment).ok())
    }

    /// Finds which variables hold the passwords of the `whole` plan, by compiling it with a stand-in for each.
    fn trace_passwords(&mut self, whole: &Plan, plan_with: impl Fn(Environment) -> Option<Plan>) -> Result<(), Error> {
        let mut written = whole.local.secrets.clone();
        if written.is_empty() {
            return Ok(());
        }
        for (name, value) in &self.environment {
            let (stand_in, mut environment) = (disguise("", value).unwrap_or("***".into()), self.environment.clone());
            environment.insert(name.clone(), stand_in.clone());
            let other = plan_with(environment).filter(|other| other.nodes == whole.nodes);
            let differs = |other: &Plan, place| other.local.secrets.get(place) != whole.local.secrets.get(place);
            let places: Vec<_> = match &other {
                Some(other) => whole.local.secrets.keys().filter(|place| differs(other, *place)).cloned().collect(),
                None => self.users(value).cloned().collect(),
            };
            written.retain(|place, _| !places.contains(place));
            match other {
                _ if places.is_empty() => {}
                Some(_) => drop(self.stand_ins.insert(name.clone(), (stand_in, places))),
                None if whole.hosts.len() > 1 => {
                    self.notes.push(format!("the plan depends on the secret in {name}, so every host gets it"))
                }
                None => {}
            }
        }
        match written.iter().find(|(_, secret)| whole.hosts.len() > 1 && !is_only_a_name(secret)) {
            Some((place, _)) => {
                refuse(format!("every host would get the password at `{place}` with the files; {REMEDY}"))
            }
            None => Ok(()),
        }
    }

    /// The files that the plan names and the bundle lacks, as a list for a message.
    fn missing(&self) -> Option<String> {
        let (folder, shipped) = (&self.plan.local.folder, BTreeSet::from_iter(self.files.values()));
        let lacking = |text: &str| {
            let path = folder.join(text);
            let real = path.canonicalize().ok().filter(|real| real.is_file() && !shipped.contains(real))?;
            Some(inside(folder, &path).unwrap_or_else(|_| real.display().to_string()))
        };
        let named = self.plan.nodes.iter().flat_map(|node| texts(&node.settings));
        let missing = Vec::from_iter(BTreeSet::from_iter(named).into_iter().filter_map(lacking));
        (!missing.is_empty()).then(|| flow::excerpt(&missing.join(", "), 300).into())
    }

    /// The places, each after its node's name, at which the plan hides this text.
    fn users<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a String> {
        let hides = move |(place, secret): &(&String, &String)| {
            let key = place.rsplit('/').next().unwrap_or_default();
            let is_word = |(at, _): (usize, &str)| {
                !secret[..at].ends_with(char::is_alphanumeric)
                    && !secret[at + text.len()..].starts_with(char::is_alphanumeric)
            };
            let overlaps =
                secret.match_indices(text).any(is_word) || (!secret.is_empty() && text.contains(secret.as_str()));
            overlaps && !disguise(key, secret).is_some_and(|shown| shown.contains(text))
        };
        self.plan.local.secrets.iter().filter(hides).map(|(place, _)| place)
    }

    /// The variables of a host, without the passwords of stages that run elsewhere.
    pub(crate) fn environment(&self, host: Option<&str>) -> Environment {
        let own = self.plan.nodes.iter().filter(|node| node.host.as_deref() == host);
        let prefixes: Vec<_> = own.map(|node| format!("{}/", node.name)).collect();
        let value = |(name, value): (&String, &String)| {
            let is_own = |place: &String| prefixes.iter().any(|own| place.starts_with(own));
            let stand_in = self.stand_ins.get(name).filter(|(_, places)| !places.iter().any(is_own));
            (name.clone(), stand_in.map_or(value, |(text, _)| text).clone())
        };
        self.environment.iter().map(value).collect()
    }

    /// The files and folders at the top of the pipeline's folder.
    pub(crate) fn entries(&self) -> BTreeSet<&str> {
        self.files.keys().filter_map(|name| name.split('/').next()).collect()
    }

    pub(crate) fn copies(&self, folder: &str) -> impl Iterator<Item = File> {
        self.files.iter().map(move |(name, source)| File::copy(format!("{folder}/{name}"), source, mode(source)))
    }

    pub(crate) fn digest(&self) -> Result<u64, Error> {
        let mut hasher = XxHash3_64::new();
        let mut take = |path: &Path| -> io::Result<()> {
            let mut file = BufReader::new(fs::File::open(path)?);
            while let part @ [_, ..] = file.fill_buf()? {
                let length = part.len();
                hasher.write(part);
                file.consume(length);
            }
            Ok(())
        };
        self.files.values().try_for_each(|path| take(path).map_err(Error::at(path)))?;
        self.files.keys().for_each(|name| hasher.write(name.as_bytes()));
        Ok(hasher.finish())
    }
}

/// A service's user is not the owner of these files. The folder around them keeps others out.
pub(crate) fn mode(source: &Path) -> u32 {
    if fs::metadata(source).is_ok_and(|file| file.permissions().mode() & 0o100 != 0) { 0o755 } else { 0o644 }
}

fn text_of(path: &Path) -> Result<String, Error> {
    path.to_str().map_or_else(|| refuse(format!("the name {} is not UTF-8", path.display())), |text| Ok(text.into()))
}

/// The way from the pipeline's folder to a path. Links are not followed, since the pipeline names them.
fn inside(folder: &Path, path: &Path) -> Result<String, Error> {
    let plain = |path: &Path| {
        let mut plain = PathBuf::new();
        for part in &std::path::absolute(Path::new(".").join(path)).map_err(Error::at(path))? {
            if part == ".." { _ = plain.pop() } else { plain.push(part) }
        }
        Ok::<_, Error>(plain)
    };
    match plain(path)?.strip_prefix(plain(folder)?) {
        Ok(name) => text_of(name),
        Err(_) => refuse(format!("hosts get only what is in the pipeline's folder, so move {} there", path.display())),
    }
}
