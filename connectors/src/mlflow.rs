//! MLflow's REST API. Every call here may be repeated without making a duplicate.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flow::Error;
use serde_json::{Value as Json, json};
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, RequestBuilder};

const RUN_TAG: &str = "mlflow_iot_run";

pub struct Mlflow {
    uri: String,
    agent: Agent,
    authorization: Option<String>,
    /// Called whenever the server has answered.
    on_answer: Box<dyn Fn() + Send>,
}

/// A name that MLflow takes for a metric, a folder or a model. Different texts give different names.
pub fn harmless(text: &str) -> String {
    let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || "-_".contains(*letter);
    match text.chars().filter(is_plain).take(60).collect::<String>() {
        plain if plain == text => plain,
        plain => format!("{plain}_{:08x}", flow::Seed(0).named(text).0 as u32),
    }
}

fn text(answer: &Json, pointer: &str) -> Result<String, Error> {
    let found = answer.pointer(pointer).and_then(Json::as_str).map(String::from);
    found.ok_or_else(|| Error::failed(format!("its answer has no {pointer}")))
}

impl Mlflow {
    /// Takes credentials from the same variables as MLflow's own client.
    pub fn new(uri: &str, on_answer: impl Fn() + Send + 'static) -> Self {
        let _ = crate::cryptography().install_default();
        let variable = |name| std::env::var(format!("MLFLOW_TRACKING_{name}")).ok();
        let login = variable("USERNAME").zip(variable("PASSWORD"));
        let basic =
            login.map(|(user, password)| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))));
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .timeout_global(Some(Duration::from_secs(60)))
            .timeout_connect(Some(Duration::from_secs(3)))
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build());
        let authorization = basic.or(variable("TOKEN").map(|token| format!("Bearer {token}")));
        Self {
            uri: uri.trim_end_matches('/').into(),
            agent: config.build().into(),
            authorization,
            on_answer: Box::new(on_answer),
        }
    }

    fn authorized<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        self.authorization.iter().fold(request, |request, value| request.header("Authorization", value))
    }

    /// That something exists already is an answer, not an error.
    fn read(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Json, Error> {
        let mut response = response.map_err(Error::failed)?;
        let answer: Json =
            serde_json::from_slice(&response.body_mut().read_to_vec().map_err(Error::failed)?).unwrap_or_default();
        (self.on_answer)();
        match answer["error_code"].as_str() {
            Some("RESOURCE_ALREADY_EXISTS") => Ok(answer),
            _ if response.status().is_success() => Ok(answer),
            _ => Err(Error::failed(format!(
                "it answers {} {}",
                response.status(),
                answer["message"].as_str().unwrap_or_default()
            ))),
        }
    }

    fn get(&self, call: &str, key: &str, value: &str) -> Result<Json, Error> {
        self.read(
            self.authorized(self.agent.get(format!("{}/api/2.0/mlflow/{call}", self.uri))).query(key, value).call(),
        )
    }

    fn post(&self, call: &str, body: Json) -> Result<Json, Error> {
        let request = self.authorized(self.agent.post(format!("{}/api/2.0/mlflow/{call}", self.uri)));
        self.read(request.content_type("application/json").send(body.to_string()))
    }

    /// The id and the artifact URI of the run with this `name`, which is made if need be.
    pub fn run(&self, experiment: &str, name: &str, title: &str, start_ms: i64) -> Result<(String, String), Error> {
        self.post("experiments/create", json!({ "name": experiment }))?;
        let experiment =
            text(&self.get("experiments/get-by-name", "experiment_name", experiment)?, "/experiment/experiment_id")?;
        let filter = format!("tags.{RUN_TAG} = '{}'", harmless(name));
        let mut run =
            self.post("runs/search", json!({ "experiment_ids": [experiment], "filter": filter }))?["runs"][0].clone();
        if run.is_null() {
            let tags = json!([{ "key": RUN_TAG, "value": harmless(name) }]);
            let new = json!({ "experiment_id": experiment, "run_name": title, "start_time": start_ms, "tags": tags });
            run = self.post("runs/create", new)?["run"].clone();
        }
        Ok((text(&run, "/info/run_id")?, text(&run, "/info/artifact_uri")?))
    }

    /// Logs `params` or `metrics`. The server keeps one of each that is equal in every field.
    pub fn log(&self, run: &str, what: &str, items: &[Json]) -> Result<(), Error> {
        let most = if what == "metrics" { 1000 } else { 100 };
        items
            .chunks(most)
            .try_for_each(|batch| self.post("runs/log-batch", json!({ "run_id": run, what: batch })).map(drop))
    }

    pub fn end(&self, run: &str, end_ms: i64) -> Result<(), Error> {
        self.post("runs/update", json!({ "run_id": run, "status": "FINISHED", "end_time": end_ms })).map(drop)
    }

    pub fn upload(&self, artifact_uri: &str, bytes: &[u8]) -> Result<(), Error> {
        let unserved = || Error::failed("it does not take artifacts; start it without --no-serve-artifacts");
        let path = artifact_uri.strip_prefix("mlflow-artifacts:/").ok_or_else(unserved)?;
        let request =
            self.authorized(self.agent.put(format!("{}/api/2.0/mlflow-artifacts/artifacts/{path}", self.uri)));
        self.read(request.send(bytes)).map(drop)
    }

    /// Makes the folder at `source` a version of a registered model, and gives it the alias `champion`.
    pub fn crown(&self, model: &str, run: &str, source: &str) -> Result<(), Error> {
        self.post("registered-models/create", json!({ "name": model }))?;
        let found = self.get("model-versions/search", "filter", &format!("source_path = '{source}'"))?;
        let version = text(&found, "/model_versions/0/version").or_else(|_| {
            let made = self.post("model-versions/create", json!({ "name": model, "run_id": run, "source": source }))?;
            text(&made, "/model_version/version")
        })?;
        self.post("registered-models/alias", json!({ "name": model, "alias": "champion", "version": version }))
            .map(drop)
    }
}
