//! A local add-on of Home Assistant for each home.

use crate::{BANNER, Deployment, Error, File, Folder, VERSION, WORK, refuse};

pub const BROKER_VARIABLE: &str = "MQTT_URL";
/// Stands for Home Assistant's own broker, with the login that the Supervisor gives to the add-on.
pub const OWN_BROKER: &str = "mqtt://addon@core-mosquitto:1883";
const FILES: &str = "/etc/mlflow-iot";

fn config(name: &str, slug: &str) -> String {
    format!(
        r#"{BANNER}
name: "mlflow-iot {name}"
version: "{VERSION}"
slug: "{slug}"
description: Turns sensor streams into retrained models and live predictions
arch: [aarch64, amd64]
# A copy of a run's folder is whole only if the run has stopped.
backup: cold
map:
  - {{ type: data, read_only: false, path: {WORK} }}
services: ["mqtt:want"]
options:
  environment: []
schema:
  environment:
    - {{ name: "match(^[A-Za-z_][A-Za-z0-9_]*$)", value: password }}
"#
    )
}

fn dockerfile(image: &str) -> String {
    format!(
        r#"{BANNER}
FROM {image}
# The Supervisor's volume and options belong to root.
USER root
RUN apk add --no-cache curl jq
COPY files {FILES}
ARG BUILD_VERSION BUILD_ARCH
LABEL io.hass.type="app" io.hass.version="$BUILD_VERSION" io.hass.arch="$BUILD_ARCH"
ENTRYPOINT ["/bin/sh", "{FILES}/run.sh"]
CMD []
"#
    )
}

pub fn folder(deployment: &Deployment) -> Result<Folder, Error> {
    let (mut files, mut notes, is_alone) = (Vec::new(), deployment.image_notes(), deployment.hosts().is_empty());
    let (homes, others): (Vec<_>, Vec<_>) = deployment.services.iter().partition(|own| is_alone || own.host.is_home());
    if homes.is_empty() {
        return refuse("an add-on runs a home, which is a host that has `houses`, and there is none to deploy");
    }
    for service in &homes {
        let name =
            if is_alone { deployment.name.clone() } else { format!("{}-{}", deployment.name, service.host.name) };
        let slug = format!("mlflow_iot_{}", name.replace('-', "_"));
        let arguments = deployment.arguments(service, &format!("{FILES}/certificates"));
        let command =
            shlex::try_join(arguments.iter().map(String::as_str)).or_else(|cause| refuse(cause.to_string()))?;
        let script = include_str!("../scripts/run.sh").replace("@WORK@", WORK).replace("@FILES@", FILES);
        let script = script.replace("@OWN_BROKER@", OWN_BROKER).replace("@ARGUMENTS@", &command);
        files.extend([
            File::plain(format!("{slug}/config.yaml"), config(&name, &slug)),
            File::plain(format!("{slug}/Dockerfile"), dockerfile(&deployment.image)),
            File::script(format!("{slug}/files/run.sh"), script),
            File::private(format!("{slug}/files/environment"), service.variables("\\\"$`")),
        ]);
        files.extend(deployment.bundle.copies(&format!("{slug}/files/pipeline")));
        files.extend(service.certificate_files(&format!("{slug}/files/certificates")));
    }
    if !others.is_empty() {
        let options: String = others.iter().map(|other| format!(" --host {}", other.host.name)).collect();
        notes.push(format!("only homes are add-ons; deploy to another target with{options}"));
    }
    let start = "copy each folder into /addons of its Home Assistant, and install it from the store there".into();
    Ok(Folder { name: "home-assistant", files, start, notes })
}
