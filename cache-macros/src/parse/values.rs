//! The values of options. A literal is checked here; any other expression is left to the compiler.

use std::time::Duration;

use proc_macro2::{Literal, Span};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Lit, Pat, Path, Result, Token, UnOp, parse_quote};

use super::remedy;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Strategy {
    #[default]
    Mutex,
    LogicalExpire,
    NeverExpire,
}

impl Strategy {
    pub(crate) fn loads_in_background(self) -> bool {
        self != Self::Mutex
    }
}

impl Parse for Strategy {
    fn parse(input: ParseStream) -> Result<Self> {
        let choices = [
            ("mutex", Self::Mutex),
            ("logical_expire", Self::LogicalExpire),
            ("never_expire", Self::NeverExpire),
        ];
        choice(input, "strategy", choices)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tier {
    #[default]
    Both,
    Redis,
    Local,
}

impl Parse for Tier {
    fn parse(input: ParseStream) -> Result<Self> {
        choice(
            input,
            "tier",
            [("both", Self::Both), ("redis", Self::Redis), ("local", Self::Local)],
        )
    }
}

fn choice<T: Copy>(input: ParseStream, option: &str, choices: [(&str, T); 3]) -> Result<T> {
    let expr: Expr = input.parse()?;
    let quoted = choices.map(|(word, _)| format!("{word:?}"));
    let given = match literal(&expr) {
        Some(Lit::Str(word)) => format!("{:?}", word.value()),
        _ => expr.to_token_stream().to_string(),
    };
    let found = quoted.iter().position(|word| *word == given).map(|index| choices[index].1);
    found.ok_or_else(|| {
        Error::new_spanned(&expr, format!("unknown {option}; {}", remedy(&given, &quoted)))
    })
}

/// A duration option's value.
pub(crate) enum Period {
    Literal(Duration),
    Expression(Box<Expr>),
}

impl Parse for Period {
    fn parse(input: ParseStream) -> Result<Self> {
        let expr: Expr = input.parse()?;
        let duration = match literal(&expr) {
            None if number(&expr).is_none() => return Ok(Self::Expression(Box::new(expr))),
            Some(Lit::Str(text)) if text.value() == "forever" => Some(Duration::MAX),
            Some(Lit::Str(text)) if is_ambiguous(&text.value()) => {
                let [minutes, months] = ["m", "months"].map(|unit| text.value().replace('M', unit));
                let message =
                    format!("`M` could be minutes or months; write {minutes:?} or {months:?}");
                return Err(Error::new_spanned(expr, message));
            }
            Some(Lit::Str(text)) => humantime::parse_duration(&text.value()).ok(),
            // A suffix is a unit that would be ignored, as in `250ms`.
            Some(lit) if !lit.suffix().is_empty() && !is_number_type(lit.suffix()) => None,
            Some(Lit::Int(seconds)) => seconds.base10_parse().ok().map(Duration::from_secs),
            _ => number(&expr).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        };
        duration.map(Self::Literal).ok_or_else(|| {
            let forms = r#"seconds (`30`), a string (`"250ms"`, `"5m"`, `"forever"`)"#;
            Error::new_spanned(expr, format!("not a duration; write {forms} or a `Duration`"))
        })
    }
}

fn is_ambiguous(duration: &str) -> bool {
    duration.contains('M') && humantime::parse_duration(duration).is_ok()
}

fn is_number_type(suffix: &str) -> bool {
    suffix.strip_prefix(['u', 'i', 'f']).is_some_and(|w| w == "size" || w.parse::<u8>().is_ok())
}

pub(crate) struct Bloom {
    pub(crate) items: Expr,
    pub(crate) error: Expr,
}

impl Bloom {
    pub(super) fn new(option: &Ident, settings: Vec<(Ident, Expr)>) -> Result<Self> {
        let (mut items, mut error) = (None, None);
        for (name, value) in settings {
            let earlier = if name == "items" {
                let rule = "`items` is how many keys the filter is for, a whole number above 0";
                items.replace(whole(value, 1, u64::MAX, rule)?)
            } else if name == "error" {
                let rule = "`error` is the share of absent keys let through, above 0 and below 1";
                error.replace(share(value, |error| error > 0.0 && error < 1.0, rule)?)
            } else {
                let remedy = remedy(&name.to_string(), &["items", "error"]);
                return Err(Error::new(name.span(), format!("unknown `bloom` setting; {remedy}")));
            };
            if earlier.is_some() {
                return Err(Error::new(name.span(), format!("`{name}` is given twice; keep one")));
            }
        }
        let no_size = "a filter needs its size, as in `bloom(items = 1_000_000)`";
        Ok(Self {
            items: items.ok_or_else(|| Error::new(option.span(), no_size))?,
            error: error.unwrap_or_else(|| parse_quote!(0.0001)),
        })
    }
}

/// `|reason| output`. It is inlined rather than called, which is what lets `output` await.
pub(crate) struct Fallback {
    pub(crate) reason: Pat,
    pub(crate) output: Expr,
}

impl Parse for Fallback {
    fn parse(input: ParseStream) -> Result<Self> {
        let expr: Expr = input.parse()?;
        match ungrouped(&expr) {
            Expr::Closure(closure) if closure.inputs.len() == 1 => {
                let output = match ungrouped(&closure.body) {
                    Expr::Async(block) => parse_quote!(#block.await),
                    body => body.clone(),
                };
                Ok(Self { reason: closure.inputs[0].clone(), output })
            }
            _ => Err(Error::new_spanned(
                expr,
                "`fallback` is a closure that takes the refusal, as in `fallback = |why| None`",
            )),
        }
    }
}

/// `name` or `Self::name`.
pub(crate) struct EntryName {
    pub(crate) name: Ident,
    pub(crate) on_self: bool,
}

impl Parse for EntryName {
    fn parse(input: ParseStream) -> Result<Self> {
        let on_self = input.parse::<Option<Token![Self]>>()?.is_some();
        if on_self {
            input.parse::<Token![::]>()?;
        }
        let rule = "`entry` names the function to add, as in `entry = product_entry`";
        Ok(Self { name: input.parse().map_err(|_| input.error(rule))?, on_self })
    }
}

pub(super) fn callback(input: ParseStream) -> Result<Expr> {
    let expr: Expr = input.parse()?;
    if literal(&expr).is_some() {
        return Err(Error::new_spanned(expr, "expected a function's path, or a closure"));
    }
    Ok(ungrouped(&expr).clone())
}

pub(super) fn jitter(input: ParseStream) -> Result<Expr> {
    let rule = "`jitter` is a share of the freshness, from 0 to 1";
    share(input.parse()?, |jitter| (0.0..=1.0).contains(&jitter), rule)
}

pub(super) fn version(input: ParseStream) -> Result<Expr> {
    whole(input.parse()?, 0, u32::MAX.into(), "`version` is a whole number that fits a `u32`")
}

pub(super) fn label(input: ParseStream) -> Result<Expr> {
    let expr: Expr = input.parse()?;
    match literal(&expr) {
        Some(Lit::Str(text)) if !text.value().is_empty() => Ok(expr),
        Some(_) => Err(Error::new_spanned(expr, "expected a name, as a string that is not empty")),
        None => Ok(expr),
    }
}

pub(super) fn argument_name(input: ParseStream) -> Result<Ident> {
    if let Some(wildcard) = input.parse::<Option<Token![_]>>()? {
        return Ok(Ident::new("_", wildcard.span));
    }
    let name = Ident::parse_any(input).ok().filter(|_| input.is_empty() || input.peek(Token![,]));
    name.ok_or_else(|| {
        input.error("`skip` takes whole arguments by name; to key on a part of one, use `key(...)`")
    })
}

pub(super) fn setting(input: ParseStream) -> Result<(Ident, Expr)> {
    let name = input.parse()?;
    input.parse::<Token![=]>()?;
    Ok((name, input.parse()?))
}

/// A path, bare or in quotes as serde takes it.
pub(super) fn module_path(input: ParseStream) -> Result<Path> {
    match input.parse::<Option<syn::LitStr>>()? {
        Some(quoted) => quoted.parse(),
        None => input.parse(),
    }
}

pub(super) fn whole(expr: Expr, least: u64, most: u64, rule: &str) -> Result<Expr> {
    let valid = match literal(&expr) {
        Some(Lit::Int(n)) => n.base10_parse().is_ok_and(|n: u64| (least..=most).contains(&n)),
        Some(_) => false,
        None => number(&expr).is_none(),
    };
    if valid { Ok(expr) } else { Err(Error::new_spanned(expr, rule)) }
}

/// An `f64` expression; the literals `0` and `1` become floats.
fn share(expr: Expr, valid: fn(f64) -> bool, rule: &str) -> Result<Expr> {
    match number(&expr) {
        Some(value) if valid(value) => {
            let mut float = Literal::f64_unsuffixed(value);
            float.set_span(expr.span().resolved_at(Span::mixed_site()));
            Ok(parse_quote!(#float))
        }
        None if literal(&expr).is_none() => Ok(expr),
        _ => Err(Error::new_spanned(expr, rule)),
    }
}

fn number(expr: &Expr) -> Option<f64> {
    match ungrouped(expr) {
        Expr::Unary(negated) if matches!(negated.op, UnOp::Neg(_)) => {
            number(&negated.expr).map(|value| -value)
        }
        other => match literal(other)? {
            Lit::Int(value) => value.base10_parse().ok(),
            Lit::Float(value) => value.base10_parse().ok(),
            _ => None,
        },
    }
}

fn literal(expr: &Expr) -> Option<&Lit> {
    match ungrouped(expr) {
        Expr::Lit(literal) => Some(&literal.lit),
        _ => None,
    }
}

/// Looks through the invisible brackets that `macro_rules!` puts around a fragment.
fn ungrouped(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => ungrouped(&group.expr),
        other => other,
    }
}
