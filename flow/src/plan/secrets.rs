//! Keeps passwords out of the plan that is stored. The run's processes are given them apart from it.

use std::collections::BTreeMap;

use serde_json::Value as Json;

/// By node and place in its settings.
pub type Secrets = BTreeMap<String, String>;

/// What is stored for a text that is or holds a secret, or `None` if it holds none.
pub fn disguise(key: &str, text: &str) -> Option<String> {
    let key = key.to_lowercase();
    if ["password", "secret", "token", "access_key"].iter().any(|word| key.contains(word)) && !key.ends_with("file") {
        return Some("***".into());
    }
    let (scheme, rest) = text.split_once("://")?;
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let has_secret = |pair: &str| pair.split_once('=').is_some_and(|(key, _)| disguise(key, "").is_some());
    match rest.rsplit_once('@') {
        _ if query.split('&').any(has_secret) => Some(format!("{scheme}://{}?***", place.rsplit('@').next()?)),
        found => found.map(|(_, host)| format!("{scheme}://***@{host}")),
    }
}

fn walk(json: &mut Json, place: &str, key: &str, visit: &mut impl FnMut(&str, &str, &mut String)) {
    match json {
        Json::String(text) => visit(place, key, text),
        Json::Array(items) => {
            items.iter_mut().enumerate().for_each(|(at, item)| walk(item, &format!("{place}/{at}"), key, visit))
        }
        Json::Object(keys) => keys.iter_mut().for_each(|(key, item)| walk(item, &format!("{place}/{key}"), key, visit)),
        _ => {}
    }
}

pub(super) fn hide(node: &str, settings: &mut Json, secrets: &mut Secrets) {
    walk(settings, node, "", &mut |place, key, text| {
        secrets.extend(disguise(key, text).map(|shown| (place.into(), std::mem::replace(text, shown))));
    });
}

/// Returns whether every secret was at hand.
pub(super) fn reveal(node: &str, settings: &mut Json, secrets: &Secrets) -> bool {
    let mut is_whole = true;
    walk(settings, node, "", &mut |place, key, text| {
        // After an edit, the old plan is given the new one's secrets, and one of those may be for another system.
        match secrets.get(place).filter(|secret| disguise(key, secret).as_ref() == Some(text)) {
            Some(secret) => secret.clone_into(text),
            None => is_whole &= disguise(key, text).is_none(),
        }
    });
    is_whole
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_password_stays_in_the_settings_and_all_come_back() {
        let given = serde_json::json!({
            "url": "postgres://me:hunter2@x@db/iot", "password_file": "kept", "sasl": { "Password": "hunter2" },
            "command": ["bridge", "mysql://db/iot?user=me&password=hunter2"], "topic": "a@b",
        });
        let (mut settings, mut secrets) = (given.clone(), Secrets::new());
        hide("sink", &mut settings, &mut secrets);
        assert!(!settings.to_string().contains("hunter2") && secrets.len() == 3, "{settings}");
        assert_eq!(settings["url"], "postgres://***@db/iot");
        reveal("sink", &mut settings, &secrets);
        assert_eq!(settings, given);
    }
}
