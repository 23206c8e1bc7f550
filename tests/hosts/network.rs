//! Hosts in network namespaces of the test's own, which reach nothing but each other.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::Started;

pub struct Network {
    /// Each host with a process in its namespace.
    hosts: Vec<(String, String)>,
    router: Started,
}

impl Network {
    /// The Nth host has the address 10.99.0.N. One with `!` after its name can only dial out.
    pub fn new(hosts: &[&str], delay_ms: u32, loss: f64) -> Self {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/python/network.py");
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user", "--net", "python3"]).arg(script);
        command.args([f64::from(delay_ms) / 1e3, loss].map(|number| number.to_string())).args(hosts);
        let (mut router, mut line) =
            (Started(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()), String::new());
        BufReader::new(router.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "this needs user namespaces, /dev/net/tun and iproute2");
        let names = hosts.iter().map(|name| name.trim_end_matches('!').into());
        Self { hosts: names.zip(line.split_whitespace().map(String::from)).collect(), router }
    }

    /// The same command, with its folder and its variables, on one of the hosts.
    pub fn on(&self, host: &str, command: &Command) -> Command {
        let (_, holder) = self.hosts.iter().find(|(name, _)| name == host).unwrap();
        let mut inside = Command::new("nsenter");
        inside.args(["--target", holder, "--user", "--net", "--preserve-credentials"]);
        inside.arg(command.get_program()).args(command.get_args());
        command.get_current_dir().inspect(|folder| _ = inside.current_dir(folder));
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => inside.env(name, value),
                None => inside.env_remove(name),
            };
        }
        inside
    }

    /// From now on, every packet to or from this host is lost.
    pub fn cut(&self, host: &str) {
        self.order("cut", host);
    }

    pub fn mend(&self, host: &str) {
        self.order("mend", host);
    }

    fn order(&self, order: &str, host: &str) {
        self.router.0.stdin.as_ref().unwrap().write_all(format!("{order} {host}\n").as_bytes()).unwrap();
    }
}
