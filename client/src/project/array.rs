//! Edits a TOML array in the layout that it has, and loses none of its comments.

use toml_edit::{Array, RawString, Value};

const INDENT: &str = "    ";

fn text_of(raw: Option<&RawString>) -> String {
    raw.and_then(RawString::as_str).unwrap_or_default().to_owned()
}

/// Without a comma after the last item, what follows that item is its own.
fn take_ending(array: &mut Array) -> String {
    let mut ending = String::new();
    if !array.trailing_comma()
        && let Some(last) = array.iter_mut().last()
    {
        ending = text_of(last.decor().suffix());
        last.decor_mut().set_suffix("");
    }
    ending + array.trailing().as_str().unwrap_or_default()
}

pub(super) fn push(array: &mut Array, text: &str) {
    let mut ending = take_ending(array);
    let before_last = array.iter().last().map(|last| text_of(last.decor().prefix()));
    let indent = before_last.as_ref().and_then(|prefix| Some(prefix.rsplit_once('\n')?.1));
    let prefix = match (ending.rfind('\n'), indent) {
        // A comment there is about the item before it.
        (Some(end), _) => {
            let closing = ending.split_off(end);
            array.set_trailing_comma(true);
            format!("{}\n{}", std::mem::replace(&mut ending, closing), indent.unwrap_or(INDENT))
        }
        (None, Some(indent)) => format!("\n{indent}"),
        (None, None) if array.is_empty() => {
            ending = "\n".to_owned();
            array.set_trailing_comma(true);
            format!("\n{INDENT}")
        }
        (None, None) => " ".to_owned(),
    };
    array.push_formatted(Value::from(text).decorated(prefix, ""));
    array.set_trailing(ending);
}

pub(super) fn remove(array: &mut Array, position: usize) {
    let ending = take_ending(array);
    array.set_trailing(&ending);
    let gone = array.remove(position);
    let before = text_of(gone.decor().prefix());
    let comments = before.clone() + &text_of(gone.decor().suffix());
    let joined = |after: String| match comments.rfind('\n') {
        Some(end) if after.trim_start_matches([' ', '\t']).starts_with('\n') => format!("{}{after}", &comments[..end]),
        Some(_) => format!("{comments}{}", after.trim_start_matches([' ', '\t'])),
        None if after.contains('\n') || position > 0 => after,
        None => before.clone(),
    };
    match array.get_mut(position) {
        Some(next) => {
            let prefix = joined(text_of(next.decor().prefix()));
            next.decor_mut().set_prefix(prefix);
        }
        None => {
            let ending = joined(ending);
            array.set_trailing(if array.is_empty() && ending.trim().is_empty() { "" } else { &ending });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(text: &str, edit: impl Fn(&mut Array)) -> String {
        let mut value: Value = text.parse().unwrap();
        edit(value.as_array_mut().unwrap());
        value.to_string()
    }

    #[test]
    fn an_item_is_added_in_the_layout_of_the_others() {
        let rows = [
            ("[]", "[\n    \"z\",\n]"),
            ("['a']", "['a', \"z\"]"),
            ("[ 'a' ]", "[ 'a', \"z\" ]"),
            ("[\n  'a',  # one\n]", "[\n  'a',  # one\n  \"z\",\n]"),
            ("[\n  'a'  # one\n  # last\n]", "[\n  'a',  # one\n  # last\n  \"z\",\n]"),
            ("['a',\n 'b']", "['a',\n 'b',\n \"z\"]"),
        ];
        for (before, after) in rows {
            assert_eq!(edited(before, |array| push(array, "z")), after);
        }
    }

    #[test]
    fn an_item_goes_and_each_comment_stays() {
        let rows = [
            ("['a', 'b']", 0, "['b']"),
            ("['a', 'b']", 1, "['a']"),
            ("[\n  'a',\n]", 0, "[]"),
            ("[\n  'a',  # one\n  'b',\n  'c',\n]", 1, "[\n  'a',  # one\n  'c',\n]"),
            ("[\n  'a',  # one\n  'b',  # two\n]", 1, "[\n  'a',  # one\n  # two\n]"),
            ("[\n  # first\n  'a',  # one\n  'b'\n]", 0, "[\n  # first\n  # one\n  'b'\n]"),
        ];
        for (before, position, after) in rows {
            assert_eq!(edited(before, |array| remove(array, position)), after);
        }
    }
}
