use flow::plan::{Registry, Surroundings, compile};
use flow::{Output, Record, Stage, Time};
use serde_json::json;

use super::houses::State;
use super::*;

const START: i64 = 1_800_000_000;

fn houses(settings: &str) -> Houses {
    let text = format!("[stages.gateway]\nbroker = 'hub'\nstep = '10s'\nhold = '20s'\nsilence = '60s'\n{settings}");
    let plan = compile(&text, &Surroundings::default(), &Registry::default().with([KIND])).unwrap();
    Houses::new(Live::deserialize(&plan.nodes[1].settings).unwrap())
}

fn ticker(settings: &str) -> Ticker {
    Ticker::new(houses(settings), Box::new(Queued::new(zenoh::Subscription::new(Endpoints::default(), Vec::new()))))
}

/// Plays (second of arrival, topic, payload) for ten minutes, with a restart before each. A topic after `!` is retained.
fn play(settings: &str, messages: &[(i64, &str, &str)]) -> (Output, usize, State) {
    let (houses, mut state, mut out) = (houses(settings), State::default(), Output::default());
    let (mut ticker, mut ticks) = (ticker(settings), 0);
    for second in 0..600 {
        let now = Time(0) + Span::seconds(START + second);
        let arrive = |(_, topic, payload): &(_, &str, &str)| {
            Message::new(topic.trim_start_matches('!'), payload.as_bytes(), topic.starts_with('!')).record(now)
        };
        let arrivals: Vec<_> = messages.iter().filter(|message| message.0 == second).map(arrive).collect();
        let tick = ticker.tick(now, true, &arrivals);
        ticks += tick.iter().count();
        for record in arrivals.into_iter().chain(tick) {
            state = postcard::from_bytes(&postcard::to_vec(&state).unwrap()).unwrap();
            houses.record(&mut state, 0, record, &mut out).unwrap();
        }
    }
    (out, ticks, state)
}

/// The rows that have a value in one column, as (second, house, value).
fn column(out: &Output, at: usize) -> Vec<(i64, &str, f64)> {
    let rows = out.records.iter().filter(|(outlet, _)| *outlet == 0).map(|(_, row)| row);
    rows.filter_map(|row: &Record| Some((row.time.0 / 1_000_000 - START, row.key.as_str(), row.values[at].number()?)))
        .collect()
}

const LABEL: usize = 9;
const TIMED: &str = "topics = ['{house}/#']\ntime = 'at'";

fn timed(messages: &[(i64, &str, i64, f64)]) -> (Output, usize) {
    let payloads: Vec<_> =
        messages.iter().map(|own| json!({ "at": START + own.2, "temperature": own.3 }).to_string()).collect();
    let (out, ticks, _) = play(
        TIMED,
        &messages.iter().zip(&payloads).map(|(own, text)| (own.0, own.1, text.as_str())).collect::<Vec<_>>(),
    );
    (out, ticks)
}

const CLEAN: [(i64, &str, i64, f64); 4] =
    [(2, "a/x", 2, 20.0), (9, "a/x", 9, 21.0), (11, "a/x", 11, 23.0), (12, "b/y/z", 12, 5.0)];

#[test]
fn rows_come_in_time_order_and_ticks_stop_when_no_reading_stands() {
    let (out, ticks) = timed(&CLEAN);
    let later = [10, 20, 30].into_iter().flat_map(|at| [(at, "a", 23.0), (at, "b", 5.0)]);
    assert_eq!(column(&out, 0), [(0, "a", 20.5)].into_iter().chain(later).collect::<Vec<_>>());
    assert!(ticks < 20, "{ticks}");
}

#[test]
fn repeats_disorder_and_wild_times_change_no_row() {
    let disorder = [
        (3, "a/x", 2, 20.0),
        (14, "a/x", 9, 21.0),
        (14, "a/x", 2, 20.0),
        (11, "a/x", 11, 23.0),
        (24, "b/y/z", 12, 5.0),
    ];
    let unusable = [(4, "a/x", -START, 0.0), (5, "a/x", 72 * 365 * 86_400, 0.0), (16, "a/x", 8, 0.0)];
    let (messy, _) = timed(&[&disorder[..], &unusable].concat());
    assert_eq!((messy.records, messy.effects.len()), (timed(&CLEAN).0.records, 3));
}

#[test]
fn steady_traffic_ends_the_wait_for_older_messages_and_a_backlog_prolongs_it() {
    let first_tick = |age: i64| {
        let mut ticker = ticker(TIMED);
        (0..100).find(|tenths| {
            let now = Time(0) + Span::seconds(START) + Span(tenths * 100_000);
            let payload = json!({ "at": START - if *tenths < 30 { age } else { 0 } }).to_string();
            ticker.tick(now, true, &[Message::new("a/x", payload.as_bytes(), false).record(now)]).is_some()
        })
    };
    assert_eq!([first_tick(0), first_tick(600)], [Some(5), Some(34)]);
}

#[test]
fn after_standing_still_steps_stay_open_for_a_moment_but_not_for_ever() {
    let mut ticker = ticker(&format!("{TIMED}\nlateness = '0s'"));
    let mut ticks = |tenths: i64| {
        let now = Time(0) + Span::seconds(START) + Span(tenths * 100_000);
        ticker.wake(now);
        ticker.tick(now, true, &[]).is_some()
    };
    let polls = (0..10).chain(1200..1210).chain([2400, 3600]);
    assert_eq!(Vec::from_iter(polls.filter(|tenths| ticks(*tenths))), [5, 1205, 3600]);
}

#[test]
fn zigbee2mqtt_is_read_without_a_mapping() {
    let (out, _, state) = play(
        "exclude = ['fridge']",
        &[
            (1, "!zigbee2mqtt/attic", r#"{"temperature": 40}"#),
            (1, "zigbee2mqtt/up/hall", r#"{"temperature": 20, "device_temperature": 35, "battery": 90, "soil": 3}"#),
            (1, "zigbee2mqtt/fridge", r#"{"temperature": 4}"#),
            (2, "zigbee2mqtt/door", r#"{"contact": true, "state": "LOCK"}"#),
            (2, "zigbee2mqtt/pir 1", r#"{"occupancy": true}"#),
            (12, "zigbee2mqtt/pir 2", r#"{"occupancy": false, "temperature": 22}"#),
            (21, "zigbee2mqtt/pir 1/availability", r#"{"state": "offline"}"#),
            (31, "zigbee2mqtt/bridge/state", "offline"),
            (41, "zigbee2mqtt/bridge/state", r#"{"state": "online"}"#),
            (42, "zigbee2mqtt/pir 1", r#"{"occupancy": true}"#),
        ],
    );
    assert_eq!(column(&out, 0), [(0, "home", 20.0), (10, "home", 21.0), (20, "home", 21.0)]);
    assert_eq!(column(&out, LABEL), [(0, "home", 1.0), (10, "home", 1.0), (20, "home", 0.0)]);
    assert_eq!(
        (column(&out, 6)[0].2, out.effects.len(), out.records[0].0),
        (0.0, 0, 1),
        "motion goes out before its row"
    );
    assert_eq!(houses("").figures(&state)["unused"], json!({ "door/state": 1, "up/hall/soil": 1 }));
}

#[test]
fn a_state_holds_while_the_house_is_alive_and_our_own_sensor_is_no_label() {
    let messages = [
        (1, "!homeassistant/person/me/state", "home"),
        (1, "homeassistant/binary_sensor/mlflow_iot_home_occupancy/state", "on"),
        (51, "homeassistant/sensor/hall_temperature/state", "21.5"),
        (91, "homeassistant/person/me/state", "Work"),
    ];
    let (out, ..) = play("label = 'person.me'", &messages);
    let expected: Vec<_> = (0..=15).map(|step| (10 * step, "home", f64::from(step < 9))).collect();
    assert_eq!(column(&out, LABEL), expected);
    assert_eq!(column(&play("", &messages).0, LABEL), []);
}

#[test]
fn a_value_that_cannot_be_read_is_rejected_and_the_others_are_kept() {
    let (out, ..) =
        play("topics = ['#']", &[(1, "tele/hall/SENSOR", r#"{"AM2301": {"Temperature": "warm", "Humidity": 40}}"#)]);
    assert_eq!((column(&out, 1)[0], out.effects.len()), ((0, "home", 40.0), 1));
}

#[test]
fn an_edit_ends_a_removed_house_and_a_new_history_opens_the_past() {
    let state = || play("topics = ['{house}/#']", &[(598, "a/temperature", "1"), (598, "gone/temperature", "1")]).2;
    let rows = |houses: Houses, applying| {
        let (mut state, mut out) = (houses.carry(applying, state()), Output::default());
        let promised = houses.watermark(&mut state, Time(0), &mut out).unwrap();
        houses.watermark(&mut state, Time::END, &mut out).unwrap();
        (promised > Time::START, out.records.len())
    };
    assert_eq!(rows(houses("houses = { a = ['a/#'] }"), state()), (true, 1));
    assert_eq!(rows(houses(""), State::default()), (true, 0));
    let mut warm = houses("");
    warm.history = Some(0);
    assert_eq!(rows(warm, State::default()), (false, 0));
}
