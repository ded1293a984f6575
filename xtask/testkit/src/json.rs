//! JSON that is read by dotted paths, and fails with the path and the document.

use std::fmt;

use serde_json::Value;

#[derive(Clone, PartialEq)]
pub struct Json(pub Value);

impl Json {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        match serde_json::from_str(text) {
            Ok(value) => Self(value),
            Err(error) => panic!("not JSON ({error}): {text}"),
        }
    }

    /// The value at a path such as `files.0.inode`, which must exist.
    #[track_caller]
    pub fn at(&self, path: &str) -> &Value {
        match self.0.pointer(&format!("/{}", path.replace('.', "/"))) {
            Some(value) => value,
            None => panic!("no {path} in {self}"),
        }
    }

    #[track_caller]
    pub fn number(&self, path: &str) -> f64 {
        self.expect(path, "a number", Value::as_f64)
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> &str {
        self.expect(path, "text", Value::as_str)
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Self> {
        let items = self.expect(path, "a list", Value::as_array);
        items.iter().cloned().map(Self).collect()
    }

    /// The sum of an object's numbers.
    #[track_caller]
    pub fn total(&self, path: &str) -> f64 {
        let parts = self.expect(path, "an object", Value::as_object);
        parts.values().filter_map(Value::as_f64).sum()
    }

    /// The entry of a list whose `key` is `value`.
    #[track_caller]
    pub fn find(&self, list: &str, key: &str, value: impl Into<Value>) -> Option<Self> {
        let value = value.into();
        let entries = self.expect(list, "a list", Value::as_array);
        let found = entries.iter().find(|entry| entry[key] == value);
        found.cloned().map(Self)
    }

    /// Like [`Self::find`], for an entry that must be there.
    #[track_caller]
    pub fn entry(&self, list: &str, key: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        match self.find(list, key, value.clone()) {
            Some(entry) => entry,
            None => panic!("{list} has none with {key} {value}: {}", self.at(list)),
        }
    }

    #[track_caller]
    fn expect<'a, T>(&'a self, path: &str, kind: &str, read: fn(&'a Value) -> Option<T>) -> T {
        match read(self.at(path)) {
            Some(value) => value,
            None => panic!("{path} is not {kind} in {self}"),
        }
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
