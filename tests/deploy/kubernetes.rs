use std::fs::File;
use std::process::Command;

use base64::prelude::*;
use serde_json::{Value as Json, json};

use super::machine::Machine;
use super::{HOSTS, assert_same_as_run, deploy, desk, items, lacks, output, program, text};
use crate::hosts::network::Network;
use crate::support::{Desk, Started, TINY, signal, wait_until};

const SERVER: &str = "https://127.0.0.1:6443";
const AUTHORITY: &str = "api/apiserver.crt";

/// An API server on etcd, on the loopback of the network's host `control`. Nothing runs its pods.
struct Cluster<'a> {
    desk: &'a Desk,
    network: &'a Network,
    _servers: [Started; 2],
}

impl<'a> Cluster<'a> {
    fn start(desk: &'a Desk, network: &'a Network) -> Self {
        desk.write("tokens.csv", "test,test,1,system:masters\n");
        output(&mut program(desk, "openssl ecparam -name prime256v1 -genkey -noout -out accounts.key"));
        let api = "kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --cert-dir api
            --advertise-address 10.99.0.5 --service-cluster-ip-range 10.98.0.0/24 --token-auth-file tokens.csv
            --service-account-issuer test --service-account-key-file accounts.key
            --service-account-signing-key-file accounts.key --disable-admission-plugins ServiceAccount";
        let servers = [("etcd", "etcd --data-dir etcd"), ("api", api)].map(|(name, line)| {
            let log = File::create(desk.path(format!("{name}.log"))).unwrap();
            Started(network.on("control", &program(desk, line)).stderr(log).spawn().unwrap())
        });
        let cluster = Self { desk, network, _servers: servers };
        wait_until("the API server is ready", || {
            std::thread::sleep(std::time::Duration::from_millis(300));
            cluster.request("/readyz").output().unwrap().status.success()
        });
        cluster
    }

    fn request(&self, path: &str) -> Command {
        let line =
            format!("curl -sS --fail-with-body --noproxy * --cacert {AUTHORITY} --oauth2-bearer test {SERVER}{path}");
        self.network.on("control", &program(self.desk, &line))
    }

    fn list(&self, group: &str, kind: &str) -> Vec<Json> {
        let list = output(&mut self.request(&format!("/{group}/namespaces/test/{kind}")));
        items(&serde_json::from_str::<Json>(&list).unwrap()["items"]).cloned().collect()
    }

    fn post(&self, path: &str, object: Json) {
        output(self.request(path).args(["--json", &object.to_string()]));
    }

    /// Lints and installs the chart. Any warning of the server's, as about an unknown field, is a failure.
    fn install(&self, release: &str, options: &str) {
        output(&mut program(self.desk, &format!("helm lint --strict deploy/kubernetes {options}")));
        let line = format!(
            "helm upgrade --install {release} deploy/kubernetes --namespace test --kubeconfig /dev/null
            --kube-apiserver {SERVER} --kube-ca-file {AUTHORITY} --kube-token test {options}"
        );
        let said = output(&mut self.network.on("control", &program(self.desk, &line)));
        assert!(said.contains("STATUS: deployed") && !said.contains("Warning"), "{said}");
    }

    /// Does what a kubelet would with the pod of a StatefulSet.
    fn machine(&self, set: &Json) -> Machine {
        let (pod, secrets) = (&set["spec"]["template"]["spec"], self.list("api/v1", "secrets"));
        let (container, mut machine) =
            (&pod["containers"][0], Machine::new(self.desk, host(&set["metadata"]["labels"])));
        let secret = |name: &Json| {
            let data = secrets.iter().find(|secret| secret["metadata"]["name"] == *name).unwrap()["data"].as_object();
            let decode = |value| String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap();
            data.into_iter().flatten().map(move |(key, value)| (key.clone(), decode(value)))
        };
        machine.folder = text(&container["workingDir"]).into();
        machine.variables = items(&container["envFrom"]).flat_map(|own| secret(&own["secretRef"]["name"])).collect();
        let arguments = items(&container["args"]).map(|argument| text(argument).replace("$$", "$"));
        machine.command = ["mlflow-iot".into()].into_iter().chain(arguments).collect();
        for mount in items(&container["volumeMounts"]) {
            let (volume, path) = (items(&pod["volumes"]).find(|own| own["name"] == mount["name"]), &mount["mountPath"]);
            for (key, content) in volume.and_then(|own| own["secret"].get("secretName")).into_iter().flat_map(secret) {
                match mount["subPath"].as_str() {
                    None => machine.write(&format!("{}/{key}", text(path)), content),
                    Some(only) if only == key => machine.write(text(path), content),
                    Some(_) => {}
                }
            }
        }
        for service in self.list("api/v1", "services") {
            let at = HOSTS.iter().position(|own| *own == host(&service["spec"]["selector"])).unwrap();
            assert_eq!(service["spec"]["ports"][0]["port"], 7447);
            machine.resolve(text(&service["metadata"]["name"]), at);
        }
        machine
    }
}

fn host(labels: &Json) -> &str {
    text(&labels["app.kubernetes.io/component"])
}

#[test]
fn an_api_server_takes_the_charts_and_the_pods_give_the_results_of_a_plain_run() {
    if lacks("helm") || lacks("kube-apiserver") {
        return;
    }
    let (desk, network) = (desk(), Network::new(&[&HOSTS[..], &["control"]].concat(), 0, 0.0));
    let cluster = Cluster::start(&desk, &network);
    let strict = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
    cluster.post("/api/v1/namespaces", json!({ "metadata": { "name": "test", "labels": strict } }));
    deploy(&desk, "--to kubernetes --transport mqtt");
    cluster.install("four", "--set hosts.trainers.nodeSelector.cores=many");

    let sets = cluster.list("apis/apps/v1", "statefulsets");
    assert_eq!(sets.len(), HOSTS.len());
    for set in &sets {
        let mut pod = set["spec"]["template"].clone();
        assert_eq!(pod["spec"]["nodeSelector"]["cores"] == "many", host(&set["metadata"]["labels"]) == "trainers");
        assert!(pod["spec"]["containers"][0]["resources"]["limits"]["cpu"].is_string());
        // As the controller would make it, since pods are checked more strictly than templates.
        let claim = &set["spec"]["volumeClaimTemplates"][0]["metadata"]["name"];
        let volume = json!({ "name": claim, "persistentVolumeClaim": { "claimName": claim } });
        pod["spec"]["volumes"].as_array_mut().unwrap().push(volume);
        pod["metadata"]["name"] = set["metadata"]["name"].clone();
        cluster.post("/api/v1/namespaces/test/pods", pod);
    }
    let machines: Vec<_> = sets.iter().map(|set| cluster.machine(set)).collect();

    deploy(&desk, "--to kubernetes --host cloud --host trainers");
    cluster.install("four", "--set-json metricsFrom=[{\"podSelector\":{}}]");
    let services = cluster.list("api/v1", "services");
    let types: Vec<_> = services.iter().map(|own| [&own["metadata"]["name"], &own["spec"]["type"]].map(text)).collect();
    assert_eq!(types, [["hub", "LoadBalancer"], ["trainers", "ClusterIP"]]);
    desk.write("alone.toml", TINY);
    desk.succeed("deploy alone.toml --to kubernetes");
    cluster.install("alone", "");
    assert_eq!(cluster.list("apis/batch/v1", "jobs").len(), 1);
    drop(cluster);

    let mut started: Vec<_> = machines.iter().map(|machine| machine.start(&network)).collect();
    for ((machine, set), pod) in machines.iter().zip(&sets).zip(&mut started) {
        wait_until("the replay has ended", || machine.path("/srv/mlflow-iot/run/finished").exists());
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            let probe = &set["spec"]["template"]["spec"]["containers"][0][probe]["exec"]["command"];
            assert!(machine.passes(&network, &items(probe).map(text).collect::<Vec<_>>()), "{probe}");
        }
        assert!(pod.0.try_wait().unwrap().is_none(), "Kubernetes would start it again");
    }
    for pod in &mut started {
        signal(pod.0.id(), "TERM");
        assert_eq!(pod.end(), Some(0));
    }
    assert_same_as_run(&desk);
}
