//! Serves a running run's report, Prometheus metrics and health over HTTP.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use flow::plan::Plan;
use runtime::{Error, Measures, RunFolder};
use tiny_http::{Header, Request, Response};

use crate::Summary;
use crate::summary::gateway_counts;

const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

fn metrics(plan: &Plan, measures: &Measures) -> String {
    let mut text = String::new();
    let mut family = |name: &str, help: &str, samples: Vec<(String, f64)>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        text += &format!("# HELP mlflow_iot_{name} {help}\n# TYPE mlflow_iot_{name} {kind}\n");
        text.extend(samples.into_iter().map(|(labels, value)| format!("mlflow_iot_{name}{{{labels}}} {value}\n")));
    };
    let label = |key: &str, value: &str| {
        format!("{key}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
    };
    let stages = |of: &dyn Fn(usize) -> u64| {
        let shown = (0..plan.nodes.len()).filter(|id| !plan.nodes[*id].helper);
        shown.map(|id| (label("stage", &plan.nodes[id].name), of(id) as f64)).collect()
    };
    family("records_total", "Records taken, or sent by a source.", stages(&|id| measures.standings[id].records()));
    family("lag_records", "Records sent to a stage and not yet taken.", stages(&|id| measures.outstanding(plan, id)));
    let processes = |of: fn(&runtime::ProcessMeasures) -> f64| {
        measures.processes.iter().map(|(name, own)| (label("process", name), of(own))).collect()
    };
    family("cpu_seconds_total", "CPU time.", processes(|own| own.cpu_seconds));
    family("memory_bytes", "Resident memory, or 0 while it is down.", processes(|own| own.memory_bytes as f64));
    family("restarts_total", "Restarts.", processes(|own| own.restarts as f64));
    family("rejected_total", "Input that could not be used.", processes(|own| own.rejected as f64));
    let ends = |link: flow::plan::Link| {
        let [from, to] = plan.names(link);
        [label("from", from), label("to", to), label("port", &plan.outlet(link.from).port)].join(",")
    };
    let links = |of: fn(&runtime::LinkMeasures) -> Option<f64>| {
        plan.links().into_iter().zip(&measures.links).filter_map(|(link, own)| Some((ends(link), of(own)?))).collect()
    };
    family("link_payload_bytes_total", "Compressed records.", links(|own| Some(own.payload_bytes as f64)));
    family("link_wire_bytes_total", "TCP payload.", links(|own| Some(own.wire_bytes as f64)));
    family(
        "link_rtt_median_seconds",
        "Median round trip.",
        links(|own| Some(own.round_trips.quantile(0.5)? as f64 / 1e6)),
    );
    family(
        "rows_total",
        "Rows from a gateway.",
        gateway_counts(plan, measures)
            .iter()
            .map(|(house, counts)| (label("house", house), counts.rows as f64))
            .collect(),
    );
    let hosts = measures.hosts.iter().map(|(name, own)| (label("host", name), f64::from(!own.is_away)));
    family("host_up", "Whether another host is being heard.", hosts.collect());
    let figure = |kind, key: &str| {
        plan.of_kind(kind)
            .filter_map(|id| {
                Some((label("stage", &plan.nodes[id].name), measures.standings[id].figures[key].as_f64()?))
            })
            .collect()
    };
    family("rounds_total", "Rounds of training.", figure("comparator", "rounds"));
    family("mcc", "Out-of-sample MCC so far.", figure("evaluator", "mcc"));
    family("rmse", "Out-of-sample RMSE so far.", figure("evaluator", "rmse"));
    text
}

/// A web page can reach loopback under a name of its own, so there only the usual names are answered.
fn is_addressed_directly(request: &Request) -> bool {
    let host = request
        .headers()
        .iter()
        .find(|header| header.field.equiv("Host"))
        .map_or("localhost", |header| header.value.as_str());
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

fn answer(run: &RunFolder, path: &str) -> Result<(u16, &'static str, String), Error> {
    Ok(match path {
        "/" => (200, "text/html; charset=utf-8", Summary::page(run)?),
        "/metrics" => (200, TEXT, metrics(&run.plan, &run.measures()?)),
        "/health" if run.has_finished() => (200, TEXT, "finished\n".into()),
        "/health" => {
            let measures = run.status().unwrap_or_default();
            let processes = &measures.processes;
            let is_down = |name: &&str| processes.get(*name).is_none_or(|process| process.memory_bytes == 0);
            let own = processes.iter().filter(|(_, process)| process.host.is_none()).map(|(name, _)| name.as_str());
            match run.plan.processes().into_iter().chain(own).find(is_down) {
                Some(name) => (503, TEXT, format!("{name} is down\n")),
                None => match measures.disconnected(&run.plan) {
                    Some(stage) => (503, TEXT, format!("{stage} is not connected\n")),
                    None => (200, TEXT, "ok\n".into()),
                },
            }
        }
        _ => (404, TEXT, "The pages are /, /metrics and /health.\n".into()),
    })
}

pub struct Server(tiny_http::Server, pub SocketAddr);

impl Server {
    pub fn bind(address: SocketAddr) -> Result<Self, Error> {
        let server = tiny_http::Server::http(address)
            .map_err(|cause| Error::Refused(format!("cannot listen on {address}: {cause}")))?;
        let address = server.server_addr().to_ip().unwrap_or(address);
        Ok(Self(server, address))
    }

    /// Answers in the background, for as long as the program lives.
    pub fn serve(self, folder: &Path) -> Result<(), Error> {
        let run = RunFolder::open(folder)?;
        std::thread::spawn(move || {
            for request in self.0.incoming_requests() {
                let (status, holds, body) = match request.url().split('?').next().unwrap_or_default() {
                    _ if self.1.ip().is_loopback() && !is_addressed_directly(&request) => {
                        (403, TEXT, "Use localhost or an IP address.\n".into())
                    }
                    path => answer(&run, path).unwrap_or_else(|error| (500, TEXT, format!("{error}\n"))),
                };
                let header = Header::from_bytes("Content-Type", holds).expect("it is ASCII");
                let _ = request.respond(Response::from_string(body).with_status_code(status).with_header(header));
            }
        });
        Ok(())
    }
}
