//! A Zenoh session that talks only to the endpoints which the pipeline names.

use flow::Error;
use flow::plan::Fault;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use zenoh::config::EndPoint;
use zenoh::{Config, Session, Wait};

/// The keys by which a stage reaches Zenoh.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Endpoints {
    /// A Zenoh router or peer to connect to, such as `tcp/hub:7447`.
    pub zenoh: Option<String>,
    /// An endpoint at which peers can connect, such as `tcp/127.0.0.1:7447`.
    pub zenoh_listen: Option<String>,
}

impl Endpoints {
    pub const KEYS: [&str; 2] = ["zenoh", "zenoh_listen"];

    pub fn check(&self) -> Result<(), Fault> {
        Fault::unless(self.zenoh.is_some() || self.zenoh_listen.is_some(), "zenoh", "given, or else `zenoh_listen`")?;
        let is_sound = |text: &String| {
            text.parse::<EndPoint>().is_ok_and(|own| {
                let has_port =
                    own.address().as_str().rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
                has_port && ["tcp", "tls"].contains(&own.protocol().as_str())
            })
        };
        let check = |(key, own): (&str, &Option<String>)| {
            Fault::unless(own.iter().all(is_sound), key, "written as in \"tcp/hub:7447\"")
        };
        Self::KEYS.into_iter().zip([&self.zenoh, &self.zenoh_listen]).try_for_each(check)
    }

    pub fn name(&self) -> &str {
        self.zenoh.as_deref().or(self.zenoh_listen.as_deref()).unwrap_or_default()
    }

    /// It connects, and connects again, in the background.
    pub fn open(&self) -> Result<Session, Error> {
        let retry = json!({ "period_init_ms": 50, "period_max_ms": 1000, "period_increase_factor": 1.5 });
        let config = json!({
            "mode": "peer",
            "listen": { "endpoints": self.zenoh_listen.as_slice() },
            "connect": { "endpoints": self.zenoh.as_slice(), "timeout_ms": -1, "exit_on_failure": false, "retry": retry },
            "scouting": { "multicast": { "enabled": false }, "gossip": { "enabled": false }, "delay": 0 },
            "open": { "return_conditions": { "connect_scouted": false } },
        });
        let config = Config::from_json5(&config.to_string()).map_err(Error::failed)?;
        zenoh::open(config).wait().map_err(|cause| {
            // Its errors end with the place in its source.
            let cause = cause.to_string();
            let cause = cause.split(" at /").next().unwrap_or_default();
            Error::failed(format!("cannot open Zenoh at {}: {cause}", self.name()))
        })
    }

    /// Whether a session that dials out has reached anyone.
    pub fn is_reached(&self, session: &Session) -> bool {
        let info = session.info();
        self.zenoh.is_none() || info.routers_zid().wait().chain(info.peers_zid().wait()).next().is_some()
    }
}
