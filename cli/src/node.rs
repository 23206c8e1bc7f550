use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use connectors::mqtt::Broker;
use flow::plan::{Host, Plan, Registry, suggest};
use report::Server;
use runtime::RunFolder;
use runtime::transport::certificates::Credentials;
use runtime::transport::remote::Remote;

use crate::{Failure, run, tell};

#[derive(clap::Args)]
#[command(mut_arg("host", |host| host.required(true)))]
pub struct Arguments {
    #[command(flatten)]
    host: HostOptions,
    /// When a replay has ended, keep serving until told to stop, since Kubernetes would start it again
    #[arg(long)]
    stay: bool,
    #[command(flatten)]
    run: run::Arguments,
}

#[derive(clap::Args)]
pub struct HostOptions {
    /// Run the share of this host of the pipeline's [hosts]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The folder that `deploy` has made for this host [default: deploy/certificates/NAME beside the pipeline]
    #[arg(long, value_name = "DIR", requires = "host")]
    certificates: Option<PathBuf>,
}

/// One host's place in a pipeline.
pub struct Seat {
    own: Host,
    hub: Host,
    credentials: Credentials,
}

impl HostOptions {
    /// Narrows the plan of this `file` to the share of the host, if one is named.
    pub fn seat(&self, plan: &mut Plan, file: &Path) -> Result<Option<Seat>, Failure> {
        let Some(name) = &self.host else { return Ok(None) };
        let Some((own, hub)) = plan.host(name).cloned().zip(plan.hub().cloned()) else {
            let known: Vec<_> = plan.hosts.iter().map(|host| &host.name).collect();
            let hint = if known.is_empty() { "it names none, so use `run`".into() } else { suggest(name, &known) };
            return Err(Failure::call(format!("{} has no host `{name}`; {hint}", file.display())));
        };
        plan.here = Some(name.clone());
        if own.is_home() {
            *plan = plan.lane(name).plan;
        }
        let folder =
            self.certificates.clone().unwrap_or_else(|| file.with_file_name("deploy").join("certificates").join(name));
        Ok(Some(Seat { own, hub, credentials: Credentials(folder) }))
    }
}

impl Seat {
    /// An outside broker with TLS is shown this host's certificate, unless it is given a login of its own.
    pub fn remote(&self, mut broker: Option<Broker>) -> Result<Remote, Failure> {
        let own = &self.credentials;
        let check = || match own.0.exists() {
            true => Ok(own.check(&self.own)?),
            false => Err(Failure::call(format!(
                "there are no certificates in {}; `mlflow-iot deploy` makes them, and --certificates names their folder",
                own.0.display()
            ))),
        };
        match &mut broker {
            Some(broker) if broker.address.tls && broker.identity.is_none() && broker.user.is_none() => {
                check()?;
                broker.authority.get_or_insert(own.authority());
                broker.identity = Some((own.certificate(), own.key()));
            }
            Some(_) => {}
            None if self.hub.address.is_none() => {
                let remedy = "give it one, or use --broker";
                return Err(Failure::call(format!("the hub `{}` has no `address` to dial; {remedy}", self.hub.name)));
            }
            None => check()?,
        }
        Ok(Remote { own: self.own.clone(), credentials: own.clone(), broker, trial: String::new() })
    }
}

pub fn main(arguments: Arguments, registry: &Registry) -> Result<(), Failure> {
    let Arguments { host, stay, run: arguments } = arguments;
    let mut plan = arguments.pipeline.plan_to_run(registry)?;
    let seat = host.seat(&mut plan, &arguments.pipeline.pipeline)?;
    let has_finished = |out: &PathBuf| stay && RunFolder::open(out).is_ok_and(|run| run.has_finished());
    let is_live = plan.is_live();
    if let Some(out) = arguments.folder(&plan).filter(has_finished) {
        tell(format_args!("The run in {} has finished.", out.display()));
        arguments.listen.map(Server::bind).transpose()?.map(|server| server.serve(&out)).transpose()?;
    } else {
        run::run(&arguments, plan, seat.as_ref(), registry)?;
    }
    let interrupted = runtime::supervisor::interruption()?;
    while stay && !is_live && !interrupted.load(Ordering::Relaxed) {
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}
