//! Splitting a file of the table into rows, which each parser does first.

/// The rows of a table file: comments and blank lines dropped, indented lines joined to the last.
pub fn rows(text: &str) -> Vec<String> {
    let mut rows: Vec<String> = Vec::new();
    for line in text.lines() {
        let content = line.trim();
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        match rows.last_mut() {
            Some(row) if line.starts_with(' ') => *row = format!("{row} {content}"),
            _ => rows.push(content.to_owned()),
        }
    }
    rows
}
