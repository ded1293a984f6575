//! The parameters of a request.

use std::collections::HashMap;

use pagestall_model::{Name, Span};
use percent_encoding::percent_decode_str;

/// Parses `from` and `to` as the command line does.
pub type ParsePeriod = fn([Option<&str>; 2]) -> Result<Span, String>;

/// The values as they were sent. Those that are empty, as a form's blank fields are, are left out.
pub struct Query<'a>(HashMap<&'a str, &'a str>);

impl<'a> Query<'a> {
    /// An unknown key is refused, since ignoring a misspelt one would answer another question.
    pub fn parse(query: Option<&'a str>, keys: &[&str]) -> Result<Self, String> {
        let mut values = HashMap::new();
        for pair in query
            .unwrap_or_default()
            .split('&')
            .filter(|it| !it.is_empty())
        {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            if !keys.contains(&key) {
                return Err(format!(
                    "there is no parameter {}; use {}",
                    Name::new(key),
                    keys.join(", ")
                ));
            } else if value.contains("%00") {
                return Err(format!(
                    "{key} holds a zero byte, which no name or time does"
                ));
            } else if !value.is_empty() && values.insert(key, value).is_some_and(|it| it != value) {
                return Err(format!("{key} is given twice; give it once"));
            }
        }
        Ok(Self(values))
    }

    pub fn get(&self, key: &str) -> Option<Name> {
        self.decoded(key, " ")
    }

    fn decoded(&self, key: &str, plus: &str) -> Option<Name> {
        let value = self.0.get(key)?.replace('+', plus);
        Some(Name::new(Vec::from_iter(percent_decode_str(&value))))
    }

    pub fn period(&self, parse: ParsePeriod) -> Result<Span, String> {
        // A plus stands for a space, but people paste offsets such as +02:00 without escaping them.
        let ends = ["from", "to"].map(|key| {
            let (proper, pasted) = (
                self.decoded(key, " ")?.text(),
                self.decoded(key, "+")?.text(),
            );
            Some(if parse([Some(&proper), None]).is_ok() {
                proper
            } else {
                pasted
            })
        });
        parse(ends.each_ref().map(Option::as_deref))
    }
}
