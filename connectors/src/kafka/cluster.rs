//! How to reach a cluster, and what a client hears of its connections.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use flow::plan::{Fault, Site};
use flow::{Error, lock};
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

/// The starts of the options that would break a guarantee, store a key in the plan or load a library.
const RESERVED: [&str; 17] = [
    "acks",
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "delivery.",
    "enable.auto.",
    "enable.partition.eof",
    "group.id",
    "metadata.broker.list",
    "plugin.",
    "request.required.acks",
    "sasl.oauthbearer.config",
    "security.protocol",
    "ssl.engine.",
    "ssl.key.pem",
    "ssl.providers",
    "transactional.id",
];

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Mechanism {
    #[default]
    Plain,
    #[serde(rename = "scram-sha-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512")]
    ScramSha512,
}

/// A login.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sasl {
    #[serde(default)]
    mechanism: Mechanism,
    user: String,
    /// Best given as `${KAFKA_PASSWORD}`.
    password: String,
}

/// Encryption. `{}` trusts the system's authorities.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Tls {
    /// The authority that signed the brokers' certificates, as PEM.
    ca_file: Option<PathBuf>,
    /// A certificate to show to the brokers, as PEM.
    certificate_file: Option<PathBuf>,
    /// That certificate's private key.
    key_file: Option<PathBuf>,
}

/// The settings that a source and a sink share.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Cluster {
    /// `host:port`, or several with commas between them.
    brokers: String,
    sasl: Option<Sasl>,
    tls: Option<Tls>,
    /// Further properties of librdkafka, such as `{ "session.timeout.ms" = 30000 }`.
    #[serde(default)]
    options: BTreeMap<String, Json>,
}

impl Cluster {
    pub const KEYS: [&str; 4] = ["brokers", "sasl", "tls", "options"];

    /// A client's configuration. The user's options override its `own`.
    pub fn config(&self, own: &[(&str, &str)], site: &Site) -> Result<ClientConfig, Fault> {
        let is_address = |broker: &str| {
            let parts = broker.trim().rsplit_once(':');
            parts.is_some_and(|(host, port)| {
                !host.is_empty() && !host.contains(['/', '@', ' ']) && port.parse::<u16>().is_ok()
            })
        };
        Fault::unless(
            self.brokers.split(',').all(is_address),
            "brokers",
            "`host:port`, or several with commas between",
        )?;
        let protocol = ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"];
        let protocol = protocol[2 * usize::from(self.sasl.is_some()) + usize::from(self.tls.is_some())];
        let usual = [
            ("bootstrap.servers", &*self.brokers),
            ("security.protocol", protocol),
            ("client.id", "mlflow-iot"),
            ("enable.metrics.push", "false"),
            ("reconnect.backoff.max.ms", "2000"),
            ("socket.keepalive.enable", "true"),
            ("socket.nagle.disable", "true"),
        ];
        let mut config = ClientConfig::new();
        config.extend(usual.iter().chain(own).map(|(key, value)| (key.to_string(), value.to_string())));
        if let Some(Sasl { mechanism, user, password }) = &self.sasl {
            let mechanism = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"][*mechanism as usize];
            config.set("sasl.mechanism", mechanism).set("sasl.username", user).set("sasl.password", password);
        }
        if let Some(Tls { ca_file, certificate_file, key_file }) = &self.tls {
            let rule = "given `certificate_file` and `key_file` together";
            Fault::unless(certificate_file.is_some() == key_file.is_some(), "tls", rule)?;
            for (what, file) in [("ca", ca_file), ("certificate", certificate_file), ("key", key_file)] {
                let path = file.as_ref().map(|file| site.path(file).to_string_lossy().into_owned());
                config.extend(path.map(|path| (format!("ssl.{what}.location"), path)));
            }
        }
        for (key, value) in &self.options {
            let fault = |why: &str| Fault::at(&["options", key], format!("the option `{key}` {why}"));
            if RESERVED.iter().any(|start| key.trim_start_matches("topic.").starts_with(start)) {
                return Err(fault("cannot be set here"));
            }
            let value = match value {
                Json::String(text) => text.clone(),
                Json::Bool(_) | Json::Number(_) => value.to_string(),
                _ => return Err(fault("is not a plain value").hint("write a name that has dots in quotes")),
            };
            let alone = ClientConfig::new().set(key, &value).create_native_config();
            alone.map_err(|cause| fault(&format!("is wrong: {}", explain(&cause))))?;
            config.set(key, value);
        }
        Ok(config)
    }
}

/// An error without the value of the option that caused it, which may be a password.
fn explain(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, why, ..) | KafkaError::ClientCreation(why) => why.clone(),
        other => other.to_string(),
    }
}

pub fn unusable(error: KafkaError) -> Error {
    Error::failed(format!("cannot use these settings for Kafka: {}", explain(&error)))
}

/// What last went wrong with a client's connections.
pub struct Health {
    pub brokers: String,
    /// With whether the client was turned away.
    trouble: Mutex<Option<(String, bool)>>,
}

impl Health {
    pub fn new(config: &ClientConfig) -> Self {
        Self { brokers: config.get("bootstrap.servers").unwrap_or_default().into(), trouble: Mutex::default() }
    }

    pub fn note(&self, error: &KafkaError, reason: &str) {
        // The duration at the end would make each repetition look new.
        let reason = reason.split(" (after ").next().unwrap_or_default();
        let (trouble, is_refusal) = match error.rdkafka_error_code() {
            Some(Code::Authentication) => (format!("{reason}; check the user and the password in `sasl`"), true),
            Some(Code::SSL) => (format!("{reason}; check `tls`"), true),
            Some(Code::AllBrokersDown) => return,
            _ => (reason.into(), false),
        };
        let mut last = lock(&self.trouble);
        if is_refusal || !matches!(*last, Some((_, true))) {
            *last = Some((trouble, is_refusal));
        }
    }

    /// Forgets the trouble, since the cluster has answered.
    pub fn clear(&self) {
        *lock(&self.trouble) = None;
    }

    /// Why the cluster does not answer. Being turned away is for good, unless it `was_admitted` before.
    pub fn complaint(&self, was_admitted: bool) -> Error {
        self.complaint_or("it does not answer", was_admitted)
    }

    /// The same, with what to say if no connection has had trouble.
    pub fn complaint_or(&self, otherwise: &str, was_admitted: bool) -> Error {
        let (why, is_refusal) = lock(&self.trouble).clone().unwrap_or((otherwise.into(), false));
        let message = format!("cannot use Kafka at {}: {why}", &*self.brokers);
        if is_refusal && !was_admitted { Error::Failed(message) } else { Error::Unavailable(message) }
    }
}
