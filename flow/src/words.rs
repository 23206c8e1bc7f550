//! Pieces of messages for people.

/// The start of a text that may be very long.
pub fn excerpt(text: &str, letters: usize) -> &str {
    text.char_indices().nth(letters).map_or(text, |(end, _)| &text[..end])
}

/// A count and its noun, such as "1 row" or "2 processes".
pub fn counted(count: impl std::fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    let ending = match () {
        () if count == "1" => "",
        () if noun.ends_with('s') => "es",
        () => "s",
    };
    format!("{count} {noun}{ending}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_is_singular() {
        let counts = [counted(0, "row"), counted(1, "row"), counted("1,001", "row"), counted(2, "process")];
        assert_eq!(counts, ["0 rows", "1 row", "1,001 rows", "2 processes"]);
    }
}
