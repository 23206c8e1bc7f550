use proptest::prelude::*;

use super::*;

/// Each row as `line: heading=cell …`, or `line! fault`.
fn read(content: impl AsRef<[u8]>) -> Result<Vec<String>, Error> {
    let (file, mut all) = (crate::file_with(content), Vec::new());
    let rows = |_, block: &Block| {
        let mut rows = Vec::new();
        block.each(|row| {
            let pairs = block.headings.iter().zip(row.cells.unwrap_or_default()).filter(|(_, cell)| !cell.is_empty());
            let pairs: String = pairs.map(|(heading, cell)| format!(" {heading}={cell}")).collect();
            rows.push(
                row.cells.map_or_else(|fault| format!("{}! {fault}", row.line), |_| format!("{}:{pairs}", row.line)),
            );
        });
        Ok(rows)
    };
    in_parallel(blocks(file.path())?, rows, |rows| {
        all.extend(rows);
        Ok(())
    })?;
    Ok(all)
}

#[test]
fn a_stray_quote_spoils_only_its_own_line_and_a_quoted_line_break_none() {
    let rows =
        read("a,b\r\n1,\"open\r\n2,\"x \"\"y\"\", z\"\r\n3,\"two\nlines\"\r\n\r\n# note\r\n4\r\n5,=\"06\"").unwrap();
    let short = "8! the line has 1 cells where the header has 2";
    assert_eq!(
        rows,
        ["2! a quote is never closed", "3: a=2 b=x \"y\", z", "4: a=3 b=two\nlines", short, "9: a=5 b=06"]
    );
}

#[test]
fn another_separator_within_quoted_cells_divides_nothing() {
    let line = |minute| format!("2024-01-31 10:0{minute},\"door, window; fan\",21\n");
    let rows = read(format!("time,open,t\n{}", (0..5).map(line).collect::<String>())).unwrap();
    assert_eq!((rows.len(), &*rows[0]), (5, "2: time=2024-01-31 10:00 open=door, window; fan t=21"));
}

#[test]
fn a_further_header_applies_to_the_rows_below_it() {
    let rows = read("Title;;\ntime;a;b\n1;2,5;3\ntime;b;a;c\n4;5;6;7\n").unwrap();
    assert_eq!(rows, ["3: time=1 a=2,5 b=3", "5: time=4 b=5 a=6 c=7"]);
}

#[test]
fn a_line_that_is_too_long_is_one_fault() {
    let rows = read(format!("a,b\n1,2\n{}\n3,4", "x".repeat(3 << 20))).unwrap();
    assert_eq!(rows, ["2: a=1 b=2", "3! the line is longer than the limit of 1 MB", "4: a=3 b=4"]);
}

#[test]
fn every_shape_of_json_gives_the_same_cells() {
    for json in [
        r#"[{"t":1,"d":{"x":2}}, {"t":3,"d":{"x":4}}]"#,
        "{\"t\":1,\"d\":{\"x\":2}}\n\n{\"t\":3,\"d\":{\"x\":4}}\n",
        r#"{"count":2,"items":[{"t":1,"d.x":2},{"t":3,"d.x":4}]}"#,
        r#"{"results":[{"series":[{"columns":["t","d.x"],"values":[[1,2],[3,4]]}]}]}"#,
        r#"{"channel":{"field1":"d.x"},"feeds":[{"t":1,"field1":"2"},{"t":3,"field1":"4"}]}"#,
        r#"{"t":[1,3],"d.x":[2,4]}"#,
        r#"[["t","d.x"],[1,2],[3,4]]"#,
    ] {
        let rows = read(json).unwrap();
        assert_eq!(rows.iter().map(|row| &row[2..]).collect::<Vec<_>>(), [" t=1 d.x=2", " t=3 d.x=4"], "{json}");
    }
    assert_eq!(read(r#"[{"t":"NaN\"NaN\\","x":NaN,"y":-Infinity,"z":"NaN"}]"#).unwrap(), [r#"1: t=NaN"NaN\ z=NaN"#]);
    assert!(read("[{\"t\":1},\n{\"t\":").unwrap()[1].starts_with("2! it is not JSON"));
}

proptest! {
    #![proptest_config(crate::seeded(12))]

    #[test]
    fn what_a_csv_library_writes_is_read_back_across_blocks(
        texts in prop::collection::vec("x[a-z,;\"é \n]{0,20}x", 1..8),
        separator in prop::sample::select(b",;\t".as_slice()),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        writer.write_record(["number", "text", "more"]).unwrap();
        let (mut expected, mut line) = (Vec::new(), 2);
        for (number, text) in texts.iter().cycle().take(100_000).enumerate() {
            writer.write_record([&number.to_string(), text, "1"]).unwrap();
            expected.push(format!("{line}: number={number} text={text} more=1"));
            line += text.lines().count();
        }
        prop_assert!(read(writer.into_inner().unwrap()).unwrap() == expected);
    }
}

proptest! {
    #![proptest_config(crate::seeded(1500))]

    #[test]
    fn no_content_causes_a_panic(text in r#"([a1,;"\n\r#= é\[\]{}:]|time|\{"a":|2024-01-01){0,30}"#) {
        let _ = read(text);
    }
}
