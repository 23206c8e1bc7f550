//! A Compose project with a container for each host.

use std::collections::BTreeMap;

use serde_json::json;

use crate::{BANNER, Deployment, Error, File, Folder, Service, USER, WORK, quoted, refuse};

/// What takes a backslash in Compose's files of variables.
const SPECIAL: &str = "\\\"$";

/// A value in YAML, in which Compose finds no variable.
fn literal(value: serde_json::Value) -> String {
    value.to_string().replace('$', "$$")
}

/// The name of a secret, and of the variable that holds it.
fn secret(service: &Service, file: &str) -> String {
    format!("HOST_{}_{file}", service.host.name).replace(['-', '.'], "_").to_uppercase()
}

fn container(deployment: &Deployment, service: &Service, digest: &str) -> Result<String, Error> {
    let (name, status) = (&service.host.name, service.status_port());
    let mut command = deployment.arguments(service, "/run/secrets");
    command.push(format!("--listen={status}"));
    let (image, command) = (literal(json!(deployment.image)), literal(json!(command)));
    let restart = if deployment.is_live() { "unless-stopped" } else { "on-failure:10" };
    let mut text = format!(
        r#"  "{name}":
    image: {image}
    command: {command}
    working_dir: {WORK}
    user: "{USER}:{USER}"
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: "{restart}"
    labels: {{ mlflow-iot.digest: "{digest}" }}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:{status}/health"]
      start_period: 1m
    env_file:
      - "{name}.env"
      - {{ path: "{name}.local.env", required: false }}
    volumes:
      - {{ type: volume, source: "{name}", target: {WORK} }}
"#
    );
    for entry in deployment.bundle.entries() {
        let [source, target] = ["./pipeline", WORK].map(|folder| literal(json!(format!("{folder}/{entry}"))));
        text += &format!("      - {{ type: bind, source: {source}, target: {target}, read_only: true }}\n");
    }
    if !service.certificates.is_empty() {
        text += "    secrets:\n";
    }
    for (file, _) in &service.certificates {
        let source = secret(service, file);
        text += &format!("      - {{ source: {source}, target: {file}, uid: \"{USER}\", mode: \"0400\" }}\n");
    }
    if let Some(alias) = deployment.alias(service)? {
        text += &format!("    networks: {{ default: {{ aliases: [\"{alias}\"] }} }}\n");
    }
    Ok(text)
}

pub fn folder(deployment: &Deployment) -> Result<Folder, Error> {
    let (mut files, mut notes) = (Vec::from_iter(deployment.bundle.copies("pipeline")), deployment.image_notes());
    let mut text = format!("{BANNER}\n# Put changes in compose.override.yaml.\nname: mlflow-iot-{}\n", deployment.name);
    let (mut volumes, mut secrets, mut keys) = (String::new(), String::new(), String::new());
    let (digest, mut published) = (deployment.bundle.digest()?, BTreeMap::new());
    text += "\nservices:\n";
    for service in &deployment.services {
        let (name, alias) = (&service.host.name, deployment.alias(service)?);
        if let Some(other) = deployment.services.iter().find(|other| Some(&other.host.name) == alias.as_ref())
            && other.host.name != *name
        {
            return refuse(format!("the address of `{name}` would lead to the container `{}`", other.host.name));
        }
        text += &container(deployment, service, &service.digest(digest))?;
        if let Some((place, port)) = deployment.door(service)
            && (alias.is_none() || deployment.is_dialled_from_elsewhere(service))
        {
            if let Some(other) = published.insert(port, name) {
                let remedy = "give one of them another port in its `address`";
                return refuse(format!("`{other}` and `{name}` would both publish port {port} here; {remedy}"));
            }
            text += &format!("    ports: [\"{port}:{port}\"]\n");
            notes.push(format!("port {port} is published for `{name}`, and {place} must lead to this machine"));
        }
        volumes += &format!("  \"{name}\":\n");
        for (file, content) in &service.certificates {
            let secret = secret(service, file);
            secrets += &format!("  {secret}: {{ environment: {secret} }}\n");
            keys += &format!("{secret}={}\n", quoted(content, SPECIAL));
        }
        files.push(File::private(format!("{name}.env"), service.variables(SPECIAL)));
    }
    text += &format!("\nvolumes:\n{volumes}");
    if !secrets.is_empty() {
        text += "\n# These come from .env, since Compose would mount a file with an owner whom the container is not.\n";
        text += &format!("secrets:\n{secrets}");
        files.push(File::private(".env", keys));
    }
    files.push(File::plain("compose.yaml", text));
    Ok(Folder { name: "compose", files, start: "there, run docker compose up --detach --remove-orphans".into(), notes })
}
