//! A spreadsheet workbook, of which the sheet with the most cells is read.

use std::path::Path;

use calamine::{Data, Range, Reader};

use super::{Block, Fallible, Format, header};

fn text(cell: &Data) -> String {
    let Data::DateTime(time) = cell else { return cell.to_string().trim().into() };
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let (date, clock) =
        (format!("{year}-{month:02}-{day:02}"), format!("{hour:02}:{minute:02}:{second:02}.{milli:03}"));
    match time.as_f64() {
        ..1.0 => clock,
        days if days.fract() == 0.0 => date,
        _ => format!("{date} {clock}"),
    }
}

fn block(sheet: &Range<Data>) -> Option<Block> {
    let rows: Vec<Vec<_>> = sheet.rows().map(|row| row.iter().map(text).collect()).collect();
    let found = header::find(&rows[..rows.len().min(header::SEARCHED)]);
    let numbered = (u64::from(sheet.start()?.0) + 1..).zip(rows.into_iter().map(Ok));
    Block::parsed(&found.headings, numbered.skip(found.rows).collect())
}

pub(super) fn open(path: &Path) -> Fallible<Format> {
    let unread = |cause| format!("it is no workbook that can be read ({cause}); unpack it, or save it as CSV");
    let mut sheets = calamine::open_workbook_auto(path).map_err(unread)?.worksheets();
    sheets.sort_by_cached_key(|(_, sheet)| std::cmp::Reverse(sheet.used_cells().count()));
    let tables: Vec<_> = sheets.iter().filter_map(|(name, sheet)| Some((name, block(sheet)?))).collect();
    let is_timed = |block: &Block| block.headings.iter().any(|name| crate::cell::mentions(name, header::TIME_WORDS));
    if let Some((other, _)) = tables.iter().skip(1).find(|(_, block)| block.headings.len() > 1 && is_timed(block)) {
        let first = tables[0].0;
        return Err(
            format!("the sheets `{first}` and `{other}` both hold a table; save each as CSV in one folder").into()
        );
    }
    let mut largest = tables.into_iter().next().map(|(_, block)| block);
    Ok(Box::new(move || Ok(largest.take())))
}
