//! The pages for people.
//!
//! | module | job |
//! |---|---|
//! | `setup` | The commands that get mlpkg, and have it trust this registry |
//! | `search`, `package` | The two pages |
//! | `verdict`, `grid` | What fits the visitor's machine; what each build serves. Both ask the resolver that `install` uses |

mod grid;
mod package;
mod search;
mod setup;
mod verdict;

use std::{collections::BTreeMap, sync::LazyLock};

use hyper::{Request, header};
use jiff::Timestamp;
use minijinja::{Environment, value::Serde};
use mlpkg_index::Result;
use serde_json::{Value, json};

use super::{Response, Server, changing, listing::Listing, set};

pub(super) use package::package;
pub(super) use search::search;
pub(super) use setup::is_plain;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; form-action 'self'; base-uri 'none'";

/// Their names end in `.html`, which has every value escaped.
static TEMPLATES: LazyLock<Result<Environment<'static>>> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.add_template("base.html", include_str!("../templates/base.html"))?;
    templates.add_template("search.html", include_str!("../templates/search.html"))?;
    templates.add_template("package.html", include_str!("../templates/package.html"))?;
    templates.add_template("simple.html", include_str!("../templates/simple.html"))?;
    Ok(templates)
});

pub(super) fn render(request: &Request<()>, template: &str, values: &Value) -> Result<Response> {
    let page = TEMPLATES.as_ref().map_err(Clone::clone)?.get_template(template)?.render(Serde(values))?;
    let mut response = changing(request, "text/html; charset=utf-8", page);
    set(&mut response, header::CONTENT_SECURITY_POLICY, POLICY);
    Ok(response)
}

pub(super) struct Page<'a> {
    pub(super) server: &'a Server,
    pub(super) listing: &'a Listing,
    pub(super) request: &'a Request<()>,
}

impl Page<'_> {
    fn query(&self) -> BTreeMap<String, String> {
        let pairs = url::form_urlencoded::parse(self.request.uri().query().unwrap_or_default().as_bytes());
        pairs.map(|(key, value)| (key.into_owned(), value.trim().to_owned())).collect()
    }

    /// Adds the values that every page has.
    fn render(&self, template: &str, mut values: Value) -> Result<Response> {
        let is_at_top = self.request.uri().path() == "/";
        values["top"] = json!(if is_at_top { "." } else { ".." });
        values["expires"] = json!(self.listing.expires.strftime("%Y-%m-%d").to_string());
        values["is_expired"] = json!(self.listing.expires <= Timestamp::now());
        values["setup"] = setup::steps(self);
        render(self.request, template, &values)
    }
}
