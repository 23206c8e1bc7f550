//! Copies a run to MLflow. The run's folder is the queue, so a server that is down only falls behind.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use connectors::mlflow::{Mlflow, harmless};
use flow::plan::{Plan, Tracking};
use runtime::{Error, RunFolder};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use stages::SavedModel;
use stages::comparator::Decision;

use crate::rounds::{Cursor, decisions};

const FILE: &str = "mlflow.json";
const PAUSE: Duration = Duration::from_secs(2);
/// At the end of a run, a server that is silent for this long is left to catch up later.
const SILENCE: Duration = Duration::from_secs(5);

/// What the server is known to have.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Sent {
    uri: String,
    experiment: String,
    start_ms: i64,
    /// The run's id and artifact URI.
    run: Option<(String, String)>,
    /// The edition of the plan whose parameters it has.
    edition: Option<u32>,
    rounds: Cursor,
    /// Each house's latest model, while it is not registered.
    unregistered: BTreeMap<String, PathBuf>,
    is_finished: bool,
}

struct Copier {
    run: RunFolder,
    server: Mlflow,
    sent: Sent,
    saved: Sent,
}

fn is_simulated(plan: &Plan) -> bool {
    plan.outlets().any(|outlet| plan.outlet(outlet).schema.about.json()["simulated"] == true)
}

fn parameters(plan: &Plan) -> Vec<Json> {
    let (mut stages, mut found) =
        (BTreeSet::new(), vec![("seed".to_owned(), json!(plan.seed)), ("simulated".into(), json!(is_simulated(plan)))]);
    for node in plan.nodes.iter().filter(|node| !node.helper) {
        // Gateways are many and alike, so one stands for all.
        let name = if node.dispensable { &node.name } else { &node.stage };
        let settings = node.settings.as_object().filter(|settings| !settings.is_empty() && stages.insert(name));
        let name: Vec<_> = name.split(['.', '/']).map(harmless).collect();
        found.extend(
            settings.into_iter().flatten().map(|(key, value)| (format!("{}.{key}", name.join(".")), value.clone())),
        );
    }
    // A parameter cannot change, so an edited pipeline's get keys of their own.
    let edit = if plan.edition == 0 { String::new() } else { format!("edit{}.", plan.edition) };
    let parameter = |(key, value): (String, Json)| {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        json!({ "key": edit.clone() + key.as_str(), "value": flow::excerpt(&text, 6000) })
    };
    found.into_iter().map(parameter).collect()
}

fn house_of(decision: &Decision) -> String {
    decision.house.as_deref().map_or("shared.model".into(), harmless)
}

/// A round's metrics, at the time of its data.
fn metrics(decision: &Decision) -> Vec<Json> {
    let time = decision.time.parse::<jiff::Timestamp>().unwrap_or_default().as_millisecond();
    let scores = decision.scores.iter().flat_map(|(model, score)| {
        [
            (format!("{}/mcc", harmless(model)), score.mcc),
            (format!("{}/rmse", harmless(model)), score.rmse),
            (format!("{}/log_loss", harmless(model)), score.log_loss),
        ]
    });
    let own = [
        ("live_log_loss".into(), decision.live_log_loss),
        ("live_rmse".into(), decision.live_rmse),
        ("threshold".into(), decision.threshold.map(f64::from)),
    ];
    let metric = |(key, value): (String, Option<f64>)| {
        Some(
            json!({ "key": format!("{}/{key}", house_of(decision)), "value": value?, "timestamp": time, "step": decision.round? }),
        )
    };
    scores.chain(own).filter_map(metric).collect()
}

impl Copier {
    fn save(&mut self) -> Result<(), Error> {
        if self.sent != self.saved {
            self.run.files.replace(FILE.as_ref(), &serde_json::to_vec_pretty(&self.sent).map_err(Error::failed)?)?;
            self.saved = self.sent.clone();
        }
        Ok(())
    }

    /// Uploads a model as a folder that `mlflow.pyfunc` loads, unless the run has pruned it meanwhile.
    fn register(&self, (run, artifacts): &(String, String), house: &str, file: &Path) -> Result<(), Error> {
        let Some(bytes) = self.run.files.read(file)? else { return Ok(()) };
        let source = format!("{artifacts}/models/{house}/{}", file.file_stem().unwrap_or_default().display());
        let providers = ["CPUExecutionProvider"];
        let description = json!({ "run_id": run, "flavors": {
            "onnx": { "data": "model.onnx", "providers": providers },
            "python_function": { "data": "model.onnx", "loader_module": "mlflow.onnx" },
        } });
        self.server.upload(&format!("{source}/mlflow-iot.model"), &bytes)?;
        // A kind that a user's crate added has no ONNX form, so only that crate can load it.
        let Ok(onnx) = SavedModel::open(&bytes)?.to_onnx() else { return Ok(()) };
        self.server.upload(&format!("{source}/model.onnx"), &onnx)?;
        self.server.upload(&format!("{source}/MLmodel"), description.to_string().as_bytes())?;
        // A trial on simulated houses must never displace a real champion.
        let data = if is_simulated(&self.run.plan) { ".simulated" } else { "" };
        Ok(self.server.crown(&format!("{}{data}.{house}", harmless(&self.sent.experiment)), run, &source)?)
    }

    /// Sends what is new. Refits are many in a replay, so only the last is registered, when `is_closing`.
    fn copy(&mut self, is_closing: bool) -> Result<(), Error> {
        self.save()?;
        let Sent { experiment, start_ms, .. } = self.sent.clone();
        let title = std::path::absolute(self.run.files.path(""))
            .ok()
            .and_then(|path| Some(path.file_name()?.to_str()?.to_owned()));
        let known = match self.sent.run.clone() {
            Some(known) => known,
            None => self
                .sent
                .run
                .insert(self.server.run(&experiment, &self.run.name()?, &title.unwrap_or_default(), start_ms)?)
                .clone(),
        };
        if self.sent.edition != Some(self.run.plan.edition) {
            self.server.log(&known.0, "params", &parameters(&self.run.plan))?;
            self.sent.edition = Some(self.run.plan.edition);
        }
        let (mut cursor, mut logged, mut promoted, mut latest) =
            (self.sent.rounds.clone(), Vec::new(), Vec::new(), self.sent.unregistered.clone());
        decisions(&self.run, &mut cursor, |decision| {
            logged.extend(metrics(&decision));
            if let Some((house, file)) = Some(house_of(&decision)).zip(decision.file) {
                latest.remove(&house);
                if decision.promoted { promoted.push((house, file)) } else { drop(latest.insert(house, file)) }
            }
        })?;
        self.server.log(&known.0, "metrics", &logged)?;
        if is_closing || self.run.plan.is_live() {
            promoted.extend(std::mem::take(&mut latest));
        }
        promoted.iter().try_for_each(|(house, file)| self.register(&known, house, file))?;
        (self.sent.rounds, self.sent.unregistered) = (cursor, latest);
        if is_closing && !self.sent.is_finished {
            self.copy_results(&known)?;
        }
        self.save()
    }

    fn copy_results(&mut self, (run, artifacts): &(String, String)) -> Result<(), Error> {
        for name in ["report.html", "summary.json"] {
            self.run
                .files
                .read(name.as_ref())?
                .map(|bytes| self.server.upload(&format!("{artifacts}/{name}"), &bytes))
                .transpose()?;
        }
        let summary: Json = serde_json::from_slice(&self.run.files.read("summary.json".as_ref())?.unwrap_or_default())
            .unwrap_or_default();
        let end_ms = self.sent.start_ms + (1e3 * summary["seconds"].as_f64().unwrap_or(0.0)) as i64;
        let metric = |(key, value): (&String, &Json)| {
            Some(json!({ "key": key, "value": value.as_f64()?, "timestamp": end_ms, "step": 0 }))
        };
        self.server.log(
            run,
            "metrics",
            &summary.as_object().into_iter().flatten().filter_map(metric).collect::<Vec<_>>(),
        )?;
        self.sent.is_finished = self.run.has_finished();
        Ok(self.sent.is_finished.then(|| self.server.end(run, end_ms)).transpose().map(drop)?)
    }
}

/// Copies a run in the background.
pub struct Tracker {
    uri: String,
    close: Sender<()>,
    /// Nothing for each answer of the server, and at last the outcome.
    news: Receiver<Option<Result<(), Error>>>,
}

impl Tracker {
    /// Starts, if the environment, the pipeline or an earlier start names a server. `tell` gets news of trouble.
    pub fn start(folder: &Path, tracking: &Tracking, tell: fn(String)) -> Result<Option<Self>, Error> {
        let run = RunFolder::open(folder)?;
        let saved: Sent =
            run.files.read(FILE.as_ref())?.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        let choose = |written: &Option<String>, variable, earlier: &String| {
            written
                .clone()
                .into_iter()
                .chain(std::env::var(variable))
                .chain([earlier.clone()])
                .find(|choice| !choice.is_empty())
        };
        let Some(uri) = choose(&tracking.tracking_uri, "MLFLOW_TRACKING_URI", &saved.uri) else { return Ok(None) };
        if !(uri.starts_with("http://") || uri.starts_with("https://")) || uri.contains('@') {
            tell(
                "note: nothing goes to MLflow, since its tracking URI is not http:// or https://, or names a user"
                    .into(),
            );
            return Ok(None);
        }
        let experiment =
            choose(&tracking.experiment, "MLFLOW_EXPERIMENT_NAME", &saved.experiment).unwrap_or("mlflow-iot".into());
        let new =
            Sent { uri: uri.clone(), experiment, start_ms: jiff::Timestamp::now().as_millisecond(), ..Sent::default() };
        let sent = if (&saved.uri, &saved.experiment) == (&new.uri, &new.experiment) { saved.clone() } else { new };

        let ((close, closed), (teller, news)) = (mpsc::channel(), mpsc::sync_channel(1));
        let (pulse, place) = (teller.clone(), uri.clone());
        let mut copier = Copier { run, server: Mlflow::new(&uri, move || drop(pulse.try_send(None))), sent, saved };
        copier.save()?;
        std::thread::spawn(move || {
            let mut was_up = true;
            while closed.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                let copied = copier.copy(false).inspect_err(|cause| {
                    if was_up {
                        tell(format!("MLflow at {place} has fallen behind: {cause}; trying again"));
                    }
                });
                was_up = copied.is_ok();
            }
            let _ = teller.send(Some(copier.copy(true)));
        });
        Ok(Some(Self { uri, close, news }))
    }

    /// Sends the rest, and waits for as long as the server keeps answering.
    pub fn finish(self) -> Result<String, String> {
        let _ = self.close.send(());
        let outcome = std::iter::from_fn(|| self.news.recv_timeout(SILENCE).ok()).flatten().next();
        match outcome.unwrap_or(Err(Error::failed("it does not answer"))) {
            Ok(()) => Ok(format!("MLflow: {}", self.uri)),
            Err(cause) => Err(format!("MLflow at {} has fallen behind: {cause}", self.uri)),
        }
    }
}
