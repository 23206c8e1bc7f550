//! The small commands, and what a run shows.

use crate::support::{Desk, TINY, data};

#[test]
fn every_example_is_written_once_and_is_sound() {
    for example in ["", "paper", "uci-occupancy", "uci-room", "home", "dataflow", "mqtt-to-postgres", "distributed"] {
        let desk = Desk::empty();
        desk.succeed(&format!("init {example}"));
        assert!(
            desk.command("check pipeline.toml")
                .envs([("MQTT_URL", "hub"), ("DATABASE_URL", "sqlite:a.db")])
                .output()
                .unwrap()
                .status
                .success()
        );
        assert!(desk.fail("init", 2).contains("exists already"));
    }
}

#[test]
fn a_graph_is_drawn_in_three_ways() {
    let desk = Desk::with(TINY);
    assert!(desk.succeed("graph pipeline.toml").contains("← batches from batcher  ×2: lr, tree"));
    let (dot, mermaid) =
        (desk.succeed("graph pipeline.toml --format dot"), desk.succeed("graph pipeline.toml --format mermaid"));
    assert_eq!((dot.matches(" -> ").count(), mermaid.matches("->|").count()), (13, 13));
}

#[test]
fn the_sets_are_listed_with_their_credits() {
    let list = Desk::empty().succeed("datasets list");
    assert!(
        ["Simulated", "University of Aveiro", "Candanedo", "Singh"].iter().all(|credit| list.contains(credit)),
        "{list}"
    );
}

#[test]
fn a_run_gets_a_folder_of_its_own_and_says_that_its_data_is_simulated() {
    let desk = Desk::with(TINY);
    let (printed, _) = (desk.succeed("run pipeline.toml"), desk.succeed("run pipeline.toml"));
    assert!(
        ["simulated rows", "RTT p50", "overhead", "promotions", "Out-of-sample MCC"]
            .iter()
            .all(|part| printed.contains(part)),
        "{printed}"
    );
    assert_eq!(desk.files("runs").iter().filter(|file| file.ends_with("summary.json")).count(), 2);
    let out = printed.rsplit_once("Results: ").unwrap().1.trim();
    assert_eq!(
        (desk.summary(out)["simulated"].as_bool(), desk.succeed(&format!("report {out}"))),
        (Some(true), printed.clone())
    );
}

#[test]
fn every_model_learns_an_office_from_a_table() {
    let Some(table) = data("uci-occupancy/datatraining.txt") else { return };
    let train = |threads| -> serde_json::Value {
        serde_json::from_str(
            &Desk::empty().succeed(&format!("train {table} --label Occupancy --json --threads {threads}")),
        )
        .unwrap()
    };
    let (one, two) = (train(1), train(2));
    // The first three are scikit-learn's scores. The others vary with its seed, a tree's from 0.49 to 0.73.
    let exact = [("lr", 0.936), ("svm", 0.731), ("knn", 0.806)].map(|(model, mcc)| (model, mcc - 0.01..mcc + 0.01));
    for (model, range) in
        exact.into_iter().chain([("tree", 0.48..0.8), ("forest", 0.75..1.0), ("mlp", 0.75..1.0), ("boost", 0.75..1.0)])
    {
        assert!(range.contains(&one[model]["mcc"].as_f64().unwrap()), "{one}");
        assert_eq!(one[model]["mcc"], two[model]["mcc"]);
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let desk = Desk::empty();
    desk.write("script", desk.succeed("completions bash"));
    let complete = "source ./script; COMP_WORDS=(mlflow-iot run --tra); COMP_CWORD=2
        $(complete -p mlflow-iot | grep -oP -- '-F \\K\\S+') mlflow-iot --tra run; echo ${COMPREPLY[@]}";
    let output = std::process::Command::new("bash").args(["-c", complete]).current_dir(desk.path("")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--transport\n");
}
