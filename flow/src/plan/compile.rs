//! From the text of a pipeline to its plan, or to all that is wrong with it.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::problem::suggest;
use super::{Draft, Feed, Input, Kind, Member, Node, Outlet, OutletId, Plan, Port, Problems, Registry, Spot, Tracking};
use crate::Schema;

/// What a pipeline's meaning depends on besides its text.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// The file's name, for messages.
    pub file: String,
    /// The folder that relative paths start from.
    pub folder: PathBuf,
    /// Data that replaces the pipeline's own.
    pub data: Option<PathBuf>,
    /// Whether the plan is only to be looked at, so that a public data set need not be at hand.
    pub dry: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Top {
    #[serde(default = "usual_seed")]
    seed: u64,
    retention_mb: Option<NonZeroU32>,
    #[serde(default)]
    mlflow: Tracking,
    #[serde(rename = "stages")]
    _stages: BTreeMap<String, IgnoredAny>,
}

fn usual_seed() -> u64 {
    42
}

/// The keys that every stage has.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Wiring {
    kind: Option<String>,
    inputs: Vec<String>,
    feedback: Vec<String>,
    process: Option<String>,
}

const WIRING_KEYS: [&str; 4] = ["kind", "inputs", "feedback", "process"];

struct Declared<'a, 'i> {
    name: &'a str,
    table: &'a Spanned<DeValue<'i>>,
    wiring: Wiring,
    kind: Option<Kind>,
    progress: Progress,
}

/// A message and a hint.
type Complaint = (String, String);

enum Progress {
    Waiting,
    Planning,
    Failed,
    /// The node and the ports of each member.
    Planned(Vec<(usize, Vec<Port>)>),
}

struct Compiler<'a, 'i> {
    surroundings: &'a Surroundings,
    stages: Vec<Declared<'a, 'i>>,
    /// The stages being planned, each an input of the one before.
    trail: Vec<&'a str>,
    nodes: Vec<Node>,
    problems: Problems,
}

const USUAL_RETENTION_MB: u32 = 500;
const MAX_STAGES: usize = 1000;

pub fn compile(text: &str, surroundings: &Surroundings, registry: &Registry) -> Result<Plan, Problems> {
    let mut problems = Problems::new(&surroundings.file, text);
    let (document, errors) = DeTable::parse_recoverable(text);
    for error in &errors {
        problems.add(error.span().unwrap_or_default(), error.message(), "");
    }
    if !errors.is_empty() {
        return Err(problems);
    }
    let document = Spanned::new(0..0, DeValue::Table(document.into_inner()));
    let top: Option<Top> = problems.read(&document);
    if top.as_ref().and_then(|top| top.mlflow.tracking_uri.as_ref()).is_some_and(|uri| uri.contains('@')) {
        let hint = "set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD instead";
        problems.add(
            Spot::Value(&["mlflow", "tracking_uri"]).locate(&document),
            "the `tracking_uri` is stored, so it cannot name a user",
            hint,
        );
    }
    let tables = document.get_ref().get("stages").and_then(|stages| stages.get_ref().as_table());
    if tables.is_some_and(|tables| !(1..=MAX_STAGES).contains(&tables.len())) {
        problems.add(Spot::Key(&["stages"]).locate(&document), format!("a pipeline has 1 to {MAX_STAGES} stages"), "");
        return Err(problems);
    }
    let stages =
        tables.into_iter().flatten().map(|(name, table)| declare(name, table, registry, &mut problems)).collect();

    let mut compiler = Compiler { surroundings, stages, trail: Vec::new(), nodes: Vec::new(), problems };
    (0..compiler.stages.len()).for_each(|stage| compiler.plan(stage));
    (0..compiler.stages.len()).for_each(|stage| compiler.close_loops(stage));
    match top {
        Some(Top { seed, retention_mb, mlflow, .. }) if compiler.problems.count() == 0 => {
            let plan = Plan { seed, retention: None, edition: 0, mlflow, nodes: compiler.nodes };
            let megabytes = retention_mb.map_or(USUAL_RETENTION_MB, NonZeroU32::get);
            Ok(Plan { retention: plan.is_live().then_some(u64::from(megabytes) * 1_000_000), ..plan })
        }
        _ => Err(compiler.problems),
    }
}

fn declare<'a, 'i>(
    name: &'a Spanned<std::borrow::Cow<'i, str>>,
    table: &'a Spanned<DeValue<'i>>,
    registry: &Registry,
    problems: &mut Problems,
) -> Declared<'a, 'i> {
    let (name_span, name) = (name.span(), name.get_ref().as_ref());
    let read = table.get_ref().is_table().then(|| problems.read::<Wiring>(table)).flatten();
    let Some(wiring) = read else {
        problems.add(table.span(), format!("stage `{name}` must be a table"), format!("write [stages.{name}]"));
        return Declared { name, table, wiring: Wiring::default(), kind: None, progress: Progress::Failed };
    };
    let process = wiring.process.as_deref().map(|process| (process, Spot::Value(&["process"]).locate(table)));
    for (name, span) in process.into_iter().chain([(name, name_span.clone())]) {
        if !(1..=64).contains(&name.len()) || !name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) {
            problems.add(span, format!("`{name}` cannot be a name"), "use up to 64 letters, digits, `-` and `_`");
        }
    }
    let kind_name = wiring.kind.as_deref().unwrap_or(name);
    let kind = registry.find(kind_name).copied();
    if kind.is_none() {
        let span = if wiring.kind.is_some() { Spot::Value(&["kind"]).locate(table) } else { name_span };
        let known: Vec<_> = registry.kinds.iter().map(|kind| kind.name).collect();
        problems.add(span, format!("there is no kind of stage called `{kind_name}`"), suggest(kind_name, &known));
    }
    Declared { name, table, wiring, kind, progress: Progress::Waiting }
}

impl Compiler<'_, '_> {
    /// Plans a stage after all that it reads from.
    fn plan(&mut self, stage: usize) {
        if !matches!(self.stages[stage].progress, Progress::Waiting) {
            return;
        }
        self.stages[stage].progress = Progress::Planning;
        self.trail.push(self.stages[stage].name);
        let inputs = self.inputs(stage);
        self.trail.pop();

        let Declared { name, table, kind, .. } = self.stages[stage];
        let mut settings = table.clone();
        if let DeValue::Table(own) = settings.get_mut() {
            WIRING_KEYS.iter().for_each(|key| drop(own.remove(*key)));
        }
        let is_twin = |other: &&Declared| other.kind.zip(kind).is_some_and(|(a, b)| a.name == b.name);
        let mut draft = Draft {
            twin: self.stages[..stage].iter().find(is_twin).map(|twin| twin.name),
            stage: name,
            surroundings: self.surroundings,
            table,
            settings,
            inputs: inputs.as_ref().map(|inputs| inputs.iter().map(|(_, port)| port.clone()).collect()),
            problems: &mut self.problems,
        };
        let members = kind.and_then(|kind| (kind.plan)(&mut draft));
        self.problems.taken_keys.clear();
        self.stages[stage].progress = match members.zip(inputs) {
            Some((members, inputs)) => {
                Progress::Planned(members.into_iter().map(|m| self.add(stage, m, &inputs)).collect())
            }
            None => Progress::Failed,
        };
    }

    /// The ports that a stage's `inputs` stand for, if all of them are sound.
    fn inputs(&mut self, stage: usize) -> Option<Vec<(usize, Port)>> {
        let Declared { name, table, kind, .. } = self.stages[stage];
        let inputs =
            self.resolve(stage, "inputs", self.stages[stage].wiring.inputs.clone(), kind.map(|kind| kind.reads))?;
        let missing = kind?.reads.iter().find(|port| inputs.iter().all(|(_, input)| input.name != **port));
        if let Some(port) = missing {
            let message = format!("stage `{name}` needs an input that sends {port}");
            self.problems.add(Spot::Value(&["inputs"]).locate(table), message, "name that stage in `inputs`");
        }
        missing.is_none().then_some(inputs)
    }

    /// Finds, for each member of each named stage, its port among the `accepted` ones.
    fn resolve(
        &mut self,
        stage: usize,
        key: &str,
        names: Vec<String>,
        accepted: Option<&[&str]>,
    ) -> Option<Vec<(usize, Port)>> {
        let Declared { name: reader, table, .. } = self.stages[stage];
        let (mut ports, mut sound) = (Vec::new(), true);
        for (at, name) in names.iter().enumerate() {
            let found = match self.stages.iter().position(|stage| stage.name == name) {
                _ if names[..at].contains(name) => {
                    Err(Some((format!("stage `{reader}` names `{name}` twice"), String::new())))
                }
                Some(writer) => self.ports_of(writer, reader, accepted),
                None => {
                    let others: Vec<_> =
                        self.stages.iter().map(|stage| stage.name).filter(|other| *other != reader).collect();
                    Err(Some((
                        format!("stage `{reader}` reads from `{name}`, which does not exist"),
                        suggest(name, &others),
                    )))
                }
            };
            sound &= found.is_ok();
            match found {
                Ok(found) => ports.extend(found),
                Err(Some((message, hint))) => self.problems.add(Spot::Item(&[key], name).locate(table), message, hint),
                Err(None) => {}
            }
        }
        sound.then_some(ports)
    }

    /// The error is nothing if the cause has been reported elsewhere.
    fn ports_of(
        &mut self,
        writer: usize,
        reader: &str,
        accepted: Option<&[&str]>,
    ) -> Result<Vec<(usize, Port)>, Option<Complaint>> {
        self.plan(writer);
        let name = self.stages[writer].name;
        match &self.stages[writer].progress {
            Progress::Planned(members) => {
                let accepted = accepted.ok_or(None)?;
                let port_of = |(node, ports): &(usize, Vec<Port>)| {
                    let port = ports.iter().find(|port| accepted.contains(&port.name)).ok_or_else(|| {
                        let sent: Vec<_> = ports.iter().map(|port| port.name).collect();
                        let takes = if accepted.is_empty() { "nothing".into() } else { accepted.join(" and ") };
                        let message =
                            format!("stage `{reader}` takes {takes} here, but `{name}` sends {}", sent.join(" and "));
                        Some((message, String::new()))
                    })?;
                    Ok((*node, port.clone()))
                };
                members.iter().map(port_of).collect()
            }
            Progress::Planning => {
                let cycle: Vec<_> =
                    self.trail.iter().copied().skip_while(|stage| *stage != name).chain([name]).collect();
                Err(Some((
                    format!("these stages read from each other: {}", cycle.join(" ← ")),
                    "this closes the cycle".into(),
                )))
            }
            Progress::Waiting | Progress::Failed => Err(None),
        }
    }

    fn add(&mut self, stage: usize, member: Member, inputs: &[(usize, Port)]) -> (usize, Vec<Port>) {
        let Declared { name: stage, wiring, kind, .. } = &self.stages[stage];
        let name = member.name.as_ref().map_or(stage.to_string(), |member| format!("{stage}.{member}"));
        let mut node = Node {
            process: wiring.process.clone().unwrap_or(name.clone()),
            name,
            stage: stage.to_string(),
            member: member.name,
            kind: kind.map_or("", |kind| kind.name).into(),
            dispensable: member.dispensable,
            live: false,
            basis: member.basis,
            settings: member.settings,
            inputs: Vec::new(),
            outlets: member.ports.iter().filter(|port| !port.split).map(outlet).collect(),
        };
        // A helper is a node in the member's own process that sends one port to it.
        let helper = |port: &Port, live, settings, inputs| Node {
            name: format!("{}.{}", node.name, port.name),
            basis: serde_json::Value::Null,
            outlets: vec![outlet(&Port::new(port.name, port.schema.clone()))],
            live,
            settings,
            inputs,
            ..node.clone()
        };
        let (has_feedback, mut forward) = (!wiring.feedback.is_empty(), Vec::new());
        let fed_back =
            member.unawaited.filter(|port| has_feedback && kind.is_some_and(|kind| kind.feedback.contains(port)));
        if let Some(Feed { settings, port, live }) = member.feed {
            forward.push(self.add_helper(helper(&port, live, settings, Vec::new())));
        }
        for input in inputs {
            let direct = Input { from: self.connect(input), feedback: false };
            let is_unawaited = member.unawaited == Some(input.1.name);
            forward.push(if is_unawaited {
                self.add_helper(helper(&input.1, true, ().into(), vec![direct]))
            } else {
                direct
            });
        }
        // Its input and schema are known only once the loop is closed.
        forward.extend(
            fed_back
                .map(|port| self.add_helper(helper(&Port::new(port, Schema::default()), true, ().into(), Vec::new()))),
        );
        node.inputs = forward;
        self.nodes.push(node);
        (self.nodes.len() - 1, member.ports)
    }

    fn add_helper(&mut self, helper: Node) -> Input {
        self.nodes.push(helper);
        Input { from: OutletId { node: self.nodes.len() - 1, outlet: 0 }, feedback: false }
    }

    /// The outlet through which a new reader gets a port's records.
    fn connect(&mut self, (node, port): &(usize, Port)) -> OutletId {
        let outlets = &mut self.nodes[*node].outlets;
        let shared = outlets.iter().position(|outlet| !port.split && outlet.port == port.name);
        let outlet = shared.unwrap_or_else(|| {
            outlets.push(outlet(port));
            outlets.len() - 1
        });
        OutletId { node: *node, outlet }
    }

    fn close_loops(&mut self, stage: usize) {
        let Declared { wiring, kind, table, .. } = &self.stages[stage];
        let (table, names, accepted) = (*table, wiring.feedback.clone(), kind.map(|kind| kind.feedback));
        let Some(ports) = self.resolve(stage, "feedback", names, accepted) else { return };
        let Progress::Planned(members) = &self.stages[stage].progress else { return };
        for node in members.iter().map(|(node, _)| *node).collect::<Vec<_>>() {
            for port in &ports {
                let from = self.connect(port);
                if self.nodes[from.node].inputs.iter().all(|input| input.from.node != node) {
                    let message = format!("`{}` does not read from this stage", self.nodes[from.node].name);
                    self.problems.add(
                        Spot::Value(&["feedback"]).locate(table),
                        message,
                        "so it has nothing to feed back",
                    );
                }
                let is_helper = |other: &Node| other.name == format!("{}.{}", self.nodes[node].name, port.1.name);
                let helper = self.nodes.iter().position(is_helper);
                helper.inspect(|helper| self.nodes[*helper].outlets[0].schema = port.1.schema.clone());
                self.nodes[helper.unwrap_or(node)].inputs.push(Input { from, feedback: true });
            }
        }
    }
}

fn outlet(port: &Port) -> Outlet {
    Outlet { port: port.name.into(), schema: port.schema.clone(), kept: port.kept }
}
