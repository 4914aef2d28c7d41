//! Renders a key's words as text: `42:"a%20b":[1,2]:(.id=7):?@Red`.

use std::fmt::{self, Write};

use smallvec::SmallVec;

use super::token::{Token, Tokens};
use super::word::{Label, Mark, TAG_BITS, TAG_MASK, Tag};

pub(super) fn write(words: &[u64], out: &mut String) {
    if let &[word] = words
        && word & TAG_MASK == Tag::Small as u64
    {
        // Most keys are one id.
        return out.push_str(itoa::Buffer::new().format(word.cast_signed() >> TAG_BITS));
    }
    // Writing to a `String` cannot fail.
    let _ = write_tokens(words, out);
}

/// Where the next token stands, which decides the separator before it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Part,
    Item,
    Name,
    Value,
}

fn write_tokens(words: &[u64], out: &mut String) -> fmt::Result {
    let mut tokens = Tokens::new(words);
    let mut enclosing = SmallVec::<[Position; 16]>::new();
    let mut place = Position::Part;
    let mut separator = "";
    for token in tokens.by_ref() {
        if !matches!(token, Token::Mark(Mark::End) | Token::Digest(_)) {
            out.push_str(std::mem::take(&mut separator));
        }
        write_token(&token, place, out)?;
        match token {
            Token::Mark(Mark::Some) | Token::String(Label::Variant, _) => continue,
            Token::Mark(open @ (Mark::List | Mark::Map)) => {
                enclosing.push(place);
                place = if open == Mark::List { Position::Item } else { Position::Name };
                continue;
            }
            Token::Mark(Mark::End) => place = enclosing.pop().unwrap_or(Position::Part),
            _ => {}
        }
        (separator, place) = match place {
            Position::Part => (":", Position::Part),
            Position::Item => (",", Position::Item),
            Position::Name => ("=", Position::Value),
            Position::Value => (",", Position::Name),
        };
    }
    tokens.rest().iter().try_for_each(|word| write!(out, "!{word:x}"))
}

fn write_token(token: &Token, place: Position, out: &mut String) -> fmt::Result {
    match token {
        Token::Signed(value) => match i64::try_from(*value) {
            Ok(narrow) => write!(out, "{narrow}"),
            Err(_) => write!(out, "{value}"),
        },
        Token::Unsigned(value) => write!(out, "{value}"),
        // `Debug` always writes a point or an exponent, so no float reads as an integer.
        Token::Float(value) => write!(out, "{value:?}"),
        Token::Mark(mark) => out.write_str(match mark {
            Mark::Unit => "unit",
            Mark::False => "false",
            Mark::True => "true",
            Mark::None => "none",
            Mark::Some => "?",
            Mark::List => "[",
            Mark::Map => "(",
            Mark::End if place == Position::Item => "]",
            Mark::End => ")",
        }),
        Token::String(label, bytes) => {
            let (before, keep, after): (_, fn(char) -> bool, _) = match label {
                Label::Text => ("\"", stays_in_quotes, "\""),
                Label::Bytes => ("b\"", stays_in_quotes, "\""),
                Label::Field => (".", stays_in_name, ""),
                Label::UnitVariant => ("@", stays_in_name, ""),
                Label::Variant => ("@", stays_in_name, "/"),
            };
            out.push_str(before);
            write_escaped(bytes, keep, out)?;
            out.write_str(after)
        }
        Token::Digest([first, rest @ ..]) => {
            write!(out, "#{first:015x}")?;
            rest.iter().try_for_each(|word| write!(out, "{word:016x}"))
        }
    }
}

fn write_escaped(bytes: &[u8], keep: fn(char) -> bool, out: &mut String) -> fmt::Result {
    let escape = |bytes: &[u8], out: &mut String| {
        bytes.iter().try_for_each(|byte| write!(out, "%{byte:02X}"))
    };
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if keep(character) {
                out.push(character);
            } else {
                escape(character.encode_utf8(&mut [0; 4]).as_bytes(), out)?;
            }
        }
        escape(chunk.invalid(), out)?;
    }
    Ok(())
}

/// Braces would be a Cluster hash tag. The ranges are spelled out because Unicode's classes change
/// between Rust releases, and every build must give a key the same text.
fn stays_in_quotes(character: char) -> bool {
    !matches!(
        character,
        '"' | '%'
            | '{'
            | '}'
            | '\0'..=' '
            | '\u{7f}'..='\u{a0}'
            | '\u{61c}'
            | '\u{1680}'
            | '\u{2000}'..='\u{206f}'
            | '\u{3000}'
            | '\u{feff}'
    )
}

fn stays_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}
