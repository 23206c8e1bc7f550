//! The `gateway` kind: finds the houses in a pipeline's data, and gives each a source and a gateway stage.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use flow::plan::{Draft, Feed, Kind, Member, Opening, Port, Spot};
use flow::{Error, Key, Operator, Seed, Span};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use stages::gateway::Gateway;
use stages::{FieldKind, MAX_FIELDS, Stream};

use crate::catalogue::{Dataset, Shape};
use crate::layout::{Layout, check_usable};
use crate::mapping::Field;
use crate::replay::Replay;
use crate::simulator::{Scenario, Simulator};
use crate::{cell, failure};

pub const KIND: Kind = Kind { name: "gateway", reads: &[], feedback: &[], plan, open };

/// Each house is a process with a connection of its own.
const MAX_HOUSES: usize = 250;
/// Between two readings, a gateway sends at most this many rows.
const MAX_HELD_STEPS: f64 = 100_000.0;

/// Whatever is left out follows from the data set.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// `"simulated"`, a file or a folder.
    data: Option<PathBuf>,
    simulator: Scenario,
    step: Option<Span>,
    /// For how long a reading stands when no other follows.
    hold: Option<Span>,
    /// The same for a label that says "present".
    presence_hold: Option<Span>,
    timezone: Option<String>,
    /// The time zones of single houses.
    timezones: BTreeMap<String, String>,
    fields: Option<Vec<Field>>,
    label: Option<Field>,
}

/// How one house's rows are made. Its keys are those of [`Settings`].
#[derive(Clone, Serialize, Deserialize)]
struct Shaping {
    step: Span,
    hold: Span,
    presence_hold: Span,
    timezone: String,
    fields: Vec<Field>,
    label: Field,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Origin {
    Files(Vec<PathBuf>),
    Simulated { scenario: Scenario, number: u32 },
}

#[derive(Serialize, Deserialize)]
struct House {
    data: Origin,
    #[serde(flatten)]
    shaping: Shaping,
}

impl Shaping {
    fn columns(&self) -> Vec<Field> {
        self.fields.iter().chain([&self.label]).cloned().collect()
    }
}

/// The data files at a path. In a folder, text files that hold no data, such as a licence, are passed over.
fn files_at(path: &Path) -> Result<Vec<(PathBuf, &'static Dataset)>, Error> {
    let recognise = |path: PathBuf| Layout::of(&path).map(|layout| (path, layout.dataset));
    if !path.is_dir() {
        return Ok(vec![recognise(path.into())?]);
    }
    let listed = std::fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let listed: BTreeSet<PathBuf> = listed.map_err(|cause| failure(path, cause))?;
    let is_hidden = |file: &Path| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_csv = |file: &Path| file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("csv"));
    let visible = listed.into_iter().filter(|file| file.is_file() && !is_hidden(file));
    let found = visible.map(|file| (is_csv(&file), recognise(file))).filter(|(is_csv, found)| *is_csv || found.is_ok());
    found.map(|(_, found)| found).collect()
}

fn houses_at(path: &Path) -> Result<(&'static Dataset, Vec<(String, Origin)>), Error> {
    let path = &path.canonicalize().map_err(|cause| failure(path, cause))?;
    let files = files_at(path)?;
    let (first, dataset) = files.first().ok_or_else(|| failure(path, "it holds no data file"))?;
    if let Some((other, _)) = files.iter().find(|(_, other)| other != dataset) {
        return Err(failure(other, format!("it is not of the same data set as {}", first.display())));
    }
    if files.iter().any(|(file, _)| file.to_str().is_none()) {
        return Err(failure(path, "a file's name is not UTF-8 text"));
    }
    let mut houses = BTreeMap::<String, Vec<PathBuf>>::new();
    for (file, _) in &files {
        let stem = file.file_stem().and_then(|stem| stem.to_str()).filter(|_| dataset.shape == Shape::Messages);
        houses.entry(stem.unwrap_or(dataset.name).into()).or_default().push(file.clone());
    }
    Ok((dataset, houses.into_iter().map(|(name, files)| (name, Origin::Files(files))).collect()))
}

fn check_fields(draft: &mut Draft, fields: &[Field], label: &Field) {
    draft.require((1..=MAX_FIELDS).contains(&fields.len()), "fields", "a list of 1 to 1,000 fields");
    let mut names = BTreeSet::from(["house", "time", "filled"]);
    for field in fields.iter().chain([label]) {
        if !names.insert(&field.name) {
            draft.problem(Spot::Value(&["fields"]), format!("the name `{}` is taken", field.name), "");
        }
        draft.require(!field.invert || field.kind == FieldKind::Flag, "fields", "flags where they are inverted");
    }
    if let Some(leak) = fields.iter().find(|field| cell::is_named(field.source(), label.source())) {
        draft.problem(
            Spot::Value(&["fields"]),
            format!("the field `{}` is the label", leak.name),
            "it would give the answer away",
        );
    }
}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let settings: Settings = draft.settings()?;
    let step = settings.step.unwrap_or(Span::minutes(1));
    draft.require((Span::seconds(1)..=Span::days(1)).contains(&step), "step", "between \"1s\" and \"1d\"");
    draft.require(settings.hold.is_none_or(|hold| hold.per(step) <= MAX_HELD_STEPS), "hold", "at most 100,000 steps");
    draft.require(settings.simulator.is_sound(), "simulator", "1 to 250 houses over 1 to 3,660 days");
    let zones = settings.timezones.values().map(|zone| ("timezones", zone));
    for (key, zone) in zones.chain(settings.timezone.iter().map(|zone| ("timezone", zone))) {
        draft.require(TimeZone::get(zone).is_ok(), key, "named as in \"Europe/Lisbon\"");
    }

    let named = Dataset::stored().iter().find(|set| settings.data.as_deref() == Some(Path::new(set.name)));
    let written =
        settings.data.filter(|data| data != Path::new("simulated")).map(|data| draft.surroundings.folder.join(data));
    let hint = if draft.surroundings.data.is_some() { "replaced by --data" } else { "" };
    let missing = named.filter(|_| draft.surroundings.data.is_none() && !written.as_deref().is_some_and(Path::exists));
    let found = match (missing, draft.surroundings.data.clone().or(written)) {
        (Some(set), _) if draft.surroundings.dry => Ok((set, vec![(set.name.into(), Origin::Files(Vec::new()))])),
        (Some(set), _) => {
            Err(Error::failed(format!("the files of `{}` are not built in; give their folder with --data", set.name)))
        }
        (None, Some(path)) => houses_at(&path),
        (None, None) => {
            let (scenario, count) = (settings.simulator, settings.simulator.houses.min(MAX_HOUSES as u32));
            let house = |number| (format!("simulated-{:02}", number + 1), Origin::Simulated { scenario, number });
            Ok((Dataset::simulated(), (0..count).map(house).collect()))
        }
    };
    let (dataset, houses) =
        found.map_err(|error| draft.problem(Spot::Value(&["data"]), error.to_string(), hint)).ok()?;
    draft.require(houses.len() <= MAX_HOUSES, "data", "of at most 250 houses");
    let names: Vec<_> = houses.iter().map(|(name, _)| name).collect();
    for house in settings.timezones.keys() {
        draft.among(Spot::Key(&["timezones", house]), "house", house, &names);
    }
    let usual = Shaping {
        step,
        hold: settings.hold.unwrap_or(dataset.hold()),
        presence_hold: settings.presence_hold.unwrap_or(Span::minutes(10)),
        timezone: settings.timezone.unwrap_or(dataset.zone.into()),
        fields: settings.fields.unwrap_or_else(|| dataset.fields()),
        label: Field { kind: FieldKind::Flag, ..settings.label.unwrap_or_else(|| dataset.label()) },
    };
    check_fields(draft, &usual.fields, &usual.label);

    let member = |(name, data): (String, Origin)| {
        let timezone = settings.timezones.get(&name).unwrap_or(&usual.timezone).clone();
        let house = House { data, shaping: Shaping { timezone, ..usual.clone() } };
        if let Origin::Files(files) = &house.data {
            for error in files.iter().filter_map(|file| check_usable(file, &usual.columns(), &TimeZone::UTC).err()) {
                draft.problem(Spot::Value(&["data"]), error.to_string(), hint);
            }
        }
        let rows = stream(dataset, &name, &house.shaping).rows();
        let feed = Feed { settings: serde_json::json!(house), port: Port::new("readings", rows.clone()) };
        Member { name: Some(name), feed: Some(feed), ..Member::new(&house.shaping, [Port::new("rows", rows)]) }
    };
    Some(houses.into_iter().take(MAX_HOUSES).map(member).collect())
}

fn stream(dataset: &Dataset, house: &str, shaping: &Shaping) -> Stream {
    Stream {
        step: shaping.step,
        fields: shaping.fields.iter().map(|field| (field.name.clone(), field.kind)).collect(),
        label: shaping.label.name.clone(),
        houses: [(house.into(), shaping.timezone.clone())].into(),
        simulated: dataset == Dataset::simulated(),
        credits: vec![dataset.credit.into()],
        features: Vec::new(),
        horizon: Span::ZERO,
        recipe: vec![(KIND.name.into(), serde_json::json!(shaping))],
    }
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let house = Key::from(opening.node.member.as_deref().unwrap_or_default());
    if !opening.node.inputs.is_empty() {
        let Shaping { hold, presence_hold, .. } = opening.settings()?;
        return Ok(Operator::stage(Gateway::new(house, &opening.about("readings")?, hold, presence_hold)));
    }
    let House { data, shaping } = opening.settings()?;
    let zone = TimeZone::get(&shaping.timezone).map_err(Error::failed)?;
    Ok(match data {
        Origin::Files(files) => Operator::source(Replay::open(house, &files, &shaping.columns(), &zone)?),
        Origin::Simulated { scenario, number } => {
            Operator::source(Simulator::new(house, number, scenario, Seed(opening.plan.seed), shaping.columns()))
        }
    })
}
