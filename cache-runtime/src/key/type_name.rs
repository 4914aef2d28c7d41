//! Reads the name of a type, as a user writes it or as `std::any::type_name` does.

/// The outermost level of a name, without references and lifetimes.
pub(super) enum TypeName<'a> {
    Tuple(Vec<&'a str>),
    /// Or an array, with the type of its members.
    Slice(&'a str),
    /// The last segment, and its generic arguments.
    Path(&'a str, Vec<&'a str>),
}

impl<'a> TypeName<'a> {
    pub(super) fn parse(name: &'a str) -> Self {
        let name = referent(name);
        let inside = |open, close| name.strip_prefix(open)?.strip_suffix(close);
        if let Some(members) = inside('(', ')') {
            return Self::Tuple(split(members, ','));
        }
        if let Some(member) = inside('[', ']') {
            return Self::Slice(split(member, ';').first().unwrap_or(&""));
        }
        let (path, arguments) =
            name.strip_suffix('>').and_then(|it| it.split_once('<')).unwrap_or((name, ""));
        let mut arguments = split(arguments, ',');
        arguments.retain(|argument| !argument.starts_with('\''));
        Self::Path(path.rsplit(':').next().unwrap_or(path).trim(), arguments)
    }
}

/// The name without the references around it, nor the wrapper that marks a part as `Hash`.
pub(super) fn referent(name: &str) -> &str {
    let hashed = name.strip_prefix("cache_runtime::key::identity::Hashed<");
    if let Some(part) = hashed.and_then(|it| it.strip_suffix('>')) {
        return referent(part.trim_start_matches("'_, "));
    }
    let Some(name) = name.trim().strip_prefix('&').map(str::trim) else { return name.trim() };
    let after_lifetime = name.strip_prefix('\'').and_then(|it| it.split_once(' '));
    let name = after_lifetime.map_or(name, |(_, rest)| rest);
    referent(name.strip_prefix("mut ").unwrap_or(name))
}

/// Splits at the separators outside brackets.
fn split(list: &str, separator: char) -> Vec<&str> {
    let mut depth = 0_usize;
    let members = list.split(|character| {
        match character {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && character == separator
    });
    members.map(str::trim).filter(|member| !member.is_empty()).collect()
}
