//! Where stages can be put, and what the hub then shows.

use super::{HOSTS, Site, placed};
use crate::support::{Desk, TINY, free_port, mosquitto};

#[test]
fn placing_stages_changes_no_prediction_and_compare_takes_the_direct_way_only_with_zenoh() {
    let ((site, _), plain) = (Site::on_loopback(), Desk::with(TINY).run("out", ""));
    assert_eq!(site.desk.run("local", "")["digest"], plain["digest"]);
    site.finish(HOSTS.map(|host| (host, site.start("compare", host, "--repeats 1"))));
    let [zenoh, mqtt] = ["cloud/zenoh-1", "cloud/mqtt-1"].map(|run| site.desk.summary(run));
    for summary in [&zenoh, &mqtt] {
        for key in ["digest", "rows", "rounds", "mcc", "lost"] {
            assert_eq!(summary[key], plain[key], "{key}");
        }
        assert_eq!(summary["hosts"].as_array().unwrap().len(), 4);
        for link in summary["links"].as_array().unwrap() {
            assert!(link["wire_bytes"].as_u64() > link["payload_bytes"].as_u64(), "{link}");
            assert!(link["rtt_us"]["p50"].as_u64() > Some(0), "{link}");
        }
    }
    assert!(site.desk.read("cloud/zenoh-1/report.html").contains("trainers"));
    assert!(site.log("alder").contains("`cloud` has the comparison"));
}

#[test]
fn homes_that_do_everything_report_to_the_hub_unless_they_are_private() {
    let (port, stages) = (free_port(), TINY.replace("]\ninputs", "]\nper_home = true\ninputs"));
    let hosts = "[hosts]\ncloud = {}\nalder.houses = ['*1']\nbirch = { houses = ['*2'], private = true }\n";
    let site = Site::new(&(hosts.to_owned() + stages.replace("step = ", "per_home = true\nstep = ").as_str()), None);
    let (local, _broker) = (site.desk.run("local", ""), mosquitto(&site.desk, port, "allow_anonymous true"));
    site.finish(
        ["birch", "cloud", "alder"].map(|host| (host, site.start("node", host, &format!("--broker 127.0.0.1:{port}")))),
    );
    let (all, mut rounds) = (site.desk.predictions("local"), 0);
    for (folder, house) in [("cloud", "simulated-01"), ("birch", "simulated-02")] {
        let own: Vec<_> = all.iter().filter(|row| row.house == house).cloned().collect();
        assert!(!own.is_empty() && site.desk.predictions(folder) == own, "{folder}");
        let summary = site.desk.summary(folder);
        assert_eq!(summary["houses"].as_object().unwrap().keys().collect::<Vec<_>>(), [house]);
        assert_eq!(summary["houses"][house], local["houses"][house]);
        rounds += summary["rounds"].as_u64().unwrap();
    }
    assert_eq!(local["rounds"], rounds);
}

#[test]
fn an_evaluator_in_each_home_gives_the_central_ones_predictions() {
    let pipeline = placed("cloud:1", "trainers:1").replace("[stages.evaluator]", "[stages.evaluator]\nper_home = true");
    let (summary, plain) = (Desk::with(&pipeline).run("out", ""), Desk::with(TINY).run("out", ""));
    assert_eq!(summary["digest"], plain["digest"]);
    let marked = summary["links"].as_array().unwrap().iter().filter(|link| link["port"] == "marked");
    let sent: Vec<_> = marked.map(|link| link["records"].as_u64().unwrap()).collect();
    assert_eq!(sent.len(), 2);
    assert!(sent.iter().all(|records| 10 * records < 6 * plain["rows"].as_u64().unwrap()), "{sent:?}");
}

#[test]
fn homes_that_share_a_table_give_the_rows_of_the_whole() {
    let row = |(house, hour): (&str, u32)| format!("2024-03-01 {hour:02}:00,{house},{hour},{}\n", hour % 2);
    let rows = (0..24).map(|hour| ("a", hour)).chain((0..20).map(|hour| ("b", hour))).map(row);
    let table: String = ["time,house,co2,occupancy\n".into()].into_iter().chain(rows).collect();
    let hosts = "[hosts]\ncloud.address = 'cloud:1'\nalder.houses = ['a']\nbirch.houses = ['b']\n";
    let stages = "[stages.presence]\ndata = 'all.csv'\nhold = '2h'\ntrainer.models = ['lr']\n";
    for pipeline in [stages.into(), format!("{hosts}{stages}gateway.per_home = true")] {
        let desk = Desk::with(&pipeline);
        desk.write("all.csv", &table);
        let summary = desk.run("out", "");
        let counts = [&summary["houses"]["a"]["rows"], &summary["houses"]["b"]["rows"], &summary["rejected"]];
        assert_eq!(counts, [24, 22, 0]);
    }
}

#[test]
fn a_layout_that_cannot_work_is_explained() {
    for (old, new, message) in [
        ("host = 'trainers'", "host = 'trainer'", "there is no host `trainer`"),
        ("cloud:1", "cloud", "this is no address that others can dial"),
        ("'*-01'", "'*'", "the house `simulated-02` belongs to both `alder` and `birch`"),
        (
            "alder.houses",
            "alder.private = true\nalder.houses",
            "the readings of `alder` on `cloud`, though that home is",
        ),
        ("'*-01'", "'other'", "the house `simulated-01` belongs to none of the homes"),
        ("alder.", "Alder.", "`Alder` cannot be the name of a host"),
        ("alder.houses", "alder.address = 'a:1'\nalder.houses", "a home only dials out"),
        ("host = 'trainers'", "per_home = true", "it can run per home only if `batcher` does"),
    ] {
        let said = Desk::with(&placed("cloud:1", "trainers:1").replace(old, new)).fail("check pipeline.toml", 2);
        assert!(said.contains(message), "{said}");
    }
}

#[test]
fn a_homes_lane_is_the_same_however_many_homes_there_are() {
    let lane = |homes: usize| {
        let hosts: String = (0..homes).map(|home| format!("h{home}.houses = ['h{home}']\n")).collect();
        let text = format!(
            "[hosts]\ncloud.address = 'a:1'\n{hosts}[stages.presence]\nbroker = 'hub'\ngateway.per_home = true"
        );
        let plan = flow::plan::compile(&text, &Default::default(), &mlflow_iot::registry())
            .unwrap_or_else(|why| panic!("{why}"));
        let (lane, links) = (plan.lane("h0"), plan.links());
        let whole = lane.links.iter().map(|link| plan.names(links[*link]));
        assert!(lane.plan.links().into_iter().map(|link| lane.plan.names(link)).eq(whole));
        lane.plan
    };
    assert_eq!(lane(2), lane(9));
}

#[test]
fn a_live_home_needs_a_name_for_its_sensors_house() {
    let hosts = "[hosts]\ncloud.address = 'cloud:1'\nbirch.houses = ['cottage*']\n";
    let pipeline = format!("{hosts}[stages.presence]\nbroker = 'hub'\ngateway.per_home = true\n");
    let said = Desk::with(&pipeline).fail("check pipeline.toml", 2);
    assert!(said.contains("`birch` has only patterns in its `houses`"), "{said}");
    Desk::with(&(pipeline + "topics = ['{house}/#']")).succeed("check pipeline.toml");
}
