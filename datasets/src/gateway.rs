//! The `gateway` kind for data that has an end: finds the houses, and gives them sources of rows.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use flow::plan::{Draft, Kind, Member, Opening, Port, Spot};
use flow::{Error, Key, Operator, Seed, Span, Spread};
use serde::{Deserialize, Serialize};
use serde_json::json;
use stages::{Stream, Target, TargetKind};

use crate::catalogue::Dataset;
use crate::folder::Folder;
use crate::layout::KEYS;
use crate::replay::Replay;
use crate::simulator::{Scenario, Simulator};
use crate::sorting::Script;
use crate::street::Street;
use crate::{Field, Label, Layout, Proposal, Rows, Shapes, Shaping, Wishes};

pub const KIND: Kind = Kind::new::<Described>("gateway", plan, open);

pub const BY_HOMES: Spread = Spread::Never("a gateway's houses are divided by giving them to homes");

/// Up to this many houses each have a node, and so a link that is measured. More share one.
const APART: usize = 32;

/// Turns readings into one row per house and step.
#[derive(schemars::JsonSchema)]
#[expect(dead_code, reason = "it only describes the keys, which are read in parts")]
struct Described {
    #[schemars(flatten)]
    settings: Settings,
    #[schemars(flatten)]
    layout: Layout,
    #[schemars(flatten)]
    shapes: Shapes,
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default)]
struct Settings {
    /// `"simulated"`, the name of a public set, a file or a folder.
    data: Option<PathBuf>,
    /// The size of the simulated data.
    simulator: Scenario,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Origin {
    Files(Script),
    /// Each house has a number, which decides its habits.
    Simulated {
        scenario: Scenario,
        houses: BTreeMap<Key, u32>,
    },
}

#[derive(Serialize, Deserialize)]
struct Feed {
    data: Origin,
    #[serde(flatten)]
    shaping: Shaping,
}

/// The houses of one member, each with its zone.
type Houses = Vec<(String, String)>;

fn member(houses: &Houses, feed: Feed, dataset: Option<&Dataset>, layout: &Layout) -> Member {
    let mut stream = Stream {
        houses: houses.iter().map(|(house, zone)| (house.as_str().into(), zone.clone())).collect(),
        simulated: dataset == Some(Dataset::simulated()),
        credits: dataset.iter().map(|set| set.credit.into()).collect(),
        ..feed.shaping.stream([""; 0])
    };
    if let Some(recipe) = stream.recipe[0].1.as_object_mut() {
        recipe.extend(json!(layout).as_object().cloned().unwrap_or_default());
    }
    let name = if let [(house, _)] = &houses[..] { Some(house.clone()) } else { None };
    Member { name, apart: false, spread: BY_HOMES, ..Member::new(&feed, [Port::new("rows", stream.rows())]) }
}

/// Members that need no files: simulated houses, or a stand-in for a public set in a plan that is only looked at.
fn built_in(draft: &mut Draft, shapes: &Shapes, set: &Dataset, names: Vec<String>, scenario: Scenario) -> Vec<Member> {
    shapes.check_houses(draft, &names);
    // The houses of a public set that is not at hand are unknown.
    let own = if set == Dataset::simulated() { draft.own_houses(names.clone()) } else { names.clone() };
    let all = shapes.over(draft, set.shaping());
    let numbers: BTreeMap<_, _> = names.iter().zip(0..).collect();
    let member = |own: &[String]| {
        let data = Origin::Simulated {
            scenario,
            houses: own.iter().map(|name| (name.as_str().into(), numbers[name])).collect(),
        };
        let shaping = if let [name] = own { shapes.of(name, &all) } else { all.clone() };
        let zones = own.iter().map(|name| (name.clone(), shapes.zone(name, &all)));
        member(&zones.collect(), Feed { data, shaping }, Some(set), &Layout::default())
    };
    own.chunks(if own.len() > APART { own.len() } else { 1 }).map(member).collect()
}

/// The files, and the settings for whatever is not written. Without fields, those are what `init` would write.
fn usual(path: &Path, layout: Layout, shapes: &Shapes) -> Result<(Folder, Shaping, Vec<String>), Error> {
    let folder = Folder::open(path, &layout)?;
    let is_logged = folder.inputs.iter().any(|input| input.roles.is_logged);
    let (step, hold) = (Span::minutes(1), if is_logged { Span::FOREVER } else { Span::ZERO });
    let plain = Shaping {
        step,
        hold,
        presence_hold: Span::minutes(10),
        timezone: "UTC".into(),
        fields: Vec::new(),
        label: None,
        target: shapes.target.clone(),
    };
    if folder.dataset.is_some() || !shapes.listed().is_empty() {
        let usual = folder.dataset.map_or(plain, Dataset::shaping);
        let notes = Vec::from_iter(folder.unread());
        return Ok((folder, usual, notes));
    }
    let label = shapes.label.clone().map(|label| label.field().sources().to_vec()).unwrap_or_default();
    let timezone = Some(shapes.timezone.clone().unwrap_or("UTC".into()));
    // Classes are listed already, and need not be found.
    let target = (shapes.target == Target::Presence).then_some(TargetKind::Presence);
    let (mut proposal, folder) = Proposal::with_folder(folder, &Wishes { layout, label, target, timezone })?;
    proposal.settings.retain(|key, _| !KEYS.contains(&key.as_str()));
    let chosen: Shapes = serde_json::from_value(proposal.settings.into())?;
    let (step, hold, fields) = (chosen.step.unwrap_or(step), chosen.hold.unwrap_or(hold), chosen.listed());
    Ok((folder, Shaping { step, hold, fields, label: chosen.label.map(Label::field), ..plain }, proposal.notes))
}

/// A sensor may be silent in an export, but a column that is missing is a mistake. Only a run needs the label.
fn check_sources(draft: &mut Draft, folder: &mut Folder, all: &Shaping) -> Result<(), Error> {
    let is_log = folder.dataset.is_some_and(Dataset::is_log);
    let wanted = all.fields.iter().chain(all.label.iter().filter(|_| draft.surroundings.runs)).filter(|_| !is_log);
    let (missing, names) = folder.lacking(wanted.collect())?;
    let is_wide = folder.inputs.iter().all(|input| input.roles.value.is_none() && input.roles.message.is_none());
    let mut sources: Vec<_> = missing.iter().flat_map(|field: &&Field| field.sources()).map(String::as_str).collect();
    sources.dedup();
    let message = format!("the data has no `{}`, only {}", sources.join("`, `"), flow::excerpt(&names.join(", "), 600));
    match () {
        () if missing.is_empty() => {}
        () if is_wide || missing.iter().any(|field| all.label.as_ref() == Some(*field)) => {
            return Err(Error::Failed(message));
        }
        () => draft.note(&message),
    }
    Ok(())
}

fn from_files(draft: &mut Draft, path: &Path, layout: Layout, shapes: &Shapes) -> Result<Vec<Member>, Error> {
    let (mut folder, usual, notes) = usual(path, layout, shapes)?;
    notes.iter().for_each(|note| draft.note(note));
    let (all, names) = (shapes.over(draft, usual), folder.houses()?);
    shapes.check_houses(draft, &names);
    check_sources(draft, &mut folder, &all)?;
    let zoned =
        |names: &[String]| -> Houses { names.iter().map(|own| (own.clone(), shapes.zone(own, &all))).collect() };
    let (houses, is_table) =
        (zoned(&draft.own_houses(names.clone())), folder.inputs.iter().any(|input| !input.roles.house.is_empty()));
    let is_shared = houses.len() > APART || is_table;
    let member = |houses: &[(String, String)]| {
        let is_own = |name: &String| houses.binary_search_by(|(own, _)| own.cmp(name)).is_ok();
        let inputs = folder.inputs.iter().filter(|input| is_table || is_own(&input.house)).cloned().collect();
        let is_zone_assumed = all.timezone == "UTC" && shapes.timezone.is_none() && shapes.timezones.is_empty();
        let script = Script {
            inputs,
            houses: if is_table { zoned(&names) } else { houses.into() },
            elsewhere: names.iter().filter(|name| is_table && !is_own(name)).cloned().collect(),
            is_zone_assumed,
            history: None,
            key: None,
        };
        let shaping = if is_shared { all.clone() } else { shapes.of(&houses[0].0, &all) };
        member(&houses.into(), Feed { data: Origin::Files(script), shaping }, folder.dataset, &folder.layout)
    };
    Ok(houses.chunks(if is_shared { houses.len().max(1) } else { 1 }).map(member).collect())
}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let (Settings { data, simulator }, layout) = (draft.take(&["data", "simulator"])?, draft.take::<Layout>(&KEYS)?);
    let shapes = Shapes::read(draft)?;
    draft.require(simulator.is_sound(), "simulator", "1 to 100,000 houses over 1 to 3,660 days");
    draft.require(layout.jitter.is_none_or(|jitter| jitter <= Span::seconds(30)), "jitter", "at most \"30s\"");
    let named = data.as_deref().and_then(Path::to_str).and_then(Dataset::named);
    let written = data.filter(|data| data != Path::new("simulated")).map(|data| draft.surroundings.folder.join(data));
    let hint = if draft.surroundings.data.is_some() { "replaced by --data" } else { "" };
    let members = match (draft.surroundings.data.clone(), written, named) {
        (None, Some(path), Some(set)) if !path.exists() => match set.folder() {
            Ok(folder) if folder.exists() => from_files(draft, &folder, layout, &shapes),
            _ if draft.surroundings.dry => Ok(built_in(draft, &shapes, set, vec![set.name.into()], simulator)),
            _ => Err(Error::failed(format!("the files of `{}` are not here; {}", set.name, set.how_to_get()))),
        },
        (Some(path), ..) | (_, Some(path), _) => from_files(draft, &path, layout, &shapes),
        (None, None, _) => {
            let names = (1..=if simulator.is_sound() { simulator.houses } else { 1 })
                .map(|number| format!("simulated-{number:02}"));
            Ok(built_in(draft, &shapes, Dataset::simulated(), names.collect(), simulator))
        }
    };
    members.map_err(|error| draft.problem(Spot::Value(&["data"]), error.to_string(), hint)).ok()
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let Feed { data, shaping } = opening.settings()?;
    Ok(match data {
        Origin::Files(script) => {
            Operator::source(Rows::new(Replay::new(move || Ok(script.clone()), &shaping), &shaping))
        }
        Origin::Simulated { scenario, houses } => {
            let rows = |(house, number)| {
                Rows::new(Simulator::new(house, number, scenario, Seed(opening.plan.seed), shaping.clone()), &shaping)
            };
            Operator::source(Street::new(houses.into_iter().map(rows).collect()))
        }
    })
}
