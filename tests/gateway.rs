//! The gateway's rows against an independent program.

use std::process::Command;

use crate::support::{DEFAULT, Desk, HOUSE, TINY, data};

#[test]
fn rows_equal_the_reference_cell_for_cell() {
    let (Some(first), Some(second), Some(oracle)) =
        (data(HOUSE), data("sgh/sgh0201a17a7a16.csv"), data("../reference/sgh_rows.py"))
    else {
        return;
    };
    for (house, count) in [(first, 104_804), (second, 88_367)] {
        let desk = Desk::with(DEFAULT);
        desk.succeed(&format!("datasets export pipeline.toml --data {house} --to ours.csv"));
        assert!(
            Command::new("python3")
                .args([&oracle, &house])
                .arg(desk.path("theirs.csv"))
                .output()
                .unwrap()
                .status
                .success()
        );
        let (ours, theirs) = (desk.read("ours.csv"), desk.read("theirs.csv"));
        assert_eq!((ours.lines().count(), theirs.lines().count()), (count + 1, count + 1));
        assert_eq!(ours.lines().next().unwrap().strip_prefix("house,"), theirs.lines().next());
        let cells = |line: &str| {
            let (time, values) = line.split_once(',').unwrap();
            (time[..19].replace('T', " "), values.split(',').map(|cell| cell.parse::<f64>().ok()).collect::<Vec<_>>())
        };
        for (ours, theirs) in ours.lines().zip(theirs.lines()).skip(1) {
            assert_eq!(cells(ours.split_once(',').unwrap().1), cells(theirs));
        }
    }
}

#[test]
fn messages_that_are_repeated_late_or_wildly_dated_give_the_rows_of_a_clean_log() {
    let Some(house) = data(HOUSE) else { return };
    let (desk, log) = (Desk::with(DEFAULT), std::fs::read_to_string(house).unwrap());
    let mut lines: Vec<String> = log.lines().take(3000).map(String::from).collect();
    desk.write("clean/house.csv", lines.join("\n"));
    for at in (10..2990).step_by(50).rev() {
        lines.swap(at, at + 2);
        lines.insert(at + 5, lines[at].clone());
    }
    lines.insert(1000, format!("2099{}", &lines[1000][4..]));
    lines.insert(2000, format!("1970{}", &lines[2000][4..]));
    desk.write("messy/house.csv", lines.join("\n"));
    for folder in ["clean", "messy"] {
        desk.succeed(&format!("datasets export pipeline.toml --data {folder} --to {folder}.csv"));
    }
    assert!(desk.read("clean.csv").lines().count() > 1000);
    assert!(desk.read("clean.csv") == desk.read("messy.csv"));
}

#[test]
fn an_export_says_that_it_is_simulated_and_overwrites_nothing() {
    let desk = Desk::with(TINY);
    assert!(desk.succeed("datasets export pipeline.toml --to rows.csv").contains("simulated rows"));
    let rows = desk.read("rows.csv");
    assert!(
        rows.starts_with("house,time,temperature,") && rows.lines().skip(1).all(|line| line.starts_with("simulated-0"))
    );
    assert!(desk.fail("datasets export pipeline.toml --to rows.csv", 2).contains("exists already"));
}
