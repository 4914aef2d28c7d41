//! Whether a value came back from serde as it went in.

use std::fmt::{Debug, Write};

/// `None` when `original` is not even equal to itself, as with a NaN: ask [`same_by_debug`].
#[expect(clippy::eq_op, reason = "this is how a NaN shows")]
pub fn same_by_eq<V: PartialEq>(original: &V, decoded: &V) -> Option<bool> {
    if original == decoded { Some(true) } else { (original == original).then_some(false) }
}

/// Compares what `Debug` prints, blind only to the order within maps and sets.
pub fn same_by_debug<V: Debug>(original: &V, decoded: &V) -> bool {
    same_text(original, decoded)
}

fn same_text(original: &dyn Debug, decoded: &dyn Debug) -> bool {
    let print = |value: &dyn Debug| {
        let mut text = String::new();
        write!(text, "{value:?}").is_ok().then_some(text)
    };
    let (Some(original), Some(decoded)) = (print(original), print(decoded)) else { return false };
    original == decoded
        || original.len() == decoded.len()
            && sorted(&original).is_some_and(|original| Some(original) == sorted(&decoded))
}

/// What stands between a pair of brackets.
struct Group {
    /// A map or a set. A struct has a space after its brace.
    unordered: bool,
    members: Vec<String>,
    current: String,
}

impl Group {
    fn new(unordered: bool) -> Self {
        Self { unordered, members: Vec::new(), current: String::new() }
    }

    fn finish(mut self) -> String {
        self.members.push(self.current);
        self.members.sort_unstable();
        self.members.join(", ")
    }
}

/// The text with each map and set sorted; `None` if its brackets or quotes do not pair up.
fn sorted(mut text: &str) -> Option<String> {
    let mut enclosing = Vec::new();
    let mut group = Group::new(false);
    while !text.is_empty() {
        let piece;
        (piece, text) = text.split_at(piece_length(text)?);
        match piece {
            "{" | "[" | "(" => {
                group.current.push_str(piece);
                let inner = Group::new(piece == "{" && !text.starts_with(' '));
                enclosing.push(std::mem::replace(&mut group, inner));
            }
            "}" | "]" | ")" => {
                let inner = std::mem::replace(&mut group, enclosing.pop()?);
                group.current.extend([&inner.finish(), piece]);
            }
            ", " if group.unordered => group.members.push(std::mem::take(&mut group.current)),
            _ => group.current.push_str(piece),
        }
    }
    enclosing.is_empty().then(|| group.finish())
}

/// The bytes in the next string literal, character literal, separator or other character.
fn piece_length(text: &str) -> Option<usize> {
    match text.as_bytes() {
        [b'"', rest @ ..] => {
            let mut escaped = false;
            let closes = |&byte: &u8| {
                let closes = byte == b'"' && !escaped;
                escaped = byte == b'\\' && !escaped;
                closes
            };
            rest.iter().position(closes).map(|inside| inside + 2)
        }
        [b'\'', b'\\', _, b'\'', ..] => Some(4),
        [b'\'', _, b'\'', ..] => Some(3),
        [b',', b' ', ..] => Some(2),
        _ => text.chars().next().map(char::len_utf8),
    }
}
