//! A Helm chart. Its templates are fixed: `layout.json` tells them what follows from the pipeline, and `values.yaml`
//! what is the user's to choose.

use serde_json::{Map, Value as Json, json};

use crate::bundle::mode;
use crate::{BANNER, Deployment, Error, File, Folder, Service, USER, VERSION, WORK, refuse};

const TEMPLATES: [(&str, &str); 4] = [
    ("_pod.tpl", include_str!("../chart/_pod.tpl")),
    ("hosts.yaml", include_str!("../chart/hosts.yaml")),
    ("network.yaml", include_str!("../chart/network.yaml")),
    ("secrets.yaml", include_str!("../chart/secrets.yaml")),
];
const CERTIFICATES: &str = "/etc/mlflow-iot/certificates";
/// Helm keeps a release in one secret of 1 MiB, in which these files stand twice, encoded.
const MAX_BYTES: u64 = 300_000;

/// The Service by which the cluster resolves this name, if it can.
fn service_name(name: &str) -> Option<&str> {
    let labels: Vec<_> = name.split('.').collect();
    let is_label = name.starts_with(|first: char| first.is_ascii_lowercase()) && !labels[0].ends_with('-');
    (is_label && labels[0].len() < 64 && (labels.len() == 1 || labels.get(2) == Some(&"svc"))).then_some(labels[0])
}

/// A host's part of the values, and of the layout.
fn host(deployment: &Deployment, service: &Service, notes: &mut Vec<String>) -> Result<(String, Json), Error> {
    let (name, alias) = (&service.host.name, deployment.alias(service)?);
    let mut arguments = deployment.arguments(service, CERTIFICATES);
    if !deployment.is_live() && !deployment.hosts().is_empty() {
        arguments.push("--stay".into());
    }
    // Kubernetes would fill in `$(NAME)`.
    let arguments: Vec<_> = arguments.iter().map(|argument| argument.replace('$', "$$")).collect();
    let mut layout = json!({ "arguments": arguments, "statusPort": service.status_port() });
    let mut values = format!("  \"{name}\":\n    nodeSelector: {{}}\n");
    if service.host.is_home() {
        values += "    resources: { limits: { memory: 1Gi } }\n";
    }
    if let Some((place, port)) = deployment.door(service) {
        let inner = alias.as_deref().and_then(service_name);
        if inner.is_none() && !place.contains(['.', ':']) {
            return refuse(format!("no Service can be called {place} for `{name}` alone; give it another address"));
        }
        (layout["port"], layout["service"]) = (json!(port), json!(inner));
        let is_public = inner.is_none() || deployment.is_dialled_from_elsewhere(service);
        values += &format!("    service: {{ type: {} }}\n", if is_public { "LoadBalancer" } else { "ClusterIP" });
        if is_public {
            let whom = if inner.is_some() { "for hosts outside the cluster" } else { "for all hosts" };
            notes.push(format!("`{name}` gets a load balancer, to which {place}:{port} must lead {whom}"));
        }
    }
    Ok((values, layout))
}

pub fn folder(deployment: &Deployment) -> Result<Folder, Error> {
    let (name, bundle, mut notes) = (&deployment.name, &deployment.bundle, deployment.image_notes());
    let bytes: u64 = bundle.files.values().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
    if bytes > MAX_BYTES {
        return refuse(format!(
            "a chart holds up to {MAX_BYTES} bytes of files, and these have {bytes}; give the pipeline the whole path \
             of its data, and mount that through `volumes` and `volumeMounts` in the chart's values"
        ));
    }
    let mut files = Vec::from(TEMPLATES.map(|(name, text)| File::plain(format!("templates/{name}"), text)));
    // Numbered, since few letters may stand in the keys of a secret.
    let mut shipped = Vec::new();
    for (number, (path, source)) in bundle.files.iter().enumerate() {
        files.push(File::copy(format!("pipeline/{number}"), source, 0o644));
        shipped.push(json!({ "path": format!("{WORK}/{path}"), "mode": mode(source) }));
    }
    let mut values = format!("{BANNER}\n{}", include_str!("../chart/values.yaml").replace("IMAGE", &deployment.image));
    let (mut hosts, digest) = (Map::new(), bundle.digest()?);
    for service in &deployment.services {
        let ((own, mut layout), name) = (host(deployment, service, &mut notes)?, &service.host.name);
        values += &own;
        layout["digest"] = service.digest(digest).into();
        hosts.insert(name.clone(), layout);
        files.extend(service.certificate_files(&format!("hosts/{name}/certificates")));
        files.push(File::private(format!("hosts/{name}/environment.json"), json!(service.environment).to_string()));
    }
    // `run` ends with its replay, and would refuse to start again.
    let is_job = deployment.hosts().is_empty() && !deployment.is_live();
    let certificates = (!deployment.hosts().is_empty()).then_some(CERTIFICATES);
    let layout = json!({
        "job": is_job, "user": USER, "work": WORK, "certificates": certificates, "files": shipped,
        "hosts": hosts,
    });
    let chart = format!(
        "apiVersion: v2\nname: mlflow-iot-{name}\ndescription: A pipeline of mlflow-iot\nversion: {VERSION}\n\
         appVersion: \"{VERSION}\"\n"
    );
    let layout = File::plain("layout.json", format!("{layout:#}\n"));
    files.extend([File::plain("Chart.yaml", chart), File::plain("values.yaml", values), layout]);
    let start = format!("there, run helm upgrade --install {name} . --namespace {name} --create-namespace");
    Ok(Folder { name: "kubernetes", files, start, notes })
}
