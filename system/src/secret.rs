//! Tokens and passwords. Each that mlpkg has seen is masked in all that it prints, and kept from the programs it runs.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    env,
    ffi::OsString,
    fmt,
    sync::{LazyLock, Mutex, PoisonError},
};

use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};
use serde::{Deserialize, Deserializer};

pub const MASK: &str = "****";
/// A shorter one would match ordinary words. It is still masked where it stands in a URL.
const SHORTEST: usize = 6;
/// A user name this long is a token, whatever the password beside it.
const TOKEN_LENGTH: usize = 20;
/// The variables of pip, uv and S3 whose names say that they hold one.
const PREFIXES: [&str; 3] = ["AWS_", "PIP_", "UV_"];
const ENDINGS: [&str; 3] = ["_TOKEN", "_PASSWORD", "_SECRET_ACCESS_KEY"];

/// What stands before the host, also after a mistyped scheme. A password that was not escaped may hold a slash.
static USERINFO: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?i)([a-z0-9]://|\bhttps?(?::/|//|:))([^\s"/:]*:(?:/|[0-9]*[^\s"/0-9])[^\s"]*|[^\s"/]+)@"#)
});
static QUERY: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?i)(\bhttps?:?/[^\s"?]*\?)([^\s"'`\\]*[^\s"'`\\.,:;)])"#));
static WITHOUT_SCHEME: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(\w:)[^\s"/\\@]+@(\w)"#));
/// pip names a request by its path alone.
static PAIR: LazyLock<Regex> = LazyLock::new(|| pattern(r#"([?&][\w.-]+=)[^\s"'`\\&]+"#));
static ESCAPED_WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\S*%[0-9A-Fa-f]{2}\S*"));
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern("(?i)token|secret|pass|auth($|[^o]|oriz)|cred|signature|jwt|key($|[^w])|(^|[^a-z])(pat|sign?)($|[^a-z])")
});

static KNOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// It prints masked, and cannot be serialised.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        let value = value.into();
        if value.len() >= SHORTEST {
            let decoded = percent_decode_str(&value).decode_utf8_lossy().into_owned();
            KNOWN.lock().unwrap_or_else(PoisonError::into_inner).extend([value.clone(), decoded]);
        }
        Self(value)
    }

    /// For a text that may have secrets in its URLs, such as a setting. Only those are masked elsewhere.
    pub fn around(text: impl Into<String>) -> Self {
        let text = text.into();
        in_urls(&text);
        Self(text)
    }

    /// For `#[serde(deserialize_with)]`.
    pub fn deserialize_around<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from).map(Self::around)
    }

    /// For a request's header, or a private file.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// Whether a variable or a query's key of this name is meant for a secret.
pub fn is_secret_name(name: &str) -> bool {
    SECRET_NAME.is_match(name)
}

/// The passwords, tokens and signatures in the URLs of `text`.
pub fn in_urls(text: &str) -> Vec<Secret> {
    let mut found = Vec::new();
    if text.contains('@') {
        for captures in USERINFO.captures_iter(text) {
            let (user, password) = captures[2].split_once(':').unwrap_or((&captures[2], ""));
            let is_login = text[..captures.get_match().start() + 1].ends_with("ssh");
            if !password.is_empty() {
                found.push(Secret::new(password));
            }
            if !is_login && (password.is_empty() || user.len() >= TOKEN_LENGTH) {
                found.push(Secret::new(user));
            }
        }
    }
    if text.contains('?') {
        for captures in QUERY.captures_iter(text) {
            let pairs = captures[2].split('&').filter_map(|pair| pair.split_once('='));
            found.extend(pairs.filter(|(key, _)| is_secret_name(key)).map(|(_, value)| Secret::new(value)));
        }
    }
    found
}

/// The names of the environment variables that hold a secret.
pub fn variables() -> Vec<OsString> {
    let holds_one = |name: &str, value: &str| {
        if PREFIXES.iter().any(|start| name.starts_with(start)) && ENDINGS.iter().any(|end| name.ends_with(end)) {
            Secret::new(value);
            return true;
        }
        !in_urls(value).is_empty() || KNOWN.lock().unwrap_or_else(PoisonError::into_inner).contains(value.trim())
    };
    let secret = env::vars_os().filter(|(name, value)| holds_one(&name.to_string_lossy(), &value.to_string_lossy()));
    secret.map(|(name, _)| name).collect()
}

/// Learns the secrets in this process's arguments and variables, so that they are masked wherever they turn up.
pub fn learn_own() {
    for argument in env::args_os() {
        in_urls(&argument.to_string_lossy());
    }
    variables();
}

/// Masks the credentials and the query of each URL. It suits data too, JSON included.
pub fn mask_urls(text: &str) -> String {
    let mut text = Cow::Borrowed(text);
    if text.contains('@') {
        text = USERINFO.replace_all(&text, format!("${{1}}{MASK}@")).into_owned().into();
    }
    if text.contains('?') {
        text = QUERY.replace_all(&text, format!("${{1}}{MASK}")).into_owned().into();
    }
    text.into_owned()
}

/// For messages and logs: also masks each known secret wherever it stands.
pub fn mask(text: &str) -> String {
    let mut text = mask_urls(text);
    if text.contains('@') {
        text = WITHOUT_SCHEME.replace_all(&text, format!("${{1}}{MASK}@${{2}}")).into_owned();
    }
    if text.contains('?') {
        let mask_value = |pair: &Captures<'_>| {
            if is_secret_name(pair[1].trim_end_matches('=')) {
                format!("{}{MASK}", &pair[1])
            } else {
                pair[0].to_owned()
            }
        };
        text = PAIR.replace_all(&text, mask_value).into_owned();
    }
    let mut known = Vec::from_iter(KNOWN.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned());
    // One may be part of another.
    known.sort_by_key(|value| std::cmp::Reverse(value.len()));
    let mask_known = |text: &str| known.iter().fold(text.to_owned(), |text, value| text.replace(value, MASK));
    if text.contains('%') {
        // Each program escapes a URL in its own way.
        let mask_escaped = |word: &Captures<'_>| {
            let decoded = percent_decode_str(&word[0]).decode_utf8_lossy();
            let masked = mask_known(&decoded);
            if masked == decoded { word[0].to_owned() } else { masked }
        };
        text = ESCAPED_WORD.replace_all(&mask_known(&text), mask_escaped).into_owned();
    }
    mask_known(&text)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_url_keeps_its_host_and_path() {
        for (text, masked) in [
            ("at https://me:pw@host/simple.", "at https://****@host/simple."),
            ("https://tok@host:8080/a@b", "https://****@host:8080/a@b"),
            ("http://me:p/w@host/a", "http://****@host/a"),
            ("/here/https:/me:pw@host", "/here/https:/****@host"),
            ("https//me:pw@host", "https//****@host"),
            ("refused': /links/?page=1&token=a%7Cb", "refused': /links/?page=1&token=****"),
            ("me:pw@host/reg", "me:****@host/reg"),
            ("fetch https://host/a.tgz?sig=1&b=2: no", "fetch https://host/a.tgz?****: no"),
            (r#"{"url":"http://host/a?b=c\"","n":"a@1"}"#, r#"{"url":"http://host/a?****\"","n":"a@1"}"#),
        ] {
            assert_eq!(mask(text), masked);
        }
        for text in [
            "http://127.0.0.1:8080/a@b",
            "file:///home/me@corp/env",
            r"C:/Users/me@corp C:\me@corp",
            "pkg:conda/demo@1?channel=a",
            "s3://bucket/a?endpoint=http://127.0.0.1:9000&region=b",
            "hint: mlpkg install demo@1+cpu",
        ] {
            assert_eq!(mask(text), text);
            assert!(in_urls(text).is_empty(), "{text}");
        }
        assert!(in_urls("ssh://git@host/a https://host/a?raw=true&author=a&keywords=b&design=c").is_empty());
    }

    #[test]
    fn a_secret_is_masked_wherever_it_turns_up() {
        let found = in_urls("https://me:first%2Dvalue@host/a?X-Amz-Signature=second-value&part=1");
        assert_eq!(format!("{found:?} {}", found[0]), "[****, ****] ****");
        assert_eq!(mask("first-value, second-value"), "****, ****");
        Secret::new("third |value");
        assert_eq!(mask("/a%20b/ /third%20%7cvalue/"), "/a%20b/ /****/");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_password_survives(user in "[a-z.]{0,4}", start in "[a-z/:@#?%é!]{1,4}", end in "[0-9/:@#?%]{0,4}") {
            let masked = mask_urls(&format!("see https://{user}:{start}ZZ{end}@host/path"));
            prop_assert!(!masked.contains("ZZ") && masked.ends_with("@host/path"), "{masked}");
        }
    }
}
