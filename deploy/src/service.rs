//! The programs to run, whatever runs them.

use std::hash::{Hash, Hasher};
use std::net::IpAddr;

use flow::plan::{Host, suggest};
use twox_hash::XxHash3_64;

use crate::bundle::Environment;
use crate::{Bundle, Error, File, RUN, quoted, refuse};

/// The service of a pipeline that names no hosts.
const ONLY: &str = "main";
const STATUS_PORT: u16 = 9464;

pub struct Service {
    pub host: Host,
    /// The names and contents of the files in its own folder of certificates.
    pub certificates: Vec<(&'static str, String)>,
    pub(crate) environment: Environment,
}

impl Service {
    /// Where it serves `/health`, beside the port of its address.
    pub(crate) fn status_port(&self) -> u16 {
        STATUS_PORT + u16::from(self.host.place().is_some_and(|(_, port)| port == STATUS_PORT))
    }

    /// Its variables, each in double quotes, within which the `special` letters take a backslash.
    pub(crate) fn variables(&self, special: &str) -> String {
        self.environment.iter().map(|(name, value)| format!("{name}={}\n", quoted(value, special))).collect()
    }

    pub(crate) fn certificate_files(&self, folder: &str) -> impl Iterator<Item = File> {
        self.certificates.iter().map(move |(name, text)| File::private(format!("{folder}/{name}"), text))
    }

    /// Changes with whatever it reads only as it starts, so that a container is then made anew.
    pub(crate) fn digest(&self, files: u64) -> String {
        let mut hasher = XxHash3_64::new();
        (files, &self.certificates, &self.environment).hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    }
}

/// What links the hosts, as the options of `node` say it.
pub struct Links {
    pub transport: Option<String>,
    pub broker: Option<String>,
}

pub struct Deployment {
    /// Tells it from other pipelines on the same machines.
    pub(crate) name: String,
    pub(crate) image: String,
    pub(crate) bundle: Bundle,
    links: Links,
    pub services: Vec<Service>,
}

impl Deployment {
    /// With a service for each of the `chosen` hosts, or for all if none is.
    pub fn new(bundle: Bundle, name: &str, image: &str, chosen: &[String], links: Links) -> Result<Self, Error> {
        let words = name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let name = words.collect::<Vec<_>>().join("-").to_lowercase();
        if !(1..=64).contains(&name.len()) {
            return refuse("give the deployment a --name of up to 64 of the letters a to z, digits and `-`");
        }
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "./:@_-".contains(letter);
        if !image.starts_with(|first: char| first.is_ascii_alphanumeric()) || !image.chars().all(is_plain) {
            return refuse(format!("{image:?} is no image; write it like registry.example.org/mlflow-iot:1.0"));
        }
        if let Some(hub) = bundle.plan.hub().filter(|hub| hub.address.is_none() && links.broker.is_none()) {
            return refuse(format!("the hub `{}` has no `address` to dial; give it one, or use --broker", hub.name));
        }
        let hosts = &bundle.plan.hosts;
        if let Some(unknown) = chosen.iter().find(|name| bundle.plan.host(name).is_none()) {
            let known: Vec<_> = hosts.iter().map(|host| &host.name).collect();
            let hint = if known.is_empty() { "the pipeline has no [hosts]".into() } else { suggest(unknown, &known) };
            return refuse(format!("there is no host `{unknown}`; {hint}"));
        }
        let service = |host: Option<&Host>| Service {
            host: host.cloned().unwrap_or(Host { name: ONLY.into(), ..Host::default() }),
            certificates: Vec::new(),
            environment: bundle.environment(host.map(|host| host.name.as_str())),
        };
        let hosts = hosts.iter().filter(|host| chosen.is_empty() || chosen.contains(&host.name));
        let mut services: Vec<_> = hosts.map(Some).map(service).collect();
        if services.is_empty() {
            services.push(service(None));
        }
        Ok(Self { name, image: image.into(), bundle, links, services })
    }

    /// All hosts of the pipeline, also those that are deployed elsewhere.
    pub fn hosts(&self) -> &[Host] {
        &self.bundle.plan.hosts
    }

    pub(crate) fn is_live(&self) -> bool {
        self.bundle.plan.is_live()
    }

    /// The hosts that may dial a service. All dial the hub, and Zenoh also takes the direct way between two.
    fn callers(&self, service: &Service) -> Vec<&str> {
        let (plan, own) = (&self.bundle.plan, service.host.name.as_str());
        let others: Vec<_> = match (&self.links.broker, self.links.transport.as_deref()) {
            (None, _) if plan.hub() == Some(&service.host) => plan.hosts.iter().map(|host| &*host.name).collect(),
            (None, None | Some("zenoh")) => {
                let ends = plan.links().into_iter().map(|link| [link.from.node, link.to]);
                let hosts = ends.map(|ends| ends.map(|node| plan.nodes[node].host.as_deref().unwrap_or_default()));
                hosts.filter(|hosts| hosts.contains(&own)).flatten().collect()
            }
            _ => Vec::new(),
        };
        others.into_iter().filter(|other| *other != own).collect()
    }

    /// The name and port of a service's address, if another host dials that.
    pub(crate) fn door<'a>(&self, service: &'a Service) -> Option<(&'a str, u16)> {
        service.host.place().filter(|_| !self.callers(service).is_empty())
    }

    pub(crate) fn is_dialled_from_elsewhere(&self, service: &Service) -> bool {
        self.callers(service).into_iter().any(|caller| self.services.iter().all(|own| own.host.name != caller))
    }

    /// What follows `mlflow-iot`, given the folder in which the service finds its certificates.
    pub(crate) fn arguments(&self, service: &Service, certificates: &str) -> Vec<String> {
        let (command, own) = match self.hosts() {
            [] => ("run", Vec::new()),
            _ => ("node", vec![format!("--host={}", service.host.name), format!("--certificates={certificates}")]),
        };
        let links = [("transport", &self.links.transport), ("broker", &self.links.broker)];
        let links: Vec<_> =
            links.iter().filter_map(|(key, value)| Some(format!("--{key}={}", value.as_ref()?))).collect();
        [&[command.into()], &self.bundle.arguments[..], &own, &links, &[format!("--out={RUN}")]].concat()
    }

    /// The name in a service's address, in lower case, if a container can go by it: it is no IP, and no other host's.
    pub(crate) fn alias(&self, service: &Service) -> Result<Option<String>, Error> {
        let Some((name, _)) = self.door(service) else { return Ok(None) };
        let (name, ip) = (name.to_lowercase(), name.parse::<IpAddr>().ok());
        if name == "localhost" || ip.is_some_and(|ip| ip.is_loopback()) {
            let own = &service.host.name;
            return refuse(format!("in a container, {name} is that container itself; give `{own}` another address"));
        }
        let bearers = self.hosts().iter().filter_map(Host::place).filter(|(own, _)| own.eq_ignore_ascii_case(&name));
        Ok((ip.is_none() && bearers.count() == 1).then_some(name))
    }

    /// What a target that runs the image should say about it.
    pub(crate) fn image_notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.image.contains('/') {
            let image = &self.image;
            notes.push(format!(
                "{image} is in no registry: build it with `docker build --tag {image} .` in the source folder of \
                 mlflow-iot, and for other machines push it and name it with --image"
            ));
        }
        if let Some(node) = self.bundle.plan.nodes.iter().find(|node| node.settings["command"].is_array()) {
            notes.push(format!("`{}` runs another program, so the image must have what that needs", node.stage));
        }
        notes
    }
}
