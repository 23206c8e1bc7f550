//! Federated homes on hosts of their own.

use super::Site;
use crate::federated::SMALL;
use crate::support::{free_port, wait_until};

#[test]
fn federated_hosts_predict_as_a_local_run_does_and_the_hub_learns_nothing_of_it() {
    for transport in ["zenoh", "mqtt"] {
        let site = Site::new(&SMALL.replace("cloud:7447", &format!("127.0.0.1:{}", free_port())), None);
        let local = site.desk.run("local", "");
        let start = |host| (host, site.start("node", host, &format!("--transport {transport} --speed 100000")));
        let [alder, cloud, birch] = ["alder", "cloud", "birch"].map(start);
        wait_until("a home has trained twice", || site.desk.rounds("alder/homes/alder").len() >= 2);
        drop(cloud);
        site.finish([alder, start("cloud"), birch]);

        let apart = [site.desk.predictions("alder"), site.desk.predictions("birch")].concat();
        assert!(apart.len() > 500 && apart == site.desk.predictions("local"), "{transport}");
        let hub = site.desk.summary("cloud");
        assert_eq!(hub["stages"]["federated/averager"], local["stages"]["federated/averager"]);
        assert!(hub["labelled_rows"] == 0 && hub["mcc"].is_null(), "{hub}");
        assert_eq!(hub["stages"]["federated/gateway"]["sent"], 0);
        let is_result = |file: &&std::path::PathBuf| {
            ["parquet", "model", "jsonl"].iter().any(|kind| file.extension().is_some_and(|own| own == *kind))
        };
        assert_eq!(site.desk.files("cloud").iter().find(is_result), None);
    }
}
