//! Plain text for the terminal.

/// A count with commas between its thousands.
pub fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// Lines of aligned columns. A heading that starts with `>` aligns its column to the right.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let top = headings.iter().map(|heading| heading.trim_start_matches('>').into()).collect();
    // A name from a file must not be able to steer the terminal.
    let harmless = |row: Vec<String>| row.iter().map(|cell| cell.replace(char::is_control, "?")).collect();
    let rows: Vec<Vec<String>> = [top].into_iter().chain(rows).map(harmless).collect();
    let widths: Vec<_> =
        (0..headings.len()).map(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0)).collect();
    let line = |row: &Vec<String>| {
        let cell = |((cell, width), heading): ((&String, &usize), &&str)| {
            if heading.starts_with('>') { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        };
        row.iter().zip(&widths).zip(headings).map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
