//! The parts that every page is made of. Whatever is given as text is escaped here.

pub fn escape(text: &str) -> String {
    let escaped =
        |letter: char| if "<>&\"'".contains(letter) { format!("&#{};", letter as u32) } else { letter.into() };
    text.chars().map(escaped).collect()
}

/// The page loads nothing and runs no script, whatever its data holds.
pub fn page(title: &str, lead: &str, body: &str) -> String {
    let (title, lead, style) = (escape(title), escape(lead), include_str!("style.css"));
    format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\
         <title>{title}</title><style>{style}</style>\n<main><h1>{title}</h1><p class=\"lead\">{lead}</p>\n{body}</main></html>\n"
    )
}

pub fn section(title: &str, html: &str) -> String {
    format!("<h2>{}</h2>{html}\n", escape(title))
}

pub fn note(text: &str) -> String {
    format!("<p class=\"note\">{}</p>", escape(text))
}

/// Figures side by side as far as there is room, each a caption and its HTML.
pub fn figures<'a>(figures: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let figure = |(caption, html)| format!("<figure><figcaption>{}</figcaption>{html}</figure>", escape(caption));
    format!("<div class=\"figures\">{}</div>", figures.into_iter().map(figure).collect::<String>())
}

/// Takes the same headings as the [terminal's table](crate::table).
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let row = |tag: &str, cells: Vec<String>| {
        let cell = |(cell, heading): (&String, &&str)| {
            format!("<{tag}{}>{}</{tag}>", if heading.starts_with('>') { " class=\"n\"" } else { "" }, escape(cell))
        };
        format!("<tr>{}</tr>", cells.iter().zip(headings).map(cell).collect::<String>())
    };
    let top = row("th", headings.iter().map(|heading| heading.trim_start_matches('>').into()).collect());
    format!(
        "<div class=\"scroll\"><table>{top}{}</table></div>",
        rows.into_iter().map(|cells| row("td", cells)).collect::<String>()
    )
}

/// A bar for each name, with a label for its value.
pub fn bars(rows: &[(&str, f64, String)]) -> String {
    let most = rows.iter().map(|row| row.1).fold(f64::MIN_POSITIVE, f64::max);
    let bar = |(name, value, label): &(&str, f64, String)| {
        format!(
            "<span>{}</span><i style=\"width:{:.0}%\"></i><span>{}</span>",
            escape(name),
            100.0 * value / most,
            escape(label)
        )
    };
    format!("<div class=\"bars\">{}</div>", rows.iter().map(bar).collect::<String>())
}
