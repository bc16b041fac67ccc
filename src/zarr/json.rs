//! JSON as Python writes it.
//!
//! zarr-python stores bare `NaN` and `Infinity`, and integers of any size, which a
//! [`serde_json::Value`] cannot hold. In a parsed value each stands as
//! `{"$swath::literal": "NaN"}`, and it is written back as it was found.

use serde_json::Map;
pub use serde_json::Value;

use crate::{Error, Result};

/// The most values in one document.
const MAX_VALUES: usize = 8 << 20;
/// The most that a value takes once parsed: a list of one item has room for four.
const VALUE_NBYTES: usize = 4 * size_of::<Value>() + 32;
const LITERAL: &str = "$swath::literal";

/// A JSON object that keeps the order of its keys.
pub type Object = Map<String, Value>;

/// Parses a document, with or without a byte-order mark.
///
/// # Errors
/// Bad syntax, more than 128 levels or more than 2²³ values are [`Invalid`](crate::ErrorKind::Invalid).
pub fn parse(text: &[u8]) -> Result<Value> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let (mut wrapped, mut copied, mut at, mut values) = (Vec::new(), 0, 0, 0);
    while let Some(&byte) = text.get(at) {
        let len = match byte {
            b' ' | b'\n' | b':' | b'}' | b']' => {
                at += 1;
                continue;
            }
            b'"' => string_len(&text[at..]),
            b',' | b'[' | b'{' => 1,
            _ => text[at..]
                .iter()
                .take_while(|&&byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
                .count()
                .max(1),
        };
        if len > 1 && byte != b'"' && is_literal(&text[at..at + len]) {
            wrapped.extend(
                [
                    &text[copied..at],
                    b"{\"",
                    LITERAL.as_bytes(),
                    b"\":\"",
                    &text[at..at + len],
                    b"\"}",
                ]
                .concat(),
            );
            copied = at + len;
            values += 2;
        }
        values += usize::from(matches!(byte, b',' | b'[')) + 2 * usize::from(byte == b'{');
        at += len;
        if values > MAX_VALUES {
            return Err(Error::invalid(format!("the metadata has more than {MAX_VALUES} values")));
        }
    }
    crate::base::check_room(values * VALUE_NBYTES + 2 * text.len())?;
    if copied > 0 {
        wrapped.extend(&text[copied..]);
    }
    serde_json::from_slice(if copied > 0 { &wrapped } else { text })
        .map_err(|error| Error::invalid(format!("bad JSON: {error}")))
}

/// [`parse`], for a document that must be an object.
pub fn parse_object(text: &[u8]) -> Result<Object> {
    match parse(text)? {
        Value::Object(object) => Ok(object),
        other => Err(Error::invalid(format!("expected a JSON object, found {}", brief(&other)))),
    }
}

/// Writes an object, indented.
pub fn to_string(object: &Object) -> String {
    let text = serde_json::to_string_pretty(object).expect("JSON values always serialize");
    // Inside a string these quotes would be escaped, so this matches only keys.
    let key = format!("\"{LITERAL}\": \"");
    let mut parts = text.split(&key);
    let mut unwrapped = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let found = part.split_once('"').filter(|(token, _)| is_literal(token.as_bytes()));
        match (
            unwrapped.trim_end().strip_suffix('{'),
            found.and_then(|(token, rest)| Some((token, rest.trim_start().strip_prefix('}')?))),
        ) {
            (Some(before), Some((token, rest))) => {
                unwrapped.truncate(before.len());
                unwrapped.extend([token, rest]);
            }
            _ => unwrapped.extend([&key, part]),
        }
    }
    unwrapped
}

/// The text of a string or of a wrapped literal.
pub(crate) fn as_text(value: &Value) -> Option<&str> {
    value.get(LITERAL).unwrap_or(value).as_str()
}

/// A float, wrapped if JSON has no number for it.
pub(crate) fn float(value: f64) -> Value {
    let token = if value.is_nan() {
        "NaN"
    } else if value > 0.0 {
        "Infinity"
    } else {
        "-Infinity"
    };
    if value.is_finite() { value.into() } else { serde_json::json!({ LITERAL: token }) }
}

/// An integer, however another writer spelled it: `2`, `2.0` or `"2"`.
pub(crate) fn as_integer(value: &Value) -> Option<i128> {
    let exact = value
        .as_number()
        .and_then(|number| number.as_i128())
        .or_else(|| as_text(value)?.parse().ok());
    exact
        .or_else(|| as_float(value).filter(|float| float.fract() == 0.0).map(|float| float as i128))
}

/// A float, however another writer spelled it: `1.5`, `"1.5"`, `"nan"` or a bare `Infinity`.
pub(crate) fn as_float(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| as_text(value)?.parse().ok())
}

/// A list of lengths, each of which fits an `i64`.
pub(crate) fn lengths(value: Option<&Value>, what: &str) -> Result<Vec<u64>> {
    let length = |item: &Value| u64::try_from(i64::try_from(as_integer(item)?).ok()?).ok();
    let lengths =
        value.and_then(Value::as_array).and_then(|items| items.iter().map(length).collect());
    lengths.ok_or_else(|| unexpected(what, "a list of lengths below 2^63", value))
}

/// The name and configuration of a v3 extension: `{"name": ..., "configuration": ...}` or a bare name.
pub(crate) fn named<'a>(value: Option<&'a Value>, what: &str) -> Result<(&'a str, &'a Value)> {
    let parts = value.and_then(|value| {
        Some((value.get("name").unwrap_or(value).as_str()?, &value["configuration"]))
    });
    parts.ok_or_else(|| unexpected(what, "a name, or an object with one", value))
}

/// The error for a field that is missing or has the wrong form.
pub(crate) fn unexpected(what: &str, expected: &str, found: Option<&Value>) -> Error {
    Error::invalid(format!(
        "{what} must be {expected}, but is {}",
        found.map_or("missing".into(), brief)
    ))
}

fn brief(value: &Value) -> String {
    let mut text = value.to_string();
    if text.len() > 120 {
        text.replace_range(text.floor_char_boundary(120).., "…");
    }
    text
}

/// The length of the string at the start of `text`, with both quotes.
fn string_len(text: &[u8]) -> usize {
    let mut at = 1;
    while at < text.len() && text[at] != b'"' {
        at += 1 + usize::from(text[at] == b'\\');
    }
    text.len().min(at + 1)
}

fn is_literal(token: &[u8]) -> bool {
    let digits = token.strip_prefix(b"-").unwrap_or(token);
    let fits = |text: &str| text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok();
    let is_huge = digits.len() >= 19
        && digits.iter().all(u8::is_ascii_digit)
        && !str::from_utf8(token).is_ok_and(fits);
    token == b"NaN" || digits == b"Infinity" || is_huge
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_python_writes_survives_a_rewrite() {
        let text = r#"{"a":[NaN,-Infinity,"NaN \" NaN",123456789012345678901234567890],"$swath::literal":"NaN"}"#;
        let object = parse_object(format!("\u{feff}{text}\r\n").as_bytes()).unwrap();
        assert!(as_float(&object["a"][0]).unwrap().is_nan());
        assert_eq!(to_string(&object).replace([' ', '\n'], ""), text.replace(' ', ""));
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(parse(&[b'['; 100_000]).unwrap_err().to_string().contains("recursion"));
    }
}
