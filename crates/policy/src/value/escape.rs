//! Makes text from outside safe to show. Names, tags and paths are stored and compared as they
//! were given, and escaped only on their way to a terminal or a log.

use std::fmt::Display;

/// Whether `c` can steer a terminal, start a line, reorder the text around it, or hide in it.
/// The joiners U+200C and U+200D are safe: some scripts and emoji cannot be written without them.
fn needs_escape(c: char) -> bool {
    let separates_lines = matches!(c, '\u{2028}' | '\u{2029}');
    let sets_direction = matches!(
        c,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    let is_invisible = matches!(
        c,
        '\u{200b}' | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}'
            | '\u{e0000}'..='\u{e007f}'
    );
    c.is_control() || separates_lines || sets_direction || is_invisible
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if needs_escape(c) { escaped += &spell(c) } else { escaped.push(c) }
    }
    escaped
}

/// `text` on one line, with escapes such as `\n` and `\u{202e}`.
pub fn printable(text: impl Display) -> String {
    escape(&text.to_string(), |c| c.escape_default().to_string())
}

/// One line of JSON with the same characters escaped. It parses to the same value.
pub fn printable_json(json: &str) -> String {
    escape(json, |c| c.encode_utf16(&mut [0; 2]).iter().map(|it| format!("\\u{it:04x}")).collect())
}

/// The start of `text`, quoted and escaped.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(70) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unsafe_characters_are_spelt_out_and_all_scripts_stay() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}é"), r"a\u{1b}[2J\n\u{9b}é");
        assert_eq!(printable("\u{2028}\u{202e}\u{2066}"), r"\u{2028}\u{202e}\u{2066}");
        let words = "规则 שלום می\u{200c}شود 👩\u{200d}💻 \\n";
        assert_eq!(printable(words), words);
    }

    #[test]
    fn no_form_lets_one_through_and_json_keeps_its_value() {
        for c in ('\0'..=char::MAX).filter(|c| needs_escape(*c)) {
            let text = format!("\\{c}\"");
            let json = printable_json(&serde_json::to_string(&text).unwrap());
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
            assert!([json, printable(&text), quoted(&text)].concat().is_ascii(), "{c:?}");
        }
    }
}
