//! Reads the text of a key back into words.

use super::buffer::PREFIX_WORDS;
use super::word::{Label, Mark, Tag};
use super::{KeyBuffer, text};

/// A digest is `#` and this many hex digits.
const DIGEST_DIGITS: usize = 63;
/// Reading a key's form recurses once for each level.
const MOST_LEVELS: usize = 256;

/// `None` unless `written` is exactly what some words give as text.
pub(super) fn words(written: &str) -> Option<Vec<u64>> {
    let cut = written.rsplit_once('#').and_then(|(start, digits)| Some((start, digest(digits)?)));
    let (mut rest, mut buffer) = (cut.map_or(written, |it| it.0), KeyBuffer::new());
    let (mut levels, mut open) = (0, 0_usize);
    while let Some(first) = rest.chars().next() {
        levels += usize::from("?[(/".contains(first));
        open =
            (open + usize::from("[(".contains(first))).checked_sub("])".contains(first).into())?;
        rest = token(rest, cut.is_some(), &mut buffer).filter(|_| levels <= MOST_LEVELS)?;
    }
    if cut.is_none() && (open > 0 || written.ends_with(['?', '/'])) {
        return None;
    }
    let mut words = buffer.into_words();
    words.extend(cut.iter().flat_map(|it| it.1));
    let mut again = String::new();
    text::write(&words, &mut again);
    (again == written).then_some(words)
}

/// Takes one token or separator off the start of `text`.
fn token<'a>(text: &'a str, is_cut: bool, to: &mut KeyBuffer) -> Option<&'a str> {
    let is_in_word = |it: char| it.is_ascii_alphanumeric() || "_-%".contains(it);
    let (first, rest) = text.split_at_checked(1)?;
    match first {
        ":" | "," | "=" | "/" => {}
        "?" => to.mark(Mark::Some),
        "[" => to.mark(Mark::List),
        "(" => to.mark(Mark::Map),
        "]" | ")" => to.mark(Mark::End),
        "\"" | "b" => {
            let (quoted, rest) = text.trim_start_matches('b').strip_prefix('"')?.split_once('"')?;
            match (first, unescape(quoted)?) {
                ("b", bytes) => to.string(Label::Bytes, &bytes),
                // Where a long key is cut, even a UUID is kept as text.
                (_, bytes) if is_cut && to.len() + 3 > PREFIX_WORDS => {
                    to.string(Label::Text, &bytes);
                }
                (_, bytes) => to.text(&bytes),
            }
            return Some(rest);
        }
        "." | "@" => {
            let (name, rest) = rest.split_at(rest.find(|it| !is_in_word(it)).unwrap_or(rest.len()));
            let variant = if rest.starts_with('/') { Label::Variant } else { Label::UnitVariant };
            to.string(if first == "." { Label::Field } else { variant }, &unescape(name)?);
            return Some(rest);
        }
        _ => {
            let end = text.find(|it| !is_in_word(it) && it != '.').unwrap_or(text.len());
            return scalar(&text[..end], to).map(|()| &text[end..]);
        }
    }
    Some(rest)
}

fn scalar(word: &str, to: &mut KeyBuffer) -> Option<()> {
    match (word, word.parse(), word.parse()) {
        ("unit", ..) => to.mark(Mark::Unit),
        ("false", ..) => to.mark(Mark::False),
        ("true", ..) => to.mark(Mark::True),
        ("none", ..) => to.mark(Mark::None),
        (_, Ok(signed), _) => to.signed_128(signed),
        (_, _, Ok(unsigned)) => to.unsigned_128(unsigned),
        _ => to.float(word.parse().ok()?),
    }
    Some(())
}

fn digest(digits: &str) -> Option<[u64; 4]> {
    let word = |range| u64::from_str_radix(digits.get(range)?, 16).ok();
    (digits.len() == DIGEST_DIGITS).then_some(())?;
    Some([Tag::Digest.with(word(0..15)?), word(15..31)?, word(31..47)?, word(47..63)?])
}

fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(code, 16).ok()?);
        bytes.extend(rest.as_bytes());
    }
    Some(bytes)
}
