//! The list inside `batch(...)`.

use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Result, Token};

use super::remedy;
use super::values::{self, Period};

pub(crate) struct BatchOption {
    /// The argument that holds the ids.
    pub(crate) list: Ident,
    /// What other options call one of them.
    pub(crate) id: Option<Ident>,
    pub(crate) by: Option<Expr>,
    pub(crate) max: Option<Expr>,
    pub(crate) gather: Option<(Ident, Period)>,
}

impl Parse for BatchOption {
    fn parse(input: ParseStream) -> Result<Self> {
        let rule = "`batch` begins with the list of ids, as in `batch(ids)` or `batch(id in ids)`";
        let name = || input.parse::<Ident>().map_err(|error| Error::new(error.span(), rule));
        let (mut list, mut id) = (name()?, None);
        if input.parse::<Option<Token![in]>>()?.is_some() {
            id = Some(std::mem::replace(&mut list, name()?));
        }
        if input.peek(Token![=]) {
            return Err(Error::new(list.span(), rule));
        }
        let mut batch = Self { list, id, by: None, max: None, gather: None };
        while !input.is_empty() {
            input.parse::<Token![,]>()?;
            if !input.is_empty() {
                batch.parse_setting(input)?;
            }
        }
        Ok(batch)
    }
}

impl BatchOption {
    fn parse_setting(&mut self, input: ParseStream) -> Result<()> {
        let name: Ident = input.parse()?;
        let assigned = || input.parse::<Token![=]>().map(|_| input);
        let is_repeated = if name == "by" {
            self.by.replace(values::callback(assigned()?)?).is_some()
        } else if name == "max" {
            let rule = "`max` is the most ids for one run, a whole number above 0";
            self.max
                .replace(values::whole(assigned()?.parse()?, 1, u32::MAX.into(), rule)?)
                .is_some()
        } else if name == "gather" {
            self.gather.replace((name.clone(), assigned()?.parse()?)).is_some()
        } else {
            let remedy = remedy(&name.to_string(), &["by", "max", "gather"]);
            return Err(Error::new(name.span(), format!("unknown `batch` setting; {remedy}")));
        };
        if is_repeated {
            return Err(Error::new(name.span(), format!("`{name}` is given twice; keep one")));
        }
        Ok(())
    }
}
