use std::path::{Path, PathBuf};

use connectors::mqtt::BrokerAddress;
use deploy::home_assistant::{BROKER_VARIABLE, OWN_BROKER};
use deploy::{Bundle, Deployment, Links};
use flow::plan::{Host, Registry, Surroundings};
use runtime::transport::certificates::{AUTHORITY, CERTIFICATE, KEY, issue};

use crate::{Failure, pipeline, print, tell};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline's TOML file
    pipeline: PathBuf,
    /// What is to run the hosts
    #[arg(long, value_name = "TARGET")]
    to: Target,
    /// Where to write. Use the same folder each time and for each target, since it keeps the certificates
    #[arg(long, value_name = "DIR", default_value = "deploy")]
    out: PathBuf,
    /// A host for this target, if the others run elsewhere. May be repeated [default: all]
    #[arg(long = "host", value_name = "NAME")]
    hosts: Vec<String>,
    /// What projects, charts and units are called [default: the name of the pipeline's file]
    #[arg(long)]
    name: Option<String>,
    /// The container image
    #[arg(long, default_value = deploy::IMAGE)]
    image: String,
    /// A further file or folder, inside the pipeline's own, that every host gets. May be repeated
    #[arg(long, value_name = "PATH")]
    include: Vec<PathBuf>,
    /// A file or a folder to read instead of the pipeline's own data. Every host gets it
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// Set a key, such as presence.step=5m, or a variable
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = pipeline::setting)]
    settings: Vec<(String, String)>,
    /// What links the processes [default: zenoh, or mqtt with --broker]
    #[arg(long, value_parser = ["zenoh", "mqtt"])]
    transport: Option<String>,
    /// An MQTT broker to use instead of the embedded one: mqtts://HOST[:PORT]
    #[arg(long, value_name = "URL")]
    broker: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Target {
    Compose,
    Kubernetes,
    Systemd,
    HomeAssistant,
}

impl From<deploy::Error> for Failure {
    fn from(error: deploy::Error) -> Self {
        match error {
            deploy::Error::Pipeline(problems) => problems.into(),
            deploy::Error::Refused(_) => Self::call(error),
            deploy::Error::File { .. } => Self::run(error),
        }
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn variable_of_add_on(name: &str) -> Option<String> {
    variable(name).or((name == BROKER_VARIABLE).then(|| OWN_BROKER.into()))
}

fn certificates(folder: &Path, host: &Host) -> Result<Vec<(&'static str, String)>, runtime::Error> {
    let read = |name| {
        let path = folder.join(&host.name).join(name);
        Ok((name, std::fs::read_to_string(&path).map_err(|cause| runtime::Error::file(&path, cause))?))
    };
    [AUTHORITY, CERTIFICATE, KEY].into_iter().map(read).collect()
}

impl Arguments {
    fn deployment(&self, broker: Option<&BrokerAddress>, registry: &Registry) -> Result<Deployment, Failure> {
        let surroundings = Surroundings {
            file: self.pipeline.display().to_string(),
            folder: self.pipeline.parent().unwrap_or(Path::new("")).into(),
            data: self.data.clone(),
            runs: true,
            settings: self.settings.clone(),
            libraries: pipeline::libraries(),
            variable: if self.to == Target::HomeAssistant { variable_of_add_on } else { variable },
            read: pipeline::read,
            ..Surroundings::default()
        };
        let bundle = Bundle::gather(&surroundings, &self.include, registry)?;
        bundle.notes.iter().for_each(|note| tell(format_args!("note: {note}")));
        let links = Links { transport: self.transport.clone(), broker: broker.map(BrokerAddress::to_string) };
        let name = self.name.clone().unwrap_or(self.pipeline.file_stem().unwrap_or_default().display().to_string());
        Ok(Deployment::new(bundle, &name, &self.image, &self.hosts, links)?)
    }
}

pub fn main(arguments: &Arguments, registry: &Registry) -> Result<(), Failure> {
    // Parsed here, since clap would repeat a password that was typed into it.
    let broker = arguments.broker.as_deref().map(str::parse::<BrokerAddress>).transpose().map_err(Failure::call)?;
    if broker.is_some() && arguments.transport.as_deref() == Some("zenoh") {
        return Err(Failure::call("Zenoh needs no broker; --broker goes with --transport mqtt"));
    }
    let mut deployment = arguments.deployment(broker.as_ref(), registry)?;
    let (issued, mut folders) = (arguments.out.join("certificates"), Vec::new());
    if !deployment.hosts().is_empty() {
        let broker = broker.map(|broker| deploy::mosquitto::bearer(&broker.to_string())).transpose()?;
        let new = issue(&issued, &[deployment.hosts(), broker.as_slice()].concat())?;
        let ignored = issued.join(".gitignore");
        std::fs::write(&ignored, "*\n").map_err(|cause| runtime::Error::file(&ignored, cause))?;
        if !new.is_empty() {
            let (names, folder) = (flow::excerpt(&new.join(", "), 200).to_string(), issued.display());
            print(format_args!("Issued certificates for {names}. Keep {folder} private: its key signs new ones.\n"))?;
        }
        for service in &mut deployment.services {
            service.certificates = certificates(&issued, &service.host)?;
        }
        if let Some(broker) = broker {
            folders.push(deploy::mosquitto::folder(&broker, &certificates(&issued, &broker)?, deployment.hosts()));
        }
    }
    folders.push(match arguments.to {
        Target::Compose => deploy::compose::folder(&deployment)?,
        Target::Kubernetes => deploy::kubernetes::folder(&deployment)?,
        Target::Systemd => deploy::systemd::folder(&deployment),
        Target::HomeAssistant => deploy::home_assistant::folder(&deployment)?,
    });
    for folder in folders {
        folder.write(&arguments.out)?;
        folder.notes.iter().for_each(|note| tell(format_args!("note: {note}")));
        print(format_args!("Wrote {}. Next: {}\n", arguments.out.join(folder.name).display(), folder.start))?;
    }
    Ok(())
}
