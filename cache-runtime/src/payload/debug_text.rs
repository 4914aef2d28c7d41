//! Reads what `Debug` prints: structs, their fields, and the members of maps and sets.

use std::fmt::{Debug, Write};

/// `None` if its `Debug` fails.
pub(super) fn print(value: &dyn Debug, room: usize) -> Option<String> {
    let mut text = String::with_capacity(room);
    write!(text, "{value:?}").is_ok().then_some(text)
}

/// The text in string literals, character literals, separators, words and other characters. It ends
/// early at a quote that is not closed.
fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let piece;
        (piece, text) = text.split_at(piece_length(text)?);
        Some(piece)
    })
}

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
        [b'\'', _, b'\'', ..] | [b' ', b'{', b' ', ..] => Some(3),
        [b',' | b':', b' ', ..] => Some(2),
        _ => match text.find(|it| !is_in_word(it)) {
            Some(0) => text.chars().next().map(char::len_utf8),
            end => end.or(Some(text.len())).filter(|&end| end > 0),
        },
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The text with each map and set sorted; `None` if its brackets or quotes do not pair up.
pub(super) fn sorted(text: &str) -> Option<String> {
    /// What stands between a pair of brackets.
    #[derive(Default)]
    struct Group {
        is_unordered: bool,
        members: Vec<String>,
        current: String,
    }
    let (mut enclosing, mut group, mut read) = (Vec::new(), Group::default(), 0);
    for piece in pieces(text) {
        read += piece.len();
        match piece {
            "{" | " { " | "[" | "(" => {
                group.current.push_str(piece);
                let inner = Group { is_unordered: piece == "{", ..Group::default() };
                enclosing.push(std::mem::replace(&mut group, inner));
            }
            "}" | "]" | ")" => {
                let mut inner = std::mem::replace(&mut group, enclosing.pop()?);
                inner.members.push(inner.current);
                inner.members.sort_unstable();
                group.current.extend([&inner.members.join(", "), piece]);
            }
            ", " if group.is_unordered => group.members.push(std::mem::take(&mut group.current)),
            _ => group.current.push_str(piece),
        }
    }
    (enclosing.is_empty() && read == text.len()).then_some(group.current)
}

/// A struct or a variant, as it was printed once.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Printed<'a> {
    pub(super) name: &'a str,
    /// Those of a tuple struct are empty. A `PhantomData` is none.
    pub(super) fields: Vec<&'a str>,
    /// Those of them that hold a struct, a map or a variant, and so could be flattened.
    pub(super) compound: Vec<&'a str>,
}

/// Visits each one that ends in `text`, and returns those that are still open, outermost first.
pub(super) fn structs<'a>(text: &'a str, mut visit: impl FnMut(&Printed<'a>)) -> Vec<Printed<'a>> {
    // With `None` for any other bracket, and beside each, whether its fields have names.
    let mut open: Vec<Option<(Printed<'a>, bool)>> = Vec::new();
    let (mut last, mut before_last) = ("", "");
    for piece in pieces(text) {
        let follows_name = last.starts_with(|it: char| it.is_alphabetic() || it == '_');
        if let ("{" | " { " | "(" | "None", Some(Some((it, true)))) = (piece, open.last_mut()) {
            it.compound.extend(it.fields.last());
        }
        match (piece, open.last_mut()) {
            (" { " | "(", _) if follows_name => {
                let fields = if piece == "(" { vec![""] } else { Vec::new() };
                open.push(Some((
                    Printed { name: last, fields, compound: Vec::new() },
                    piece != "(",
                )));
            }
            ("{" | " { " | "[" | "(", _) => open.push(None),
            ("}" | "]" | ")", _) => open.pop().flatten().iter().for_each(|(it, _)| visit(it)),
            (": ", Some(Some((it, true))))
                if follows_name && matches!(before_last, " { " | ", ") =>
            {
                it.fields.push(last);
            }
            (", ", Some(Some((it, false)))) => it.fields.push(""),
            ("PhantomData", Some(Some((it, _)))) => _ = it.fields.pop(),
            _ => {}
        }
        (before_last, last) = (last, piece);
    }
    open.into_iter().flatten().map(|(printed, _)| printed).collect()
}

impl Printed<'_> {
    /// As a log names one of its fields.
    pub(super) fn path(&self, field: Option<&str>) -> String {
        match field {
            Some("") | None => self.name.to_owned(),
            Some(field) => format!("{}.{field}", self.name),
        }
    }
}
