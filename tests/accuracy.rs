//! How well the default pipeline predicts, and that its reports are true.

use std::collections::BTreeMap;

use crate::support::{DEFAULT, Desk, HOUSE, Row, data, mcc, mcc_of, simulated};

fn near(reported: &serde_json::Value, recomputed: f64) {
    assert!((reported.as_f64().unwrap() - recomputed).abs() < 1e-9, "{reported} against {recomputed}");
}

#[test]
fn a_real_house_is_predicted_better_than_by_a_tuned_expert_and_a_saved_model_agrees() {
    let Some(house) = data(HOUSE) else { return };
    let desk = Desk::with(DEFAULT);
    let (summary, rows) = (desk.run("out", &format!("--data {house}")), desk.predictions("out"));
    let labelled: Vec<_> = rows.iter().filter(|row| row.label.is_some()).collect();
    let score = mcc_of(labelled[labelled.len() - 86_109..].iter().copied());
    assert!(score >= 0.30, "{score}");

    let count = |test: fn(&Row) -> bool| labelled.iter().filter(|row| test(row)).count() as f64;
    let hits = count(|row| row.predicted && row.label == Some(true));
    near(&summary["mcc"], mcc_of(&rows));
    near(&summary["precision"], hits / count(|row| row.predicted));
    near(&summary["recall"], hits / count(|row| row.label == Some(true)));
    let squared_errors = labelled.iter().map(|row| (row.probability - f64::from(row.label == Some(true))).powi(2));
    near(&summary["brier"], squared_errors.sum::<f64>() / labelled.len() as f64);
    let foreseen = labelled.iter().map(|row| row.probability).sum::<f64>() / count(|row| row.label == Some(true));
    assert!((0.8..1.25).contains(&foreseen), "the probabilities add up to {foreseen} times the presence");
    assert!(summary["clock_baseline"]["mcc"].as_f64().is_some_and(|clock| (0.2..score).contains(&clock)));

    for decision in desk.rounds("out").iter().rev().take(3) {
        let (file, round) = (decision["file"].as_str().unwrap(), decision["round"].as_i64().unwrap());
        desk.succeed(&format!("predict out/{file} --data {house} --to {round}.parquet"));
        let again: BTreeMap<_, _> =
            desk.table(&format!("{round}.parquet")).into_iter().map(|row| (row.minute, row)).collect();
        let served: Vec<_> = rows.iter().filter(|row| row.round == round).collect();
        assert!(!served.is_empty() && served.iter().all(|row| again[&row.minute] == **row));
    }
}

#[test]
fn the_same_defaults_predict_two_offices() {
    let (Some(occupancy), Some(room)) = (data("uci-occupancy"), data("uci-room-occupancy")) else { return };
    let has_no_setting = |line: &str| {
        line.is_empty() || ["#", "[stages.presence]", "data", "seed", "step"].iter().any(|own| line.starts_with(own))
    };
    for (example, folder, least) in [("uci-occupancy", occupancy, 0.9), ("uci-room", room, 0.85)] {
        let desk = Desk::empty();
        desk.succeed(&format!("init {example}"));
        assert!(desk.read("pipeline.toml").lines().all(has_no_setting));
        assert!(desk.fail("run pipeline.toml", 2).contains("--data"));
        let mcc = desk.run("out", &format!("--data {folder}"))["mcc"].as_f64().unwrap();
        assert!(mcc > least, "{example}: {mcc}");
    }
}

#[test]
fn a_forecast_is_scored_on_the_later_label_and_beats_same_as_now() {
    let Some(house) = data(HOUSE) else { return };
    let desk = Desk::with(&DEFAULT.replace("# horizon", "horizon"));
    let (summary, rows) = (desk.run("out", &format!("--data {house}")), desk.predictions("out"));
    desk.succeed(&format!("datasets export pipeline.toml --data {house} --to rows.csv"));
    let label = |line: &str| {
        let cells: Vec<_> = line.split(',').collect();
        Some((cells[1].parse::<jiff::Timestamp>().ok()?.as_second() / 60, cells.last()?.parse::<u8>().ok()? == 1))
    };
    let labels: BTreeMap<_, _> = desk.read("rows.csv").lines().filter_map(label).collect();
    assert!(rows.iter().all(|row| row.label == labels.get(&(row.minute + 30)).copied()));
    let same_as_now =
        mcc(rows.iter().filter_map(|row| Some((*labels.range(..=row.minute).next_back()?.1, row.label?))));
    near(&summary["same_as_now"]["mcc"], same_as_now);
    assert!(mcc_of(&rows) > same_as_now + 0.03, "{} against {same_as_now}", mcc_of(&rows));
}

#[test]
fn houses_recover_from_a_holiday_and_from_a_new_routine() {
    let desk = Desk::with(&simulated(3, 28));
    let (summary, rows) = (desk.run("out", ""), desk.predictions("out"));
    let start = "2025-01-06T00:00Z".parse::<jiff::Timestamp>().unwrap().as_second() / 60;
    let score = |house: &str, days: std::ops::Range<i64>| {
        mcc_of(rows.iter().filter(|row| row.house == house && days.contains(&((row.minute - start) / 1440))))
    };
    for (house, before, after) in [("simulated-02", 5..11, 18..24), ("simulated-03", 7..14, 21..28)] {
        let (before, after) = (score(house, before), score(house, after));
        assert!(before > 0.3 && after > 0.85 * before, "{house}: {before}, then {after}");
    }
    let rounds = desk.rounds("out");
    assert!(rounds.iter().any(|round| round["house"] == "simulated-02" && round["occasion"] == "drift"));
    assert!(rounds.iter().all(|round| round["reason"].as_str().unwrap().len() > 10));
    assert!(2 * summary["contests"].as_u64().unwrap() < summary["rounds"].as_u64().unwrap());
    assert!(rounds.iter().any(|round| round["shared"] == true) && summary["houses"]["simulated-01"]["shared"] == false);
}
