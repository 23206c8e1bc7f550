//! One pipeline on several hosts.

mod federated;
mod layouts;
pub mod network;
mod outages;
mod refusals;

use std::fs::File;
use std::process::{Command, Stdio};

use self::network::Network;
use crate::support::{Desk, Started, TINY, free_port, wait_until};

const HOSTS: [&str; 4] = ["cloud", "trainers", "alder", "birch"];

/// The tiny pipeline with a gateway in each of two homes, and trainers on a host of their own.
fn placed(cloud: &str, trainers: &str) -> String {
    let hosts = format!(
        "[hosts]\ncloud.address = '{cloud}'\ntrainers.address = '{trainers}'\n\
         alder.houses = ['simulated-02']\nbirch.houses = ['*-01']\n"
    );
    let stages =
        TINY.replace("step = ", "per_home = true\nstep = ").replace("models = ", "host = 'trainers'\nmodels = ");
    hosts + stages.as_str()
}

/// A pipeline with certificates for its hosts, which run on loopback or in a network.
struct Site {
    desk: Desk,
    network: Option<Network>,
}

impl Site {
    fn new(pipeline: &str, network: Option<Network>) -> Self {
        let site = Self { desk: Desk::with(pipeline), network };
        site.certify();
        site
    }

    /// Gives the hub's port too.
    fn on_loopback() -> (Self, u16) {
        let port = free_port();
        (Self::new(&placed(&format!("127.0.0.1:{port}"), &format!("localhost:{}", free_port())), None), port)
    }

    fn certify(&self) {
        let surroundings = flow::plan::Surroundings { dry: true, ..Default::default() };
        let plan = flow::plan::compile(&self.desk.read("pipeline.toml"), &surroundings, &mlflow_iot::registry());
        let hosts = plan.unwrap_or_else(|problems| panic!("{problems}")).hosts;
        runtime::transport::certificates::issue(&self.desk.path("deploy/certificates"), &hosts).unwrap();
    }

    fn on(&self, host: &str, command: Command) -> Command {
        self.network.as_ref().map(|network| network.on(host, &command)).unwrap_or(command)
    }

    /// Starts `node` or `compare`, with the host's name as its folder.
    fn start(&self, verb: &str, host: &str, options: &str) -> Started {
        let log = File::options().create(true).append(true).open(self.desk.path(format!("{host}.log"))).unwrap();
        let command = self.desk.command(&format!("{verb} pipeline.toml --host {host} --out {host} {options}"));
        Started(
            self.on(host, command).stdout(log.try_clone().unwrap()).stderr(log).stdin(Stdio::null()).spawn().unwrap(),
        )
    }

    fn log(&self, host: &str) -> String {
        self.desk.read(&format!("{host}.log"))
    }

    fn wait_for(&self, host: &str, words: &str) {
        wait_until(&format!("`{host}` says {words}"), || self.log(host).contains(words));
    }

    fn finish(&self, started: impl IntoIterator<Item = (&'static str, Started)>) {
        for (host, mut node) in started {
            assert_eq!(node.end(), Some(0), "{}", self.log(host));
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for host in HOSTS.iter().filter(|_| std::thread::panicking()) {
            let log = std::fs::read_to_string(self.desk.path(format!("{host}.log")));
            eprintln!("--- {host}\n{}", log.unwrap_or_default());
        }
    }
}
