//! People's own files, from `init --from` to rows and predictions.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use jiff::{Timestamp, ZonedDateTime};

use crate::support::{Desk, data, mcc_of};

struct Reading {
    time: ZonedDateTime,
    warmth: f64,
    co2: u32,
    present: bool,
}

/// An office in Berlin, every ten minutes from a Thursday. Clocks go back on its fourth day.
fn office(days: i64) -> Vec<Reading> {
    let reading = |at: i64| {
        let time = Timestamp::from_second(1_729_728_000 + at * 600).unwrap().in_tz("Europe/Berlin").unwrap();
        let present = (9..17).contains(&time.hour());
        Reading {
            time,
            warmth: 20.25 + (at % 7) as f64 / 2.0,
            co2: 900 + at as u32 % 13 + 300 * u32::from(present),
            present,
        }
    };
    (0..days * 144).map(reading).collect()
}

fn table<'a>(
    header: &str,
    readings: impl IntoIterator<Item = &'a Reading>,
    line: impl Fn(&Reading) -> String,
) -> String {
    readings.into_iter().fold(format!("{header}\n"), |text, reading| text + line(reading).as_str() + "\n")
}

fn plain(own: &Reading) -> String {
    format!("{},{},{},{}", own.time.timestamp(), own.warmth, own.co2, u8::from(own.present))
}

const HEADER: &str = "time,temperature,co2,occupancy";

/// What `init` says, and the lines that are then exported.
fn export(desk: &Desk, from: &str) -> (String, Vec<String>) {
    let _ = ["pipeline.toml", "rows.csv"].map(|name| std::fs::remove_file(desk.path(name)));
    let said = desk.succeed(&format!("init --from {from}"));
    desk.succeed("datasets export pipeline.toml --to rows.csv");
    (said, desk.read("rows.csv").lines().map(String::from).collect())
}

/// Whether the rows are those of the office, whatever their house and the names and order of their columns.
fn assert_is_office(rows: &[String], readings: &[Reading], what: &str) {
    let cells = |line: &str| {
        let mut cells: Vec<_> = line.split(',').map(String::from).collect();
        cells.sort();
        cells
    };
    assert_eq!(rows.len(), readings.len() + 1, "{what}");
    for (row, reading) in rows[1..].iter().zip(readings) {
        assert_eq!(cells(row.split_once(',').unwrap().1), cells(&plain(reading)), "{what}");
    }
}

#[test]
fn every_public_table_gives_the_values_that_pandas_does() {
    for (name, compared, said) in [
        ("exports/shelly_em3_phaseA.csv", "2 of 2", "Amounts, summed"),
        ("exports/chronograf.csv", "1 of 1", "Counters"),
        ("exports/fluvius_semicolon.csv", "4 of 4", "02:00 on 2021-10-31 comes twice"),
        ("telemetry/raw_data_large.json", "7 of 7", "3 houses"),
        ("riotbench/SYS_sample_data_senml.csv", "5 of 7", "788 houses"),
        ("riotbench/FIT_sample_data_senml.csv", "24 of 24", "`subjectId`"),
        ("riotbench/TAXI_sample_data_senml.csv", "12 of 12", "another time: `pickup_datetime`"),
        ("uci-occupancy", "6 of 6", "3 files are periods"),
        ("uci-room-occupancy", "17 of 17", "`Date`, `Time`"),
        ("home-assistant", "7 of 7", "4 files are sensors"),
        ("home-assistant/hallway_motion_sensor.csv", "1 of 1", "no other readings"),
    ] {
        let (Some(path), desk) = (data(name), Desk::empty()) else { return };
        let (told, _) = export(&desk, &path);
        assert!(told.contains(said), "{told}");
        assert_eq!(desk.python(&format!("files_agree.py {path}")).trim(), compared, "{name}");
    }
}

#[test]
fn every_format_gives_the_rows_of_the_clean_file() {
    let (desk, readings) = (Desk::empty(), office(2));
    desk.write("clean.csv", table(HEADER, &readings, plain));
    desk.python("files_saved.py");
    assert_eq!(desk.files("saved").len(), 13);
    for file in desk.files("saved") {
        assert_is_office(&export(&desk, file.to_str().unwrap()).1, &readings, file.to_str().unwrap());
    }
}

#[test]
fn what_programs_export_gives_the_rows_of_the_clean_file() {
    let (desk, readings) = (Desk::empty(), office(7));
    let spreadsheet = |own: &Reading| {
        let (time, warmth) = (own.time.strftime("%d.%m.%Y;%H:%M"), own.warmth.to_string().replace('.', ","));
        let co2 = if own.co2 < 1000 { own.co2.to_string() } else { format!("1.{:03}", own.co2 - 1000) };
        format!("{time};{warmth};{co2};{}\r", if own.present { "WAHR" } else { "FALSCH" })
    };
    let grafana =
        |own: &Reading| format!("{},{} °C,{} ppm,{}", own.time.strftime("%F %T"), own.warmth, own.co2, own.present);
    let logger = |own: &Reading| {
        format!("{}\t{}", own.time.strftime("%-m/%-d/%y %-I:%M %p"), plain(own)[21..].replace(',', "\t"))
    };
    let thingspeak = |own: &Reading| {
        format!("{},{},{},,", own.time.strftime("%F %T %Z"), own.time.timestamp().as_second() / 600, &plain(own)[21..])
    };
    let influx = |(at, (field, tag)): (usize, &(&str, &str))| {
        let header = format!(
            "#group,false,false,true,false,false,true,true\n,result,table,_start,_time,_value,_field,_measurement,{tag}"
        );
        let value = |own: &Reading| plain(own).split(',').nth(at + 1).unwrap().to_owned();
        table(&header, &readings, |own| {
            format!(",,{at},2024-01-01T00:00:00Z,{},{},{field},air,x", own.time.timestamp(), value(own))
        }) + "\n"
    };
    let series = |own: &Reading| {
        let line = |(name, value)| format!("{name};{};{value}", own.time.strftime("%F %T"));
        ["warmth", "co2", "presence"]
            .into_iter()
            .zip(plain(own).split(',').skip(1))
            .map(line)
            .collect::<Vec<_>>()
            .join("\n")
    };
    for (content, options) in [
        (
            table("\u{feff}Büro;;;;\r\n;;;;\r\nDatum;Uhrzeit;Temp;CO2;Anwesend\r", readings.iter().rev(), spreadsheet),
            "",
        ),
        (table("sep=,\n\"Time\",\"Temperature\",\"CO2\",\"Motion\"", &readings, grafana), "--timezone Europe/Berlin"),
        (table("Plot Title: 7\nDate Time\tTemp, °C\tCO2, ppm\tOccupied", &readings, logger), ""),
        (table("created_at,entry_id,field1,field2,field3,latitude,status", &readings, thingspeak), "--label field3"),
        (
            table("ts,t1,co2,presence", &readings, |own| {
                format!("{},{}", own.time.timestamp().as_millisecond(), &plain(own)[21..])
            }),
            "",
        ),
        ([("temp", "host"), ("co2", "host"), ("motion", "unit")].iter().enumerate().map(influx).collect(), ""),
        (table("Series;Time;Value", readings.iter().rev(), series), ""),
    ] {
        desk.write("saved.csv", &content);
        let (said, rows) = export(&desk, &format!("saved.csv {options}"));
        assert!(said.contains("The label is"), "{said}");
        assert_is_office(&rows, &readings, content.lines().next().unwrap());
    }
}

#[test]
fn a_folder_is_told_to_be_houses_sensors_or_periods() {
    let (desk, readings) = (Desk::empty(), office(2));
    for (at, name) in ["warmth", "co2", "motion"].into_iter().enumerate() {
        let line = |own: &Reading| format!("{},{}", own.time.timestamp(), plain(own).split(',').nth(at + 1).unwrap());
        desk.write(&format!("sensors/{name}.csv"), table("time,value", &readings, line));
        desk.write(&format!("houses/{at}.csv"), table(HEADER, &readings, plain));
        desk.write(&format!("periods/{name}.csv"), table(HEADER, &readings[at * 90..(at * 90 + 108).min(288)], plain));
    }
    desk.write("sensors/list.csv", "sensor,floor\nwarmth,1\n");
    assert!(export(&desk, "sensors").0.contains("Not read, as no table with a time column: `list.csv`"));
    for (part, houses) in [("houses", 3), ("sensors", 1), ("periods", 1)] {
        let (said, rows) = export(&desk, part);
        assert!(
            said.contains(&format!("The 3 files are {part}.")) && said.contains(&format!("{houses} house")),
            "{said}"
        );
        assert_is_office(&rows[..=(rows.len() - 1) / houses], &readings, part);
    }
}

#[test]
fn a_history_with_a_thermostat_and_two_motion_sensors_is_read_whole() {
    let (desk, mut text) = (Desk::empty(), "entity_id,state,last_changed,current_temperature\n".to_owned());
    for (minute, first, second) in [(0, "on", "off"), (60, "off", "on"), (119, "off", "off")] {
        let time = Timestamp::from_second(1_700_000_040 + minute * 60).unwrap();
        text += &format!("climate.${{a}},heat,{time},{minute}.5\nbinary_sensor.a_motion,{first},{time}\n");
        text += &format!("binary_sensor.b_occupancy,{second},{time}\n");
    }
    desk.write("a.csv", text);
    let rows = export(&desk, "a.csv").1;
    let ends = [1, 61, 120].map(|at| rows[at].split_once("Z,").unwrap().1);
    assert_eq!(ends, ["0.5,1", "60.5,1", "119.5,0"]);
}

#[test]
fn a_column_that_starts_again_each_day_is_no_counter() {
    let desk = Desk::empty();
    desk.write("a.csv", table("time,hour", &office(7), |own| format!("{},{}", own.time.timestamp(), own.time.hour())));
    assert!(export(&desk, "a.csv").0.contains("Averaged: `hour`"));
}

#[test]
fn houses_that_follow_each_other_in_a_file_stay_apart() {
    let (desk, readings) = (Desk::empty(), office(1));
    let house = |name: &str| table(&format!("Standort,{HEADER}"), &readings, |own| format!("{name},{}", plain(own)));
    desk.write("all.csv", house("=east") + house("west").as_str());
    let (said, rows) = export(&desk, "all.csv");
    assert!(said.contains("2 houses, named in `Standort`"), "{said}");
    let own: Vec<_> = rows.iter().filter(|row| !row.starts_with("west,")).cloned().collect();
    assert!(own[1].starts_with("'=east,"));
    assert_is_office(&own, &readings, "east");
}

#[test]
fn what_is_ambiguous_names_its_setting() {
    let (desk, readings) = (Desk::empty(), office(7));
    desk.write("dates.csv", "time,t1\n01/02/2024 10:00,1.5\n01/02/2024 10:01,2.5\n");
    assert!(
        desk.fail("init --from dates.csv", 2).contains("on line 2, `01/02/2024 10:00` may have the day or the month")
    );
    assert!(export(&desk, "dates.csv --dates month-first").1[1].contains("2024-01-02T10:00"));

    let desk = Desk::with("[stages.presence]\nreadings = ['t1']");
    let local = table("time,t1", &readings, |own| format!("{},{}", own.time.strftime("%F %T"), own.warmth));
    for (content, expected) in [
        (local.as_str(), "set `timezone`"),
        ("time;t1\n2024-01-01 10:00;1,234\n", "set `decimal`"),
        ("time,t1\n2024-01-01 10:00,950 W\n2024-01-01 10:01,1.2 kW\n", "both in W and in kW"),
        ("time,t2\n2024-01-01 10:00,1\n", "`t1`"),
    ] {
        desk.write("a.csv", content);
        let output = desk.command("datasets export pipeline.toml --data a.csv --to rows.csv").output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(said.contains(expected) && !output.status.success() && !desk.path("rows.csv").exists(), "{said}");
    }
}

#[test]
fn a_bad_cell_is_rejected_and_the_rest_of_its_line_is_kept() {
    let (desk, clean) = (Desk::empty(), table(HEADER, &office(1), plain));
    desk.write("a.csv", clean.replacen("20.75", "ERR", 1));
    assert_eq!(export(&desk, "a.csv").1[2], "a,2024-10-24T00:10:00Z,,901,0");
    let output = desk.command("datasets export pipeline.toml --to again.csv").output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("a.csv:3: in `temperature`, `ERR`"));
}

#[test]
fn a_short_file_gives_a_model_that_reads_new_files() {
    for days in [2, 7] {
        let (desk, readings) = (Desk::empty(), office(14));
        let line = |own: &Reading| {
            let (number, heads) =
                (own.time.timestamp().as_second() / 600 - 2_882_880, u32::from(own.present) * (1 + own.co2 % 3));
            format!("{number},{},{},{heads},97", own.time.strftime("%d/%m/%Y %H:%M"), &plain(own)[21..])
        };
        let header = "n,when,temperature,co2,occupancy,heads,battery";
        desk.write("office.csv", table(header, &readings[..days * 144], line));
        desk.write("later.csv", table(header, &readings[10 * 144..], line));
        let (said, rows) = export(&desk, "office.csv --timezone Europe/Berlin");
        assert!(said.contains("a row number: `n`") && said.contains("restating the label: `heads`"), "{said}");
        assert_eq!(rows[0], "house,time,temperature,co2,occupancy");
        desk.run("out", "");
        desk.succeed("predict out/models/houses/office --data later.csv --to later.parquet");
        let predicted = desk.table("later.parquet");
        assert!(predicted.len() == 4 * 144 && mcc_of(&predicted) > 0.9);
        assert_eq!(predicted[0].second, readings[10 * 144].time.timestamp().as_second());
    }
}

#[test]
fn without_a_label_rows_are_exported_and_a_run_says_what_it_needs() {
    let desk = Desk::empty();
    let lines = [(0, 7.0, 0.5, "heat"), (1, 9.0, 0.25, "eco"), (2, 12.0, 1.5, "heat"), (3, 1.0, 0.5, "eco")];
    let line =
        |(minute, total, used, mode): &(u8, f64, f64, &str)| format!("2024-01-01 10:0{minute},{total},{used},{mode}\n");
    desk.write("a.csv", "time,total,used,mode\n".to_owned() + lines.iter().map(line).collect::<String>().as_str());
    assert!(export(&desk, "a.csv").0.contains("No label was found"));
    assert!(desk.fail("run pipeline.toml --out out", 2).contains("label"));
    std::fs::remove_file(desk.path("pipeline.toml")).unwrap();
    assert!(desk.fail("init --from a.csv --label used --target presence", 2).contains("or a head count"));
}

/// Fetches `uci-room` from a server on loopback that answers with this body, and gives the standard error.
fn fetch(desk: &Desk, body: &[u8], length: usize) -> String {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = desk.command("datasets fetch uci-room");
    command.env("MLFLOW_IOT_MIRROR", format!("http://{}", server.local_addr().unwrap())).env("NO_PROXY", "*");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut stream, mut request) = (server.accept().unwrap().0, Vec::new());
            while !request.ends_with(b"\r\n\r\n") {
                let mut byte = [0];
                stream.read_exact(&mut byte).unwrap();
                request.extend(byte);
            }
            assert!(request.starts_with(b"GET /room+occupancy+estimation.zip "));
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n")
                .and_then(|()| stream.write_all(body))
                .unwrap();
        });
        String::from_utf8(command.output().unwrap().stderr).unwrap()
    })
}

#[test]
fn a_set_is_kept_only_when_it_is_whole_and_is_then_found_by_its_name() {
    let Some(file) = data("uci-room-occupancy/Occupancy_Estimation.csv") else { return };
    let desk = Desk::with(include_str!("../pipelines/uci-room.toml"));
    assert!(desk.fail("run pipeline.toml --out out", 2).contains("mlflow-iot datasets fetch uci-room"));
    assert!(desk.fail("datasets fetch sgh", 2).contains("10.48527/RXSATI"));
    desk.write("Occupancy_Estimation.csv", "another file");
    let [right, wrong] = [file.as_str(), "Occupancy_Estimation.csv"].map(|file| {
        let mut zip = Command::new("python3");
        assert!(
            zip.args(["-m", "zipfile", "-c", "set.zip", file]).current_dir(desk.path("")).status().unwrap().success()
        );
        std::fs::read(desk.path("set.zip")).unwrap()
    });
    assert!(fetch(&desk, &right[..5000], right.len()).contains("Nothing was kept"));
    assert!(fetch(&desk, &wrong, wrong.len()).contains("checksum"));
    assert!(desk.files(".cache").is_empty());
    assert!(!fetch(&desk, &right, right.len()).contains("error"));
    assert!(desk.succeed("datasets export pipeline.toml --to rows.csv").contains("Singh and Chaudhari"));
}
