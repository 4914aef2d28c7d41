//! The list inside `#[cached(...)]`.

use proc_macro2::TokenStream;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::{Error, Expr, Ident, LitBool, Path, Result, Token, token};

use super::values::{self, Bloom, EntryName, Fallback, Period, Strategy, Tier};
use super::{BatchOption, remedy};

/// Each option, as an error shows it to someone who wrote it in another form.
const USAGE: [(&str, &str); 31] = [
    ("strategy", r#"strategy = "logical_expire""#),
    ("ttl", "ttl = 30"),
    ("max_stale", r#"max_stale = "5m""#),
    ("stale_if_error", r#"stale_if_error = "1h""#),
    ("refresh_every", r#"refresh_every = "5m""#),
    ("null_ttl", "null_ttl = 5"),
    ("jitter", "jitter = 0.1"),
    ("ttl_from", "ttl_from = |value| value.lifetime"),
    ("skip", "skip(db, self)"),
    ("key", "key(self.tenant, id)"),
    ("batch", "batch(ids)"),
    ("secret", "secret"),
    ("name", r#"name = "product""#),
    ("version", "version = 2"),
    ("tags", r#"tags("catalog", ("shop", shop_id))"#),
    ("tags_from", r#"tags_from = |page| page.iter().map(|it| ("product", it.id))"#),
    ("propagate", "propagate = false"),
    ("tier", r#"tier = "local""#),
    ("weigh", "weigh = |value| value.len()"),
    ("verify", "verify = false"),
    ("clone_error", "clone_error = |error| copy(error)"),
    ("error_ttl", "error_ttl = 1"),
    ("origin", r#"origin = "db""#),
    ("failure_if", "failure_if = |error| error.is_outage()"),
    ("gone_if", "gone_if = |error| error.is_not_found()"),
    ("timeout", "timeout = 2"),
    ("fallback", "fallback = |why| None"),
    ("valid_if", "valid_if = id > 0"),
    ("bloom", "bloom(items = 1_000_000, error = 0.0001)"),
    ("entry", "entry = product_entry"),
    ("crate", "crate = ::my_cache"),
];

/// What the user wrote, each option valid by itself.
#[derive(Default)]
pub(crate) struct Options {
    given: Vec<Ident>,
    pub(crate) strategy: Strategy,
    /// The options whose value is a duration, which `Timing` has under the same names.
    pub(crate) periods: Vec<(Ident, Period)>,
    pub(crate) jitter: Option<Expr>,
    /// The options whose value is a function, which `Traits` has under the same names.
    pub(crate) callbacks: Vec<(Ident, Expr)>,
    pub(crate) skip: Vec<Ident>,
    pub(crate) key: Option<Vec<Expr>>,
    pub(crate) batch: Option<BatchOption>,
    pub(crate) secret: bool,
    pub(crate) name: Option<Expr>,
    pub(crate) version: Option<Expr>,
    pub(crate) tags: Vec<Expr>,
    pub(crate) propagate: Option<bool>,
    pub(crate) tier: Tier,
    pub(crate) unverified: bool,
    pub(crate) origin: Option<Expr>,
    pub(crate) fallback: Option<Fallback>,
    pub(crate) valid_if: Option<Expr>,
    pub(crate) bloom: Option<Bloom>,
    pub(crate) entry: Option<EntryName>,
    pub(crate) runtime: Option<Path>,
}

impl Options {
    pub(crate) fn parse(tokens: TokenStream) -> Result<Self> {
        let list = |input: ParseStream| {
            let mut options = Self::default();
            while !input.is_empty() {
                options.parse_one(input)?;
                if !input.is_empty() {
                    input.parse::<Token![,]>()?;
                }
            }
            Ok(options)
        };
        list.parse2(tokens)
    }

    /// The option's name where the user wrote it, if they did.
    pub(crate) fn given(&self, option: &str) -> Option<&Ident> {
        self.given.iter().find(|name| *name == option)
    }

    pub(crate) fn gathers(&self) -> bool {
        self.periods.iter().any(|(option, _)| option == "gather")
    }

    /// The expressions that can name the function's arguments, but for the key's, which the model has.
    pub(crate) fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let fallback = self.fallback.as_mut().map(|fallback| &mut fallback.output);
        self.tags.iter_mut().chain(&mut self.valid_if).chain(fallback)
    }

    fn parse_one(&mut self, input: ParseStream) -> Result<()> {
        let name = Ident::parse_any(input)
            .map_err(|_| input.error("expected the name of an option, as in `ttl = 30`"))?;
        let text = name.to_string();
        let Some((_, usage)) = USAGE.iter().find(|(option, _)| *option == text) else {
            let remedy = remedy(&text, &USAGE.map(|(option, _)| option));
            return Err(Error::new(name.span(), format!("unknown option `{text}`; {remedy}")));
        };
        if self.given(&text).is_some() {
            return Err(Error::new(name.span(), format!("`{text}` is given twice; keep one")));
        }
        self.given.push(name.clone());

        let value = Value { input, name: &name, usage };
        match text.as_str() {
            "strategy" => self.strategy = value.assigned(Strategy::parse)?,
            "ttl" | "max_stale" | "stale_if_error" | "refresh_every" | "null_ttl" | "error_ttl"
            | "timeout" => self.periods.push((name.clone(), value.assigned(Period::parse)?)),
            "ttl_from" | "tags_from" | "weigh" | "clone_error" | "failure_if" | "gone_if" => {
                self.callbacks.push((name.clone(), value.assigned(values::callback)?));
            }
            "jitter" => self.jitter = Some(value.assigned(values::jitter)?),
            "skip" => self.skip = value.list(values::argument_name)?,
            "key" => self.key = Some(value.list(Expr::parse)?),
            "batch" => {
                let mut batch = value.enclosed(BatchOption::parse)?;
                self.periods.extend(batch.gather.take());
                self.batch = Some(batch);
            }
            "secret" => self.secret = value.flag()?,
            "name" => self.name = Some(value.assigned(values::label)?),
            "version" => self.version = Some(value.assigned(values::version)?),
            "tags" => self.tags = value.list(Expr::parse)?,
            "propagate" => self.propagate = Some(value.flag()?),
            "tier" => self.tier = value.assigned(Tier::parse)?,
            "verify" => self.unverified = !value.flag()?,
            "origin" => self.origin = Some(value.assigned(values::label)?),
            "fallback" => self.fallback = Some(value.assigned(Fallback::parse)?),
            "valid_if" => self.valid_if = Some(value.assigned(Expr::parse)?),
            "bloom" => self.bloom = Some(Bloom::new(&name, value.list(values::setting)?)?),
            "entry" => self.entry = Some(value.assigned(EntryName::parse)?),
            "crate" => self.runtime = Some(value.assigned(values::module_path)?),
            _ => unreachable!("every option in USAGE has an arm"),
        }
        Ok(())
    }
}

/// What follows an option's name.
struct Value<'a> {
    input: ParseStream<'a>,
    name: &'a Ident,
    usage: &'a str,
}

impl Value<'_> {
    fn misused(&self) -> Error {
        Error::new(self.name.span(), format!("write this option as in `{}`", self.usage))
    }

    fn at_end(&self) -> bool {
        self.input.is_empty() || self.input.peek(Token![,])
    }

    fn assigned<T>(&self, parse: fn(ParseStream) -> Result<T>) -> Result<T> {
        if self.input.parse::<Option<Token![=]>>()?.is_none() || self.at_end() {
            return Err(self.misused());
        }
        parse(self.input)
    }

    fn list<T>(&self, parse: fn(ParseStream) -> Result<T>) -> Result<Vec<T>> {
        self.enclosed(|items| Ok(items.parse_terminated(parse, Token![,])?.into_iter().collect()))
    }

    fn enclosed<T>(&self, parse: impl FnOnce(ParseStream) -> Result<T>) -> Result<T> {
        if !self.input.peek(token::Paren) {
            return Err(self.misused());
        }
        let items;
        syn::parenthesized!(items in self.input);
        parse(&items)
    }

    fn flag(&self) -> Result<bool> {
        Ok(self.at_end() || self.assigned(LitBool::parse)?.value)
    }
}
