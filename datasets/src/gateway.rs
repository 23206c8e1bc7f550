//! The `gateway` kind: finds the houses in a pipeline's data, and gives each a source and a gateway stage.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use flow::plan::{Draft, Kind, Member, Opening, Port, Spot};
use flow::{Error, Key, Operator, Seed};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use stages::Stream;

use crate::catalogue::{Dataset, Shape};
use crate::layout::{Layout, check_usable};
use crate::replay::Replay;
use crate::shaping::{MAX_HOUSES, Shapes, Shaping};
use crate::simulator::{Scenario, Simulator};
use crate::{Rows, failure};

pub const KIND: Kind = Kind::new::<Described>("gateway", plan, open);

/// Turns readings into one row per house and step.
#[derive(schemars::JsonSchema)]
#[expect(dead_code, reason = "it only describes the keys, which are read in parts")]
struct Described {
    #[schemars(flatten)]
    settings: Settings,
    #[schemars(flatten)]
    shapes: Shapes,
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default)]
struct Settings {
    /// `"simulated"`, a file or a folder.
    data: Option<PathBuf>,
    /// The size of the simulated data.
    simulator: Scenario,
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

type Houses = Vec<(String, Origin)>;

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

fn houses_at(path: &Path) -> Result<(&'static Dataset, Houses), Error> {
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

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let (settings, shapes): (Settings, _) = (draft.take(&["data", "simulator"])?, Shapes::read(draft)?);
    draft.require(settings.simulator.is_sound(), "simulator", "1 to 250 houses over 1 to 3,660 days");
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
    if houses.len() > MAX_HOUSES {
        draft.problem(Spot::Value(&["data"]), format!("{} houses exceed the limit of {MAX_HOUSES}", houses.len()), "");
        return None;
    }
    shapes.check_houses(draft, &houses.iter().map(|(name, _)| name).collect::<Vec<_>>());
    let all = shapes.over(draft, dataset.shaping());
    let member = |(name, data): (String, Origin)| {
        let house = House { data, shaping: shapes.of(&name, &all) };
        if let Origin::Files(files) = &house.data {
            for error in files.iter().filter_map(|file| check_usable(file, &house.shaping, &TimeZone::UTC).err()) {
                draft.problem(Spot::Value(&["data"]), error.to_string(), hint);
            }
        }
        let (simulated, credits) = (dataset == Dataset::simulated(), vec![dataset.credit.into()]);
        let rows = Stream { simulated, credits, ..house.shaping.stream([&name]) }.rows();
        Member { name: Some(name), ..Member::new(&house, [Port::new("rows", rows)]) }
    };
    Some(houses.into_iter().map(member).collect())
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let (house, House { data, shaping }) =
        (Key::from(opening.node.member.as_deref().unwrap_or_default()), opening.settings()?);
    let zone = TimeZone::get(&shaping.timezone).map_err(Error::failed)?;
    Ok(match data {
        Origin::Files(files) => Operator::source(Rows::new(Replay::open(house, &files, &shaping, &zone)?, &shaping)),
        Origin::Simulated { scenario, number } => {
            let simulator = Simulator::new(house, number, scenario, Seed(opening.plan.seed), shaping.clone());
            Operator::source(Rows::new(simulator, &shaping))
        }
    })
}
