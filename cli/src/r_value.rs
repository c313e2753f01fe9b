//! A result as an R expression, for the R package: it must work with no other package, and base R reads no JSON.

use std::mem::discriminant;

use mlpkg_index::text;
use mlpkg_system::secret;
use serde_json::Value;

/// In ASCII, so that R reads the same bytes in any locale.
fn string(text: &str) -> String {
    let escaped = |byte: u8| match byte {
        0 => String::new(),
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    format!("\"{}\"", text::join(secret::mask_urls(text).bytes().map(escaped), ""))
}

/// An array of numbers, of strings or of booleans is a vector, and any other a list.
pub(crate) fn write(value: &Value) -> String {
    match value {
        Value::Null => "NULL".to_owned(),
        Value::Bool(value) => if *value { "TRUE" } else { "FALSE" }.to_owned(),
        Value::Number(number) if number.as_i64().is_some_and(|whole| i32::try_from(whole).is_ok()) => {
            format!("{number}L")
        }
        Value::Number(number) => number.to_string(),
        Value::String(text) => string(text),
        Value::Array(items) => {
            let is_vector = matches!(items.first(), Some(Value::Bool(_) | Value::Number(_) | Value::String(_)))
                && items.iter().all(|item| discriminant(item) == discriminant(&items[0]));
            format!("{}({})", if is_vector { "c" } else { "list" }, text::join(items.iter().map(write), ",\n"))
        }
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| format!("{} = {}", string(key), write(value)));
            format!("list({})", text::join(fields, ",\n"))
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_stays_text() {
        let value = serde_json::json!({"a": ["\"); q(\"", "é\\"], "b": [1, null], "c": [], "d": 3_000_000_000_u64});
        assert_eq!(
            super::write(&value).replace('\n', " "),
            r#"list("a" = c("\x22); q(\x22", "\xc3\xa9\x5c"), "b" = list(1L, NULL), "c" = list(), "d" = 3000000000)"#
        );
    }
}
