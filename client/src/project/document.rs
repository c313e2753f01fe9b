//! A TOML file that people write, as JSON. Its keys count in any letter case.

use std::path::Path;

use mlpkg_index::{Context, Error, ErrorKind, Result, text};
use mlpkg_system::user_file;
use serde_json::{Map, Value as Json};
use toml_edit::{DocumentMut, Item, Value};

/// `[Project]` and `[project.scripts]` make one table.
fn insert(table: &mut Map<String, Json>, key: String, value: Json) {
    let twin =
        table.iter_mut().find(|(own, _)| own.eq_ignore_ascii_case(&key)).and_then(|(_, own)| own.as_object_mut());
    match (twin, value) {
        (Some(twin), Json::Object(more)) => {
            for (key, value) in more {
                insert(twin, key, value);
            }
        }
        (_, value) => drop(table.insert(key, value)),
    }
}

/// A number keeps its spelling, so that `3.10` does not become 3.1.
fn to_json(item: &Item) -> Json {
    match (item.as_table_like(), item.as_value()) {
        (Some(table), _) => {
            let mut all = Map::new();
            for (key, item) in table.iter() {
                insert(&mut all, key.to_owned(), to_json(item));
            }
            all.into()
        }
        (_, Some(Value::Array(list))) => list.iter().map(|value| to_json(&value.into())).collect(),
        (_, Some(Value::String(text))) => text.value().as_str().into(),
        (_, Some(other)) => other.to_string().split('#').next().unwrap_or_default().trim().into(),
        (None, None) => {
            item.as_array_of_tables().into_iter().flatten().map(|table| to_json(&Item::Table(table.clone()))).collect()
        }
    }
}

pub(crate) fn parse(text: &str) -> Result<Json> {
    Ok(to_json(text.parse::<DocumentMut>()?.as_item()))
}

/// Says of any failure that it is the user's to mend, and in which file.
pub(crate) fn reading<T>(file: &Path, read: impl FnOnce() -> Result<T>) -> Result<T> {
    read().context(|| format!("cannot read {}", file.display())).map_err(|error| error.with_kind(ErrorKind::Usage))
}

pub(super) fn read(file: &Path) -> Result<Json> {
    reading(file, || parse(&text::decode(&user_file::read(file)?)?))
}

/// `path` is keys joined by dots. It gives null where there is no such key.
pub(crate) fn at<'a>(document: &'a Json, path: &str) -> &'a Json {
    let step = |table: &'a Json, key: &str| {
        table.as_object()?.iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    };
    path.split('.').try_fold(document, step).unwrap_or(&Json::Null)
}

pub(crate) fn text_at<'a>(document: &'a Json, path: &str) -> Result<Option<&'a str>> {
    match at(document, path) {
        Json::Null => Ok(None),
        Json::String(text) => Ok(Some(text.trim())),
        _ => Err(Error::usage(format!("`{path}` must be text in quotes"))),
    }
}

pub(crate) fn list_at<'a>(document: &'a Json, path: &str) -> Result<&'a [Json]> {
    match at(document, path) {
        Json::Null => Ok(&[]),
        Json::Array(items) => Ok(items),
        _ => Err(Error::usage(format!("`{path}` must be a list in [ ]"))),
    }
}

pub(crate) fn table_at<'a>(document: &'a Json, path: &str) -> Result<Vec<(&'a String, &'a Json)>> {
    match at(document, path) {
        Json::Null => Ok(Vec::new()),
        Json::Object(table) => Ok(table.iter().collect()),
        _ => Err(Error::usage(format!("`{path}` must be a table"))),
    }
}

pub(crate) fn texts_at(document: &Json, path: &str) -> Result<Vec<String>> {
    let text = |item: &Json| Some(item.as_str()?.trim().to_owned());
    let texts: Option<_> = list_at(document, path)?.iter().map(text).collect();
    texts.ok_or_else(|| Error::usage(format!("each item of `{path}` must be text in quotes")))
}

pub(crate) fn switch_at(document: &Json, path: &str) -> Result<Option<bool>> {
    let parsed = text_at(document, path)?.map(|text| text.to_lowercase().parse()).transpose();
    parsed.map_err(|_| Error::usage(format!("`{path}` must be true or false")))
}
