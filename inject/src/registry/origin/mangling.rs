//! Finds the identifiers in a symbol that is mangled by the Itanium C++ ABI, where each follows its length.
//!
//! It is a scanner and no demangler, so it takes linear time whatever the symbol.

/// The identifiers of a kernel's symbol.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Identifiers<'a> {
    /// Its namespaces and its name. A symbol that is not mangled has only a name.
    pub own: Vec<&'a str>,
    /// Those in the types of its template arguments and parameters.
    pub types: Vec<&'a str>,
}

pub fn identifiers(symbol: &str) -> Identifiers<'_> {
    let Some(mangled) = symbol.strip_prefix("_Z") else { return Identifiers { own: vec![symbol], types: Vec::new() } };
    let mut found = Identifiers::default();
    let (is_nested, mut rest) = mangled.strip_prefix('N').map_or((false, mangled), |rest| (true, rest));
    // `L` marks internal linkage.
    while let Some((name, after)) = source_name(rest.strip_prefix('L').unwrap_or(rest)) {
        found.own.push(name);
        rest = after;
        if !is_nested {
            break;
        }
    }
    while !rest.is_empty() {
        rest = match source_name(rest) {
            Some((name, after)) if !is_literal(rest) => {
                found.types.push(name);
                after
            }
            _ => skip_token(rest),
        };
    }
    found
}

fn after_digits(text: &str) -> &str {
    text.trim_start_matches(|c: char| c.is_ascii_digit())
}

/// Splits an identifier and its length off the front.
fn source_name(text: &str) -> Option<(&str, &str)> {
    let rest = after_digits(text);
    rest.split_at_checked(text[..text.len() - rest.len()].parse().ok()?)
}

/// A template argument's value ends with `E`, as in `Li128E`. An identifier that starts with `E` goes on in lower case.
fn is_literal(text: &str) -> bool {
    after_digits(text).strip_prefix('E').is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_lowercase()))
}

/// Skips one character, or a whole token whose digits are no length.
fn skip_token(text: &str) -> &str {
    let mut characters = text.chars();
    let (first, rest) = (characters.next(), characters.as_str());
    match first {
        Some('0'..='9') => after_digits(rest),
        // A substitution, a template's parameter or an array's size: `S1_`, `T0_`, `A16_`.
        Some('S' | 'T' | 'A') => {
            /// No symbol has so many substitutions that their number, in base 36, is longer.
            const MAX_DIGITS: usize = 4;
            let digits = rest.bytes().take(MAX_DIGITS).take_while(|c| c.is_ascii_digit() || c.is_ascii_uppercase());
            rest[digits.count()..].strip_prefix('_').unwrap_or(rest)
        }
        // A value of a built-in type: `Li128E`.
        Some('L') if rest.starts_with(|c: char| c.is_ascii_lowercase()) => after_digits(&rest[1..]),
        _ => rest,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernels_own_names_are_told_from_those_of_its_types() {
        let found = identifiers("_ZN4ours6detail5scaleILi128EL5Order1E8EpilogueS1_A16_fEEvT0_6Params");
        assert_eq!((found.own, found.types), (vec!["ours", "detail", "scale"], vec!["Order", "Epilogue", "Params"]));
        assert_eq!(identifiers("_ZL5scale6Params"), Identifiers { own: vec!["scale"], types: vec!["Params"] });
        assert_eq!(identifiers("scale_2d").own, ["scale_2d"]);
    }

    #[test]
    fn a_damaged_symbol_gives_what_is_whole() {
        for symbol in ["_Z3add99x", "_Z3add1é", "_Z3add99999999999999999999999x", "_Z3addL", "_Z3addS"] {
            assert_eq!(identifiers(symbol), Identifiers { own: vec!["add"], types: Vec::new() });
        }
    }
}
