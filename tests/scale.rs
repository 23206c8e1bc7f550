//! Many houses in one gateway.

use crate::support::{DEFAULT, Desk, is_evening, log};

/// The rows that the gateways send, in the order of their text.
fn rows(desk: &Desk, options: &str, to: &str) -> Vec<String> {
    desk.succeed(&format!("datasets export pipeline.toml {options} --to {to}.csv"));
    let mut rows: Vec<_> = desk.read(&format!("{to}.csv")).lines().skip(1).map(String::from).collect();
    rows.sort();
    rows
}

#[test]
fn simulated_houses_that_share_a_gateway_have_the_rows_that_they_have_apart() {
    let of = |houses: u32| {
        let gateway = format!("[stages.gateway]\nsimulator = {{ houses = {houses}, days = 1 }}\nstep = '10m'");
        rows(&Desk::with(&gateway), "", "rows")
    };
    let (apart, shared) = (of(6), of(33));
    assert!(apart.len() > 600 && shared.starts_with(&apart) && shared[apart.len()].starts_with("simulated-07"));
}

#[test]
fn logs_that_share_a_gateway_each_end_as_they_do_apart() {
    let (desk, whole) = (Desk::with(DEFAULT), log(|minute| Some(is_evening(minute))));
    for house in 0..33 {
        let own = whole.lines().skip(1 + 7 * house).step_by(3).take(5 + house % 4 * 20);
        let own = ["date,info"].into_iter().chain(own).collect::<Vec<_>>().join("\n");
        desk.write(&format!("all/{house:02}.csv"), &own);
        desk.write(&format!("half-{}/{house:02}.csv", house / 17), own);
    }
    let apart = [rows(&desk, "--data half-0", "first"), rows(&desk, "--data half-1", "second")].concat();
    assert!(apart.len() > 3000 && rows(&desk, "--data all", "all") == apart);
}
