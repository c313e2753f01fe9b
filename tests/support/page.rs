//! Reads the pages of `registry serve`.

/// The text of the element with this id, which holds no other.
pub(crate) fn text_of(page: &str, id: &str) -> Option<String> {
    let text = page.split_once(&format!("id=\"{id}\">"))?.1.split('<').next()?.to_owned();
    let entities = [("&#x2f;", "/"), ("&#x27;", "'"), ("&quot;", "\""), ("&gt;", ">"), ("&lt;", "<"), ("&amp;", "&")];
    Some(entities.into_iter().fold(text, |text, (entity, letter)| text.replace(entity, letter)))
}
