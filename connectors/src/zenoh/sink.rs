//! The kind `zenoh_sink`.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Call, Error, Operator, Output, Record, Service, Start};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stages::Template;
use stages::payload::{Writer, Writing};
use zenoh::key_expr::KeyExpr;
use zenoh::pubsub::Publisher;
use zenoh::qos::CongestionControl;
use zenoh::{Session, Wait};

use super::Endpoints;

/// Puts each record on a Zenoh key.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Sink {
    #[serde(flatten)]
    endpoints: Endpoints,
    /// The key. In it, `{field}` stands for a field, `{key}` for the record's key, and `{key.2}` for its second level.
    topic: String,
    /// Whether to publish while nobody subscribes, which loses those records. By default they wait on disk.
    #[serde(default)]
    unheard: bool,
    #[serde(flatten)]
    writing: Writing,
}

impl Blueprint for Sink {
    const NAME: &'static str = "zenoh_sink";
    const ACCESS: &[&str] = &Endpoints::KEYS;

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        self.endpoints.check()?;
        let topic = Template::new("topic", &self.topic, &site.input())?;
        let is_sound = KeyExpr::new(topic.example("x")).is_ok() && !self.topic.contains('*');
        Fault::unless(is_sound, "topic", "a key without wildcards, such as \"rooms/{key}\"")?;
        let levels = self.topic.split('/').map(|level| if level.contains('{') { "**" } else { level });
        let all = KeyExpr::autocanonize(levels.collect::<Vec<_>>().join("/"));
        let (all, writer) = (all.map_err(|cause| Fault::at(&["topic"], cause))?, self.writing.writer(site.input())?);
        Ok(Operator::service(Putting { settings: self, topic, all, writer, session: None }))
    }
}

struct Putting {
    settings: Sink,
    topic: Template,
    /// Covers every key that it can put.
    all: KeyExpr<'static>,
    writer: Writer,
    /// The publisher only learns whether anyone subscribes.
    session: Option<(Session, Publisher<'static>)>,
}

impl Putting {
    fn sample(&self, record: &Record) -> Result<(KeyExpr<'static>, Vec<u8>), String> {
        let topic = self.topic.fill(record)?;
        let key = KeyExpr::new(topic.clone()).map_err(|_| format!("`{topic}` is no Zenoh key"))?;
        Ok((key, self.writer.write(record)?))
    }
}

impl Service for Putting {
    fn start(&mut self, _: Start, _: &serde_json::Value) -> Result<(), Error> {
        let session = self.settings.endpoints.open()?;
        let publisher = session.declare_publisher(self.all.clone()).wait().map_err(Error::failed)?;
        self.session = Some((session, publisher));
        Ok(())
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        let Some((session, publisher)) = &self.session else { return Ok(()) };
        if call.is_last {
            return session.close().wait().map_err(Error::failed);
        }
        let check = || match self.settings.unheard || publisher.matching_status().wait().is_ok_and(|own| own.matching())
        {
            true => Ok(()),
            false => Err(Error::unavailable(format!(
                "nobody at {} subscribes to {}",
                self.settings.endpoints.name(),
                self.all
            ))),
        };
        check()?;
        for record in &call.records {
            match self.sample(record) {
                Ok((key, payload)) => {
                    let put = session.put(key, payload).congestion_control(CongestionControl::Block);
                    put.wait().map_err(Error::unavailable)?;
                }
                Err(reason) => out.reject(self.writer.schema.reject(record, reason)),
            }
        }
        check()
    }
}
