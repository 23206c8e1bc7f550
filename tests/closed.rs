//! Only a run's own processes can join it, and secrets stay secret.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use zenoh::Wait;

use crate::support::{Desk, Started, TINY, free_port, mosquitto, mqtt_connect, wait_until};

/// The (protocol, address, port) of every socket on which a run's processes wait for anyone.
fn listeners(run: &Started) -> Vec<(&'static str, String, u16)> {
    let ids = run.children().into_iter().map(|(id, _)| id).chain([run.0.id()]);
    let descriptors = ids.flat_map(|id| fs::read_dir(format!("/proc/{id}/fd")).into_iter().flatten().flatten());
    let sockets: Vec<_> = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
    let mut found = Vec::new();
    for protocol in ["tcp", "tcp6", "udp", "udp6"] {
        for line in fs::read_to_string(format!("/proc/net/{protocol}")).unwrap_or_default().lines().skip(1) {
            let cells: Vec<_> = line.split_whitespace().collect();
            if sockets.contains(&format!("socket:[{}]", cells[9]).into())
                && (cells[3] == "0A" || protocol.starts_with("udp"))
            {
                let (address, port) = cells[1].split_once(':').unwrap();
                found.push((protocol, address.into(), u16::from_str_radix(port, 16).unwrap()));
            }
        }
    }
    found
}

fn zenoh_admits(port: u16, password: Option<&str>) -> bool {
    let login = password.map_or("{}".into(), |password| format!("{{ user: 'run', password: '{password}' }}"));
    let settings = format!(
        "{{ mode: 'client', connect: {{ endpoints: ['tcp/127.0.0.1:{port}'] }}, listen: {{ endpoints: [] }},
            scouting: {{ multicast: {{ enabled: false }}, gossip: {{ enabled: false }} }}, transport: {{ auth: {{ usrpwd: {login} }} }} }}"
    );
    zenoh::open(zenoh::Config::from_json5(&settings).unwrap()).wait().is_ok()
}

#[test]
fn a_run_listens_on_loopback_and_admits_only_those_who_know_its_secret() {
    for (transport, admits) in [
        ("zenoh", zenoh_admits as fn(u16, Option<&str>) -> bool),
        ("mqtt", |port, password| mqtt_connect(port, password).is_some()),
    ] {
        let desk = Desk::with(TINY);
        let run = desk.start("out", &format!("--transport {transport} --speed 10000"));
        wait_until("a round is over", || !desk.rounds("out").is_empty());
        let (listeners, secret) = (listeners(&run), desk.read("out/state/.secret"));
        assert_eq!(desk.path("out/state/.secret").metadata().unwrap().permissions().mode() & 0o077, 0);
        assert!(!listeners.is_empty());
        for (protocol, address, port) in listeners {
            assert_eq!((protocol, address.as_str()), ("tcp", "0100007F"));
            assert_eq!(
                [None, Some("guess"), secret.strip_prefix("run:")].map(|password| admits(port, password)),
                [false, false, true]
            );
        }
    }
}

#[test]
fn an_outside_broker_is_verified_and_its_password_is_written_nowhere() {
    let (desk, port, password) = (Desk::with(TINY), free_port(), "correct-horse-battery");
    let tool = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        assert!(
            Command::new(words[0]).args(&words[1..]).current_dir(desk.path("")).output().unwrap().status.success(),
            "{line}"
        );
    };
    let signed = " -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost";
    for (name, more) in [("ca", ""), ("stranger", ""), ("server", signed), ("client", signed)] {
        tool(&format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem{more}"
        ));
    }
    tool(&format!("mosquitto_passwd -b -c passwords home {password}"));
    desk.write("right", format!("{password}\n"));
    desk.write("wrong", "guess");
    let _broker = mosquitto(
        &desk,
        port,
        "cafile ca.pem\ncertfile server.pem\nkeyfile server.key\nrequire_certificate true\npassword_file passwords",
    );

    let options = format!(
        "--broker mqtts://localhost:{port} --broker-user home --broker-password-file right \
         --broker-ca ca.pem --broker-cert client.pem --broker-key client.key"
    );
    for (right, wrong) in
        [("right", "wrong"), ("ca.pem", "stranger.pem"), ("client.", "stranger."), ("localhost", "127.0.0.1")]
    {
        let error = desk.fail(&format!("run pipeline.toml --out out {}", options.replace(right, wrong)), 1);
        assert!(error.contains(&port.to_string()) && !error.contains(password), "{error}");
    }
    assert!(
        !desk
            .fail(&format!("run pipeline.toml --broker mqtts://home:{password}@localhost:{port}"), 2)
            .contains(password)
    );

    let elsewhere = Desk::empty();
    let mut init = elsewhere.command(&format!("init --from mqtts://localhost:{port}"));
    let said =
        String::from_utf8(init.env("SSL_CERT_FILE", desk.path("stranger.pem")).output().unwrap().stderr).unwrap();
    assert!(said.contains("its certificate is from an unknown authority"), "{said}");

    let mut run = desk.start("out", &format!("{options} --speed 100000"));
    wait_until("a round is over", || !desk.rounds("out").is_empty());
    let shown = run.children().into_iter().map(|(id, _)| format!("/proc/{id}/cmdline").into());
    let places: Vec<_> = shown.chain(desk.files("out")).chain([desk.path("out.log")]).collect();
    let tells =
        |path: &std::path::PathBuf| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(password);
    assert!(!places.iter().any(tells));
    assert!(run.end() == Some(0) && !desk.files("out").iter().any(tells));
}
