//! Keeps passwords out of error messages.
//!
//! A backend hides its own. This is for a URL that never reaches its backend, because it is mistyped or misplaced.

/// `message`, without any password that `url` holds.
pub(crate) fn hide(message: &str, url: &str) -> String {
    let after_scheme = url.split_once(":/").map_or(url, |(_, rest)| rest);
    let in_authority = after_scheme.rsplit_once('@').and_then(|(user, _)| user.split_once(':'));
    let mut message = message.to_owned();
    if let Some((_, password)) = in_authority {
        message = message.replace(&format!(":{password}@"), ":***@");
    }
    // There may be an `sslpassword` too, and other drivers write `Password=…;`.
    for (at, key) in url.to_ascii_lowercase().match_indices("password=") {
        let parameter = url[at..].split(['&', ' ', ';']).next().unwrap_or_default();
        if parameter.len() > key.len() {
            message = message.replace(parameter, "password=***");
        }
    }
    message
}
