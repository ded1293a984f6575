//! Shortens a demangled symbol to the name of its function.

use super::Name;

/// How the C++ demangler introduces code that the compiler made from a function or for a variable.
#[rustfmt::skip]
const DERIVED: &[&str] = &[
    "transaction clone for ", "non-transaction clone for ", "TLS wrapper function for ", "TLS init function for ",
    "invocation function for block in ", "global constructors keyed to ", "global destructors keyed to ",
];
const THUNK: &str = "{virtual override thunk(";

/// What compilers append, with a dot and a number, to the name of a C function that they copy or split.
const CLONES: &[&str] = &["isra", "part", "constprop", "lto_priv", "llvm", "cold"];

/// The operators that would be taken for brackets. The longest come first.
#[rustfmt::skip]
const OPERATORS: &[&str] = &[
    "<=>", "<<=", ">>=", "->*", "()", "<<", ">>", "<=", ">=", "->", "<", ">",
];
const QUALIFIERS: &[&str] = &[" const", " volatile", " restrict", " &&", " &"];

/// Whether a frame stands in for a function whose name is not known, as `[libc.so.6]` does.
pub fn is_nameless(frame: &Name) -> bool {
    frame.bytes().starts_with(b"[")
}

/// A function's name without types: those of its arguments, its result, its trait and its generics.
/// A thunk or a clone has the name of the function that it stands for.
pub fn short_name(name: &Name) -> String {
    let text = name.text().replace("(anonymous namespace)::", "");
    if has_no_types(&text) {
        return text;
    }
    let function = original(&text);
    let words = words_without_types(function);
    let mut words = words.iter().rev().filter(|it| !it.is_empty());
    // The name comes just before the arguments. Generated code may have words of any kind around it.
    let is_name = |word: &&String| function.contains('(') || word.contains([':', '.']);
    let word = words.clone().find(is_name).or_else(|| words.next());
    match word.map(|it| it.trim_start_matches(['&', '*'])) {
        None | Some("") => text,
        // The demangler prints `operator""_kb` as `operator_kb::operator ""`.
        Some(word) => match word.strip_suffix("::operator \"\"") {
            Some(literal) => literal.replace("operator", "operator\"\""),
            None => word.to_owned(),
        },
    }
}

/// Whether this is a placeholder, or a function of Python, JavaScript or Go.
fn has_no_types(text: &str) -> bool {
    let line = text.rsplit_once(':').map(|(_, it)| it.parse::<u32>());
    // In C++, a slash is an operator: the function itself, or one within its types.
    let has_path = text.split_once('/').is_some_and(|(before, _)| {
        !(before.ends_with("operator") || before.contains(['<', '(']) && text.contains("::"))
    });
    matches!(line, Some(Ok(_)))
        || has_path
        || text.starts_with('[')
        || text.starts_with("py::")
        || text.contains(".(*")
}

/// The function from which the compiler derived this one, if it did.
fn original(text: &str) -> &str {
    let mut text = text.split_once(" [clone ").map_or(text, |it| it.0);
    if let Some(thunk) = text
        .strip_prefix(THUNK)
        .and_then(|it| it.strip_suffix(")}"))
    {
        text = thunk;
        while text.starts_with('{')
            && let Some((_offset, rest)) = text.split_once(")}, ")
        {
            text = rest;
        }
    }
    let derived = DERIVED.iter().find_map(|it| text.strip_prefix(it));
    text = derived.unwrap_or(text);
    while let Some(rest) = without_clone_suffix(text) {
        text = rest;
    }
    text
}

fn without_clone_suffix(text: &str) -> Option<&str> {
    let (rest, last) = text.rsplit_once('.')?;
    if last == "cold" {
        return Some(rest);
    }
    let (rest, kind) = rest.rsplit_once('.')?;
    (CLONES.contains(&kind) && last.parse::<u64>().is_ok()).then_some(rest)
}

/// Splits `text` at its spaces, and leaves out what is in parentheses, angle brackets and ABI tags.
fn words_without_types(text: &str) -> Vec<String> {
    let (mut words, mut word) = (Vec::new(), String::new());
    // Rust's `<Type as Trait>::method` keeps its type.
    let (mut depth, mut in_type) = (0_usize, text.starts_with('<'));
    // The spaces in `operator new` and `{unnamed type#1}` are part of the name.
    let mut keeps_spaces = false;
    let mut at = usize::from(in_type);
    while let Some(c) = text[at..].chars().next() {
        let (before, rest) = text.split_at(at);
        let mut used = c.len_utf8();
        let is_operator =
            (before.strip_suffix("operator")).is_some_and(|it| !it.ends_with(is_in_identifier));
        let symbol = is_operator.then(|| OPERATORS.iter().find(|it| rest.starts_with(**it)));
        keeps_spaces |= depth == 0 && (is_operator && c == ' ' || c == '{');
        match c {
            _ if let Some(Some(symbol)) = symbol => {
                if depth == 0 {
                    word += symbol;
                }
                used = symbol.len() + usize::from(rest[symbol.len()..].starts_with(" <"));
            }
            '[' if rest.starts_with("[abi:") => used = rest.find(']').map_or(1, |end| end + 1),
            '-' if rest.starts_with("->") => used = 2,
            '<' if depth > 0 && is_less_than(before, rest) => {
                used = if rest.starts_with("<<") { 2 } else { 1 }
            }
            '>' if depth > 0 && is_greater_or_shift(before, rest) => used = 2,
            '>' if depth == 0 => in_type = false,
            '>' => depth -= 1,
            ' ' if depth == 0 && in_type && rest.starts_with(" as ") => {
                (depth, in_type) = (1, false)
            }
            '<' | '(' => {
                if depth == 0 {
                    word.truncate(word.trim_end_matches("::").len());
                    keeps_spaces &= c == '<';
                }
                match c {
                    '<' => depth += 1,
                    _ => used = length_of_parentheses(rest),
                }
            }
            ' ' if depth == 0 && !keeps_spaces => match qualifier(rest) {
                Some(qualifier) => used = qualifier.len(),
                None => words.push(std::mem::take(&mut word)),
            },
            _ if depth == 0 => {
                word.push(c);
                keeps_spaces &= c != '}';
            }
            _ => {}
        }
        at += used;
    }
    words.push(word);
    words
}

fn is_in_identifier(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Whether the `<` that begins `rest` is in an expression among a template's arguments, where it
/// opens nothing.
fn is_less_than(before: &str, rest: &str) -> bool {
    let follows_operand = before.ends_with([')', '}']) && !before.ends_with("operator()");
    follows_operand
        || rest.starts_with("<=")
        || before.ends_with(is_in_identifier) && rest.starts_with("<<")
}

/// Likewise for `>=` and `>>`. The demangler puts a plain `>` in parentheses.
fn is_greater_or_shift(before: &str, rest: &str) -> bool {
    rest.starts_with(">=") && !rest.starts_with(">==")
        || before.ends_with(')') && rest.starts_with(">>(")
}

/// The length of the parentheses that `text` begins with.
fn length_of_parentheses(text: &str) -> usize {
    let mut depth = 0;
    let end = text.bytes().position(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth == 0
    });
    end.map_or(text.len(), |end| end + 1)
}

/// The qualifier of a method or a type that `text` begins with.
fn qualifier(text: &str) -> Option<&'static str> {
    let begins = |it: &&str| {
        text.strip_prefix(it)
            .is_some_and(|rest| !rest.starts_with(is_in_identifier))
    };
    QUALIFIERS.iter().copied().find(begins)
}

#[cfg(test)]
mod tests;
