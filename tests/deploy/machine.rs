//! Stands in for a container or a unit: a host of a [`Network`] with an /etc, /run and /srv of its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::output;
use crate::hosts::network::Network;
use crate::support::{Desk, Started};

const ENTER: &str = r#"for own in etc run srv; do mount --bind "./$own" "/$own"; done; cd "$0"; exec "$@""#;

pub struct Machine {
    name: String,
    pub root: PathBuf,
    pub folder: String,
    pub variables: BTreeMap<String, String>,
    pub command: Vec<String>,
}

impl Machine {
    pub fn new(desk: &Desk, name: &str) -> Self {
        let (variables, command) = Default::default();
        let machine = Self { name: name.into(), root: desk.path(name), folder: "/".into(), variables, command };
        ["etc", "run", "srv"].iter().for_each(|own| fs::create_dir_all(machine.path(own)).unwrap());
        machine.write("/etc/nsswitch.conf", "hosts: files\n");
        machine.write("/etc/hosts", "127.0.0.1 localhost\n");
        machine
    }

    /// Where one of its paths is outside it.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub fn copy(&self, source: impl AsRef<Path>, path: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        output(Command::new("cp").arg("-RT").arg(source.as_ref()).arg(self.path(path)));
    }

    /// Has a name lead to the network's host of this index.
    pub fn resolve(&self, name: &str, host: usize) {
        let known = fs::read_to_string(self.path("/etc/hosts")).unwrap();
        self.write("/etc/hosts", format!("{known}10.99.0.{} {name}\n", host + 1));
    }

    pub fn inside(&self, network: &Network, words: &[impl AsRef<str>]) -> Command {
        let folder = Path::new(env!("CARGO_BIN_EXE_mlflow-iot")).parent().unwrap();
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", ENTER, &self.folder]).args(words.iter().map(AsRef::as_ref));
        let mut command = network.on(&self.name, command.current_dir(&self.root));
        command.env_clear().env("PATH", format!("{}:/usr/bin:/bin:/usr/sbin", folder.display())).envs(&self.variables);
        command
    }

    pub fn start(&self, network: &Network) -> Started {
        let log = File::create(self.path("log")).unwrap();
        let mut command = self.inside(network, &self.command);
        Started(command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    pub fn passes(&self, network: &Network, probe: &[&str]) -> bool {
        self.inside(network, probe).output().unwrap().status.success()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.name, fs::read_to_string(self.path("log")).unwrap_or_default());
        }
    }
}

/// Starts them all, and expects each to end well.
pub fn run(machines: &[Machine], network: &Network) {
    let mut going: Vec<_> = machines.iter().map(|machine| machine.start(network)).collect();
    crate::support::wait_until("all hosts have ended", || {
        going.retain_mut(|own| own.0.try_wait().unwrap().inspect(|status| assert!(status.success())).is_none());
        going.is_empty()
    });
}
