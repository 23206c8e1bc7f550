//! A folder for each host, with its unit and a script that installs it.

use crate::{BANNER, Deployment, File, Folder, Service, WORK, quoted};

/// Stands for the folder of credentials, which must not be quoted like the user's own text.
const CREDENTIALS: &str = "\0";

/// One word of a setting, in which systemd finds no specifier.
fn word(text: &str) -> String {
    let is_plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_=./\0".contains(letter));
    if is_plain { text.into() } else { quoted(text, "\\\"").replace('%', "%%") }
}

fn unit(deployment: &Deployment, service: &Service, id: &str) -> String {
    let arguments = deployment.arguments(service, CREDENTIALS);
    let words: Vec<_> = arguments.iter().map(|argument| word(argument).replace('$', "$$")).collect();
    let command = words.join(" ").replace(CREDENTIALS, "${CREDENTIALS_DIRECTORY}");
    let (name, host, own) = (&deployment.name, &service.host.name, format!("/etc/mlflow-iot/{id}"));
    let restart = match deployment.is_live() {
        true => "Restart=always",
        false => {
            "Restart=on-failure\n# A finished replay is refused with 2, and a stopped one ends with 130.\n\
                  RestartPreventExitStatus=2\nSuccessExitStatus=130"
        }
    };
    let mounts = deployment.bundle.entries().into_iter().map(|entry| {
        format!("BindReadOnlyPaths={}:{}\n", word(&format!("{own}/pipeline/{entry}")), word(&format!("{WORK}/{entry}")))
    });
    let keys =
        service.certificates.iter().map(|(file, _)| format!("LoadCredential={file}:{own}/certificates/{file}\n"));
    let files: String = mounts.chain(keys).collect();
    let capabilities = match service.host.place() {
        Some((_, ..1024)) => "CapabilityBoundingSet=CAP_NET_BIND_SERVICE\nAmbientCapabilities=CAP_NET_BIND_SERVICE",
        _ => "CapabilityBoundingSet=",
    };
    format!(
        "{BANNER}
# Make changes with `systemctl edit`.
[Unit]
Description=mlflow-iot: {host} of {name}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/bin/env mlflow-iot {command}
SyslogIdentifier=mlflow-iot
{restart}
RestartSec=5
KillMode=mixed
LimitNOFILE=65536

User=mlflow-iot
StateDirectory=mlflow-iot/{id}
StateDirectoryMode=0700
BindPaths=/var/lib/mlflow-iot/{id}:{WORK}
WorkingDirectory={WORK}
{files}EnvironmentFile={own}/environment
EnvironmentFile=-{own}/local.env

{capabilities}
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=yes
PrivateTmp=yes
PrivateDevices=yes
ProtectProc=invisible
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
LockPersonality=yes
RestrictAddressFamilies=AF_INET AF_INET6 AF_NETLINK AF_UNIX
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
UMask=0077

[Install]
WantedBy=multi-user.target
"
    )
}

pub fn folder(deployment: &Deployment) -> Folder {
    let (mut files, mut notes) = (Vec::new(), Vec::new());
    for service in &deployment.services {
        let name = &service.host.name;
        let id = format!("{}-{name}", deployment.name);
        let script = include_str!("../scripts/install.sh").replace("@ID@", &id).replace("@WORK@", WORK);
        files.extend([
            File::plain(format!("{name}/mlflow-iot-{id}.service"), unit(deployment, service, &id)),
            File::script(format!("{name}/install.sh"), script),
            File::private(format!("{name}/environment"), service.variables("\\\"$`")),
        ]);
        files.extend(deployment.bundle.copies(&format!("{name}/pipeline")));
        files.extend(service.certificate_files(&format!("{name}/certificates")));
        let reach = |(place, port)| format!("for the other hosts, {place} port {port} must lead to `{name}`");
        notes.extend(deployment.door(service).map(reach));
    }
    let start = "copy each host's folder to its machine, and there run sudo ./install.sh".into();
    Folder { name: "systemd", files, start, notes }
}
