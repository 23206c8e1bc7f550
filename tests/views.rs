//! The report in a browser, and the views of a run that is going.

use std::process::Command;

use serde_json::Value as Json;

use crate::support::{DEFAULT, Desk, TINY, free_port, get, is_evening, log, signal, wait_until};

const HOSTILE: &str = "<img src=x onerror=alert(1)>\"&amp;\\=1";

/// Runs the page in a frame of this width, and gives what the script finds there.
fn in_browser(desk: &Desk, page: &str, width: u32) -> Json {
    let script = "const page = frame.contentDocument;
        page.querySelectorAll('details').forEach(details => details.open = true);
        const images = [...page.images];
        found.textContent = JSON.stringify({
            lead: page.querySelector('.lead').textContent,
            names: [...page.querySelectorAll('summary')].map(summary => encodeURIComponent(summary.textContent)),
            images: images.map(image => [image.naturalWidth, image.naturalHeight]),
            charts: page.querySelectorAll('svg polyline').length,
            overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
        })";
    desk.write(
        "frame.html",
        format!("<pre id=found></pre><iframe id=frame width={width} src={page} onload=\"{script}\"></iframe>"),
    );
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --allow-file-access-from-files --user-data-dir=profile --dump-dom";
    // Chromium refuses to start as root with its sandbox.
    let is_root = std::os::unix::fs::MetadataExt::uid(&desk.path("frame.html").metadata().unwrap()) == 0;
    let mut browser = Command::new("chromium");
    browser.args(flags.split_whitespace()).args(is_root.then_some("--no-sandbox")).arg(desk.path("frame.html"));
    let dom = String::from_utf8(browser.current_dir(desk.path("")).output().unwrap().stdout).unwrap();
    serde_json::from_str(dom.split_once("<pre id=\"found\">").unwrap().1.split_once("</pre>").unwrap().0).unwrap()
}

#[test]
fn the_report_fits_a_phone_and_a_desktop_and_names_stay_text() {
    let desk = Desk::with(DEFAULT);
    desk.write(
        &format!("houses/{HOSTILE}.csv"),
        log(|minute| Some(is_evening(minute))) + "<script>alert(2)</script>\n",
    );
    let summary = desk.run("out", "--data houses");
    assert!(!desk.read("out/report.html").contains("<script"));
    for width in [390, 1280] {
        let found = in_browser(&desk, "out/report.html", width);
        assert_eq!((&found["lead"], found["overflow"].as_i64()), (&summary["verdict"], Some(0)), "{width}");
        assert_eq!(found["names"][0], "%3Cimg%20src%3Dx%20onerror%3Dalert(1)%3E%22%26amp%3B%5C%3D1");
        assert_eq!(found["images"], serde_json::json!([[5, 24], [5, 24]]));
        assert!(found["charts"].as_u64() > Some(10));
    }
}

#[test]
fn a_missing_or_half_written_folder_gets_a_message_or_a_partial_report() {
    let desk = Desk::with(TINY);
    assert!(desk.fail("report nowhere", 2).contains("not a run's folder"));
    desk.run("out", "");
    for command in ["top out", "tap out filler"] {
        desk.fail(command, 1);
    }
    std::fs::remove_file(desk.path("out/finished")).unwrap();
    for file in desk.files("out") {
        let whole = std::fs::read(&file).unwrap();
        for damage in [Some(whole.len() / 2), Some(0), None] {
            damage
                .map_or_else(|| std::fs::remove_file(&file), |length| std::fs::write(&file, &whole[..length]))
                .unwrap();
            let output = desk.command("report out").output().unwrap();
            let (error, name) =
                (String::from_utf8(output.stderr).unwrap(), file.file_name().unwrap().to_str().unwrap());
            let is_named = (error.contains(name) || error.contains("results/")) && !error.contains("panicked");
            assert!(
                if output.status.success() { !name.ends_with(".log") && name != "rounds.jsonl" } else { is_named },
                "{name}: {error}"
            );
        }
        std::fs::write(&file, whole).unwrap();
    }
}

#[test]
fn a_run_can_be_watched_tapped_and_scraped_without_changing_it() {
    let (desk, port) = (Desk::with(DEFAULT), free_port());
    desk.write(&format!("houses/{HOSTILE}.csv"), log(|minute| Some(is_evening(minute))));
    let mut run = desk.start("out", &format!("--data houses --speed 20000 --listen {port}"));
    wait_until("a model serves", || !desk.rounds("out").is_empty() && get(port, "localhost", "/health").0 == 200);
    let top = desk.succeed("top out");
    let filler: Vec<_> =
        top.lines().find(|line| line.starts_with("presence/filler")).unwrap().split_whitespace().collect();
    assert!(top.contains(" of round ") && filler[2] != "0" && filler[5] == "MB", "{top}");

    let tapped: Vec<Json> =
        desk.succeed("tap out gateway --count 50").lines().map(|line| line.parse().unwrap()).collect();
    assert!(tapped.len() == 50 && tapped.iter().all(|row| row["house"] == HOSTILE && row["pressure"] == 1000.0));
    assert!(desk.fail("tap out gatway", 2).contains("gateway --port rows"));
    desk.write("metrics", get(port, "127.0.0.1", "/metrics").1);
    let read = desk.python("prometheus_reads.py metrics");
    assert!(
        read.contains(&format!("mlflow_iot_rows_total {HOSTILE} True"))
            && read.contains("mlflow_iot_restarts_total presence/filler False"),
        "{read}"
    );
    assert!(get(port, &format!("localhost:{port}"), "/").1.contains("Unfinished run"));
    assert_eq!(get(port, "elsewhere.example", "/").0, 403);
    wait_until("it reports a process as down", || {
        run.child("filler").inspect(|id| signal(*id, "KILL"));
        get(port, "localhost", "/health") == (503, "presence/filler is down\n".into())
    });
    assert_eq!(run.end(), Some(0));
    assert_eq!(desk.summary("out")["digest"], desk.run("calm", "--data houses")["digest"]);
    assert_eq!(desk.succeed("tap out").lines().count(), 5 * 1440);
}
