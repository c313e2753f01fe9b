//! The symbols that a framework gives to its add-ons.
//!
//! There may be a hundred thousand, so they are kept as a Bloom filter. It never misses one that is there, and takes
//! one in fifty of the others to be there. The load check catches those.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, Sha256};

const PROBES: usize = 5;
/// How the mangled name begins of a vtable, of type information, and of anything else.
const KINDS_OF_SYMBOL: [&str; 6] = ["_ZTV", "_ZTI", "_ZTS", "_ZTT", "_ZTH", "_Z"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Exports {
    /// A symbol of any other namespace is not the framework's to give.
    namespaces: BTreeSet<String>,
    filter: Filter,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct Filter(Vec<u8>);

impl From<Filter> for String {
    fn from(filter: Filter) -> Self {
        BASE64_STANDARD.encode(filter.0)
    }
}

impl TryFrom<String> for Filter {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Ok(Self(BASE64_STANDARD.decode(text)?))
    }
}

impl Filter {
    /// Each as its byte and its mask.
    fn bits_of(&self, symbol: &str) -> [(usize, u8); PROBES] {
        let Sha256(hash) = Sha256::of(symbol);
        std::array::from_fn(|probe| {
            let number = u32::from_le_bytes(std::array::from_fn(|byte| hash[probe * 4 + byte])) as usize;
            ((number >> 3) % self.0.len().max(1), 1 << (number & 7))
        })
    }
}

/// `["ns", "f"]` of `_ZN2ns1fEi`.
pub fn qualified_name(symbol: &str) -> Vec<&str> {
    let mut rest = KINDS_OF_SYMBOL.iter().find_map(|kind| symbol.strip_prefix(kind)).unwrap_or_default();
    let mut parts = Vec::new();
    let is_nested = rest.starts_with('N');
    rest = rest.trim_start_matches(['N', 'K', 'R', 'O']);
    loop {
        let (length, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        let Some((part, after)) = length.parse().ok().and_then(|length| after.split_at_checked(length)) else {
            return parts;
        };
        parts.push(part);
        rest = if is_nested { after } else { "" };
    }
}

/// The outermost one in C++, and the first word in C. Those of the compiler's runtime and of Python do not count.
pub fn namespace_of(symbol: &str) -> Option<&str> {
    let namespace = match qualified_name(symbol)[..] {
        [outermost, _, ..] => outermost,
        _ => symbol.split_once('_')?.0,
    };
    (!namespace.is_empty() && !namespace.starts_with('_') && !namespace.starts_with("Py")).then_some(namespace)
}

impl Exports {
    /// A library has stray symbols of many namespaces, such as instances of another one's templates.
    pub const FEWEST_OF_A_NAMESPACE: usize = 50;

    pub fn new<'a>(symbols: impl Iterator<Item = &'a str>) -> Self {
        let mut by_namespace = BTreeMap::<&str, BTreeSet<&str>>::new();
        for symbol in symbols {
            if let Some(namespace) = namespace_of(symbol) {
                by_namespace.entry(namespace).or_default().insert(symbol);
            }
        }
        by_namespace.retain(|_, own| own.len() >= Self::FEWEST_OF_A_NAMESPACE);
        let mut filter = Filter(vec![0; by_namespace.values().map(BTreeSet::len).sum()]);
        for symbol in by_namespace.values().flatten() {
            for (byte, mask) in filter.bits_of(symbol) {
                filter.0[byte] |= mask;
            }
        }
        Self { namespaces: by_namespace.into_keys().map(str::to_owned).collect(), filter }
    }

    /// Whether `symbol` would be the framework's, and is surely not there.
    pub fn lacks(&self, symbol: &str) -> bool {
        let is_clear = |(byte, mask): (usize, u8)| self.filter.0.get(byte).is_some_and(|bits| bits & mask == 0);
        namespace_of(symbol).is_some_and(|namespace| self.namespaces.contains(namespace))
            && self.filter.bits_of(symbol).into_iter().any(is_clear)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_namespace_of_a_symbol() {
        let rows = [
            ("_ZN3c104impl3runEv", Some("c10")),
            ("_ZNKR2at6Tensor3dimEv", Some("at")),
            ("_ZTVN3c105ErrorE", Some("c10")),
            ("aoti_get_size", Some("aoti")),
            ("_ZNSt6vectorIiE5clearEv", None),
            ("_ZN9__gnu_cxx4initEv", None),
            ("_Z4mainv", None),
            ("PyList_New", None),
            ("__cxa_throw", None),
            ("memcpy", None),
        ];
        for (symbol, namespace) in rows {
            assert_eq!(namespace_of(symbol), namespace, "{symbol}");
        }
    }

    #[test]
    fn no_export_is_missed_and_nearly_every_other_is() {
        let symbols = Vec::from_iter((0..20_000).map(|number| format!("frame_f{number}")));
        let (present, absent) = symbols.split_at(10_000);
        let exports = Exports::new(present.iter().map(String::as_str).chain(["stray_one"]));
        let exports: Exports = serde_json::from_str(&serde_json::to_string(&exports).unwrap()).unwrap();
        assert!(!present.iter().any(|symbol| exports.lacks(symbol)));
        assert!(absent.iter().filter(|symbol| exports.lacks(symbol)).count() > 9_700);
        assert!(!exports.lacks("stray_two") && !exports.lacks("other_f1"));
    }
}
