//! From the text of a pipeline to its plan, or to all that is wrong with it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::composite::{Expansion, Table, check_name};
use super::placement::Place;
use super::problem::suggest;
use super::variables::{Item, Scope, Variables, entries};
use super::wires::{WIRING_KEYS, Wire, Wiring};
use super::{
    ANY, Draft, Fault, Host, Kind, Local, Member, Node, Plan, Port, Problems, REPLAY, Registry, Spot, Tracking, hosts,
    secrets,
};

/// What a pipeline's meaning depends on besides its text.
#[derive(Clone, Debug)]
pub struct Surroundings {
    /// The file's name, for messages.
    pub file: String,
    /// The folder that relative paths start from.
    pub folder: PathBuf,
    /// Data that replaces the pipeline's own.
    pub data: Option<PathBuf>,
    /// Whether the plan is only to be looked at, so that a public data set need not be at hand.
    pub dry: bool,
    /// Whether the plan is to be run, and so needs a label.
    pub runs: bool,
    /// Keys and variables from the command line, each with its value.
    pub settings: Vec<(String, String)>,
    /// Folders of composites, besides those that the pipeline names.
    pub libraries: Vec<PathBuf>,
    /// The folder and the plan of a run whose recordings replace their stages.
    pub recorded: Option<(PathBuf, Plan)>,
    /// Looks into the environment.
    pub variable: fn(&str) -> Option<String>,
    /// Reads a composite's file.
    pub read: fn(&Path) -> io::Result<String>,
}

impl Default for Surroundings {
    fn default() -> Self {
        Self {
            file: "the pipeline".into(),
            folder: PathBuf::new(),
            data: None,
            dry: false,
            runs: false,
            settings: Vec::new(),
            libraries: Vec::new(),
            recorded: None,
            variable: |_| None,
            read: |_| Err(io::ErrorKind::NotFound.into()),
        }
    }
}

/// A pipeline of mlflow-iot.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Top {
    /// All random numbers follow from it.
    #[serde(default = "usual_seed")]
    seed: u64,
    /// In a live run, the most that is kept of each result, recording and file of rejects. 500 by default.
    retention_mb: Option<NonZeroU32>,
    /// How much a live source keeps on disk for stages that are behind, before it takes no more. 1,000 by default.
    backlog_mb: Option<NonZeroU32>,
    /// Copies the run to an MLflow server.
    #[serde(default)]
    mlflow: Tracking,
    /// Folders of composites.
    #[serde(default)]
    libraries: Vec<PathBuf>,
    /// A TOML file whose keys are variables, of any type. `--set` overrides them.
    #[serde(rename = "variables")]
    _variables: Option<PathBuf>,
    /// A table for each machine, if `node` is to run the pipeline on several.
    #[serde(default)]
    hosts: BTreeMap<String, Host>,
    /// A table for each stage.
    #[schemars(with = "BTreeMap<String, Wiring>")]
    stages: BTreeMap<String, IgnoredAny>,
}

fn usual_seed() -> u64 {
    42
}

const USUAL_RETENTION_MB: u32 = 500;

pub(super) struct Declared<'a> {
    pub name: &'a str,
    pub table: &'a Item,
    pub wiring: Wiring,
    pub kind: Option<Kind>,
    pub progress: Progress,
}

pub(super) enum Progress {
    Waiting,
    Planning,
    Failed,
    /// The node and the ports of each member.
    Planned(Vec<(usize, Vec<Port>)>),
}

pub(super) struct Compiler<'a> {
    surroundings: &'a Surroundings,
    pub hosts: &'a [Host],
    /// The nodes that make their homes private.
    pub private: BTreeSet<usize>,
    pub stages: Vec<Declared<'a>>,
    /// Each composite's outputs.
    pub outputs: BTreeMap<String, Vec<String>>,
    /// The stages being planned, each an input of the one before.
    pub trail: Vec<&'a str>,
    pub nodes: Vec<Node>,
    pub problems: Problems,
    notes: Vec<String>,
}

/// A pipeline with its variables filled in and its composites expanded.
struct Expanded {
    top: Option<Top>,
    hosts: Vec<Host>,
    tables: Vec<Table>,
    outputs: BTreeMap<String, Vec<String>>,
}

/// Gives nothing after a problem that would only cause many more.
fn expand(text: &str, surroundings: &Surroundings, registry: &Registry, problems: &mut Problems) -> Option<Expanded> {
    let mut document = problems.parse(&surroundings.file, text.into())?;
    let mut variables = Variables::new(surroundings, &mut document, problems);
    variables.read_file(&mut document, problems)?;
    variables.apply(&mut document, &Scope::new(), problems);
    (problems.count() == 0).then_some(())?;
    let top: Option<Top> = problems.read(&document);
    if top.as_ref().and_then(|top| top.mlflow.tracking_uri.as_ref()).is_some_and(|uri| uri.contains('@')) {
        let (spot, hint) = (
            Spot::Value(&["mlflow", "tracking_uri"]),
            "set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD instead",
        );
        problems.add(spot.locate(&document), "the `tracking_uri` is stored, so it cannot name a user", hint);
    }
    if top.as_ref().is_some_and(|top| top.stages.is_empty()) {
        problems.add(Spot::Key(&["stages"]).locate(&document), "a pipeline needs a stage", "");
    }
    let hosts = hosts::read(top.as_ref().map(|top| top.hosts.clone()).unwrap_or_default(), &document, problems);
    let own = top.iter().flat_map(|top| &top.libraries).map(|library| surroundings.folder.join(library));
    let (libraries, known) = (own.chain(surroundings.libraries.clone()).collect(), problems.count());
    let (tables, outputs) = Default::default();
    let mut expansion = Expansion { surroundings, registry, variables, libraries, problems, tables, outputs };
    expansion.add(std::mem::take(entries(entries(&mut document)?.get_mut("stages")?)?), "", &surroundings.folder);
    let Expansion { variables, problems, tables, outputs, .. } = expansion;
    (problems.count() == known).then_some(())?;
    variables.report_unused(problems);
    Some(Expanded { top, hosts, tables, outputs })
}

pub fn compile(text: &str, surroundings: &Surroundings, registry: &Registry) -> Result<Plan, Problems> {
    let mut problems = Problems::new();
    let Some(Expanded { top, hosts, tables, outputs }) = expand(text, surroundings, registry, &mut problems) else {
        return Err(problems);
    };
    let stages = tables.iter().map(|table| declare(table, registry, &mut problems)).collect();
    let (trail, nodes, notes, private) = Default::default();
    let mut compiler =
        Compiler { surroundings, hosts: &hosts, private, stages, outputs, trail, nodes, problems, notes };
    let needed = compiler.needed();
    needed.iter().for_each(|stage| compiler.plan(*stage));
    needed.iter().for_each(|stage| compiler.close_loops(*stage));
    if compiler.problems.count() == 0 {
        compiler.gather_loops();
        compiler.check_privacy();
        compiler.collect_results();
    }
    let hosts = hosts.iter().map(|own| Host { private: compiler.is_private(own), ..own.clone() }).collect();
    let Compiler { mut nodes, problems, notes, .. } = compiler;
    let Some(Top { seed, retention_mb, backlog_mb, mlflow, .. }) = top.filter(|_| problems.count() == 0) else {
        return Err(problems);
    };
    let backlog = backlog_mb.map(|megabytes| u64::from(megabytes.get()) * 1_000_000);
    let mut local = Local { folder: surroundings.folder.clone(), secrets: BTreeMap::new(), notes, backlog };
    for node in &mut nodes {
        secrets::hide(&node.name, &mut node.settings, &mut local.secrets);
        let mut basis = node.basis.json();
        secrets::hide(&node.name, &mut basis, &mut BTreeMap::new());
        node.basis = basis.into();
    }
    let plan =
        Plan { seed, retention: None, edition: 0, mlflow, hosts, here: None, nodes, former: BTreeMap::new(), local };
    let megabytes = retention_mb.map_or(USUAL_RETENTION_MB, NonZeroU32::get);
    Ok(Plan { retention: plan.is_live().then_some(u64::from(megabytes) * 1_000_000), ..plan })
}

fn declare<'a>(declared: &'a Table, registry: &Registry, problems: &mut Problems) -> Declared<'a> {
    let (name, table) = (declared.name.as_str(), &declared.item);
    let Some(wiring) = table.get_ref().is_table().then(|| problems.read::<Wiring>(table)).flatten() else {
        problems.add(table.span(), format!("stage `{name}` must be a table"), format!("write [stages.{name}]"));
        return Declared { name, table, wiring: Wiring::default(), kind: None, progress: Progress::Failed };
    };
    wiring.process.iter().for_each(|process| check_name(process, Spot::Value(&["process"]).locate(table), problems));
    let (kind_name, span) = declared.kind();
    let kind = registry.find(kind_name).copied();
    if let (None, Some((_, feature))) = (kind, registry.optional.iter().find(|(name, _)| *name == kind_name)) {
        let Fault { message, hint, .. } = Fault::needs_feature(&[], &format!("`{kind_name}`"), feature);
        problems.add(span, message, hint);
    } else if kind.is_none() {
        let known = registry.kinds().map(|kind| kind.name).chain(registry.composites.iter().map(|(name, _)| *name));
        let hint = suggest(kind_name, &known.collect::<Vec<_>>());
        problems.add(span, format!("there is no kind of stage called `{kind_name}`"), hint);
    }
    Declared { name, table, wiring, kind, progress: Progress::Waiting }
}

impl<'a> Compiler<'a> {
    /// The members that send a stage's recording in its place, if there is one.
    fn recording(&self, stage: usize) -> Option<Vec<Member>> {
        let (folder, plan) = self.surroundings.recorded.as_ref()?;
        let is_own = |node: &Node| node.stage == self.stages[stage].name && node.outlets.iter().any(|own| own.recorded);
        let member = |(id, node): (usize, &Node)| {
            let ports = node.outlets.iter().filter(|outlet| outlet.recorded).map(|outlet| {
                let mut about = outlet.schema.about.json();
                about.get_mut("live").into_iter().for_each(|live| *live = false.into());
                Port::new(&outlet.port, outlet.schema.clone().about(&about))
            });
            Member { name: node.member.clone(), ..Member::new(&(folder, id), ports.collect::<Vec<_>>()) }
        };
        let members: Vec<_> = plan.nodes.iter().enumerate().filter(|(_, node)| is_own(node)).map(member).collect();
        (!members.is_empty()).then_some(members)
    }

    /// All stages, but for those that only lead to ones which a recording replaces.
    fn needed(&self) -> Vec<usize> {
        let mut needed: Vec<_> = (0..self.stages.len()).collect();
        if self.surroundings.recorded.is_none() {
            return needed;
        }
        let writers = |reader: &Declared| -> Vec<_> {
            reader
                .wiring
                .inputs
                .named()
                .iter()
                .flat_map(|(_, from)| self.targets(from))
                .map(|(stage, _)| stage)
                .collect()
        };
        let writers: Vec<_> = self.stages.iter().map(writers).collect();
        let is_replaced: Vec<_> = needed.iter().map(|stage| self.recording(*stage).is_some()).collect();
        let is_idle = |stage: usize, needed: &[usize]| {
            let mut readers = (0..writers.len()).filter(|reader| writers[*reader].contains(&stage)).peekable();
            readers.peek().is_some() && readers.all(|reader| is_replaced[reader] || !needed.contains(&reader))
        };
        while let Some(at) = needed.iter().position(|stage| !is_replaced[*stage] && is_idle(*stage, &needed)) {
            needed.remove(at);
        }
        needed
    }

    /// Plans a stage after all that it reads from.
    pub fn plan(&mut self, stage: usize) {
        if !matches!(self.stages[stage].progress, Progress::Waiting) {
            return;
        }
        if let Some(members) = self.recording(stage) {
            self.stages[stage].wiring =
                Wiring { process: self.stages[stage].wiring.process.take(), ..Wiring::default() };
            let place = Place { host: hosts::hub(self.hosts), home: None };
            let planned =
                members.into_iter().flat_map(|own| self.add_replicas(stage, REPLAY, place, own, &[])).collect();
            return self.stages[stage].progress = Progress::Planned(planned);
        }
        self.stages[stage].progress = Progress::Planning;
        self.trail.push(self.stages[stage].name);
        let wires = self.inputs(stage);
        self.trail.pop();
        let places = self.places(stage, wires.as_deref().unwrap_or_default());
        let (kind, known) = (self.stages[stage].kind.map_or("", |kind| kind.name), self.problems.count());
        let homes: Vec<_> = places.iter().filter_map(|place| place.home).collect();
        let copy = |(at, place): (usize, &Place<'a>)| {
            // The other copies would only repeat a problem.
            (at == 0 || self.problems.count() == known).then_some(())?;
            let wires = wires.as_ref().and_then(|wires| self.wires_at(stage, *place, wires));
            let (members, wires) = self.draft(stage, *place, &homes, wires.as_deref()).zip(wires)?;
            let add = |member| self.add_replicas(stage, kind, *place, member, &wires);
            Some(members.into_iter().flat_map(add).collect::<Vec<_>>())
        };
        let copies = places.iter().enumerate().map(copy).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
        self.stages[stage].progress = copies.map_or(Progress::Failed, |copies| Progress::Planned(copies.concat()));
    }

    /// Whether a listener that never ends lies behind this node, or is the node itself.
    pub fn is_live(&self, node: usize) -> bool {
        self.origins(node).into_iter().chain([node]).any(|node| self.nodes[node].live && !self.nodes[node].finite)
    }

    /// Has the stage's kind check its table, for one of its copies.
    fn draft(&mut self, stage: usize, place: Place, homes: &[&Host], wires: Option<&[Wire]>) -> Option<Vec<Member>> {
        let Declared { name, table, kind, ref wiring, .. } = self.stages[stage];
        let (kind, mut table) = (kind?, table.clone());
        place.fill_in(&mut table);
        let (table, mut settings) = (&table, table.clone());
        WIRING_KEYS.iter().for_each(|key| drop(entries(&mut settings).map(|own| own.remove(*key))));
        let inputs = wires.map(|wires| {
            let seen = |wire: &Wire| {
                (wire.label.clone(), Port::new(&wire.port.name, self.marked(stage, wire.port.schema.clone())))
            };
            let looped = self
                .loops(stage, wires)
                .into_iter()
                .map(|(own, schema)| (Self::label(&own.from), Port::new("loop", schema)));
            wires.iter().map(seen).chain(looped).collect::<Vec<_>>()
        });
        let has_loop = inputs.as_ref().map(Vec::len) > wires.map(<[_]>::len);
        let has_deadline = wiring.deadline.or(wiring.path_deadline).is_some();
        let replicas = wiring.replicas.unwrap_or(1);
        let (is_recorded, is_marked) =
            (wiring.record, wires.into_iter().flatten().any(|wire| wire.port.schema.position("missed").is_some()));
        let is_twin = |other: &&Declared| other.kind.is_some_and(|other| other.name == kind.name);
        let twin = self.stages[..stage].iter().find(is_twin).map(|twin| twin.name);
        let (is_live, home) = (wires.into_iter().flatten().any(|wire| self.is_live(wire.node)), place.home);
        let (surroundings, notes, problems) = (self.surroundings, &mut self.notes, &mut self.problems);
        let mut draft =
            Draft { is_live, twin, stage: name, surroundings, home, homes, table, settings, inputs, notes, problems };
        let members = (kind.plan)(&mut draft);

        let key = if table.get_ref().get("deadline").is_some() { "deadline" } else { "path_deadline" };
        let (is_general, general) =
            (kind.reads.contains(&ANY), "on a stage that reads any records, such as `map` or a sink");
        draft.require(!has_deadline || is_general, key, general);
        draft.require(!has_deadline || !is_marked, key, "on records that have no field `missed`; rename that first");
        draft.require(!has_loop || is_general, "feedback", general);
        draft.check_replicas(replicas, members.as_deref().unwrap_or_default());
        draft.require(!has_loop || replicas <= 1, "replicas", "left out of a stage that has `feedback`");
        let can_record = |member: &Member| !member.ports.is_empty() && member.ports.iter().all(|port| !port.split);
        draft.require(
            !is_recorded || members.iter().flatten().all(can_record),
            "record",
            "on a stage that sends the same to all its readers",
        );
        self.problems.taken_keys.clear();
        members
    }

    /// The ports that a stage's `inputs` stand for, if all of them are sound.
    fn inputs(&mut self, stage: usize) -> Option<Vec<Wire>> {
        let Declared { name, table, kind, ref wiring, .. } = self.stages[stage];
        let accepted = kind.map(|kind| [kind.reads, kind.may_read].concat());
        let wires = self.resolve(stage, "inputs", &wiring.inputs.named(), accepted.as_deref())?;
        let missing = kind?.reads.iter().find(|port| !wires.iter().any(|wire| [ANY, &wire.port.name].contains(port)));
        if let Some(port) = missing {
            let message = format!("stage `{name}` needs an input that sends {port}");
            self.problems.add(Spot::Value(&["inputs"]).locate(table), message, "name that stage in `inputs`");
        }
        missing.is_none().then_some(wires)
    }
}
