//! The motion sensor reaches a prediction only through a promoted model, and nothing looks ahead.

use std::collections::BTreeMap;

use crate::support::{DEFAULT, Desk, HOUSE, Row, data};

fn minute_of(line: &str) -> i64 {
    format!("{}Z", &line[..16]).parse::<jiff::Timestamp>().unwrap().as_second() / 60
}

#[test]
fn without_later_motion_messages_predictions_stay_the_same_until_the_next_round() {
    let Some(house) = data(HOUSE) else { return };
    let (desk, log) = (Desk::with(DEFAULT), std::fs::read_to_string(house).unwrap());
    let (header, lines) = (log.lines().next().unwrap(), log.lines().skip(1));
    let is_motion = |line: &str| line.contains("occupancy");
    // The other sensors fall silent every third evening, which leaves rows that hold only a label.
    let is_silenced = |line: &&str| !is_motion(line) && (900..1320).contains(&(minute_of(line) % 4320));
    let lines: Vec<_> = lines.take(15_000).filter(|line| !is_silenced(line)).collect();
    let run = |name: &str, keep: &dyn Fn(&str) -> bool| {
        let kept = [header].into_iter().chain(lines.iter().copied().filter(|line| keep(line)));
        desk.write(&format!("{name}-data/house.csv"), kept.collect::<Vec<_>>().join("\n"));
        desk.run(name, &format!("--data {name}-data"));
        desk.predictions(name)
    };
    let whole = run("whole", &|_| true);
    let rounds: Vec<&[Row]> = whole.chunk_by(|a, b| a.round == b.round).collect();
    assert!(
        rounds.windows(2).all(|pair| pair[1][0].minute - pair[0][0].minute >= 1440),
        "a model changed twice in a day"
    );

    let (busy, mut only_labels) = (
        rounds.iter().filter(|rows| {
            rows.len() > 1300
                && rows[30..].iter().any(|row| row.label.is_some() && (1100..1320).contains(&(row.minute % 4320)))
        }),
        0,
    );
    for rows in busy.take(3) {
        let (from, until) = (rows[0].minute + 30, rows[0].minute + 1400);
        let blind = run(&format!("from-{from}"), &|line| minute_of(line) < if is_motion(line) { from } else { until });
        let blind: BTreeMap<_, _> =
            blind.iter().map(|row| (row.minute, (row.probability, row.predicted, row.round))).collect();
        let last = *blind.keys().next_back().unwrap();
        let (shared, own): (Vec<_>, Vec<_>) =
            whole.iter().filter(|row| row.minute <= last).partition(|row| blind.contains_key(&row.minute));
        shared.iter().for_each(|row| {
            assert_eq!(blind[&row.minute], (row.probability, row.predicted, row.round), "minute {}", row.minute)
        });
        assert!(shared.iter().filter(|row| row.minute >= from).count() > 500);
        only_labels += own.len();
    }
    assert!(only_labels > 0);
}
