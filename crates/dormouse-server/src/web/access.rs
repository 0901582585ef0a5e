//! Who may use the router: tokens, the sessions that they open, or the application's own decision.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::request::Parts;
use axum::http::uri::Authority;
use dormouse::{Timestamp, days};
use ring::hmac;

/// How long a login lasts.
pub(super) const SESSION: Duration = days(7);

/// A secret that grants access. Only a key made from it is kept, so it cannot be printed.
#[derive(Clone)]
pub struct Token(hmac::Key);

/// Why some text cannot be a token. It never repeats the text.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    /// It has no characters.
    #[error("the token is empty")]
    Empty,
    /// It could not be sent in a header.
    #[error("a token may hold only ASCII letters, digits and punctuation")]
    Unsendable,
    /// The read-only token would allow everything.
    #[error("the read-only token is the same as the token that allows everything")]
    Same,
}

impl Token {
    /// A token from its text. White space around it, such as a file's last line break, is not part of it.
    pub fn new(secret: &str) -> Result<Self, TokenError> {
        match secret.trim_start_matches('\u{feff}').trim() {
            "" => Err(TokenError::Empty),
            secret if secret.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())))
            }
            _ => Err(TokenError::Unsendable),
        }
    }

    /// Takes the same time however much of the two is alike.
    fn is(&self, other: &Self) -> bool {
        hmac::verify(&self.0, b"token", hmac::sign(&other.0, b"token").as_ref()).is_ok()
    }

    /// A cookie's value. It is not the token, since a browser sends a host's cookies to all of its ports.
    pub(super) fn open_session(&self) -> String {
        let end = (Timestamp::from(SystemTime::now()) + SESSION).as_micros().to_string();
        format!("{end}.{}", faster_hex::hex_string(hmac::sign(&self.0, end.as_bytes()).as_ref()))
    }

    fn opened(&self, session: &str) -> bool {
        let (end, signature) = session.split_once('.').unwrap_or_default();
        let mut tag = [0; 32];
        signature.len() == 2 * tag.len()
            && faster_hex::hex_decode(signature.as_bytes(), &mut tag).is_ok()
            && hmac::verify(&self.0, end.as_bytes(), &tag).is_ok()
            && end.parse().is_ok_and(|end| Timestamp::from_micros(end) > SystemTime::now().into())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}

/// Someone who has been let in.
#[derive(Debug, Clone)]
pub struct Caller {
    pub(super) name: String,
    pub(super) may_write: bool,
}

impl Caller {
    /// One who may do everything. The name goes into the history of the instances that they steer.
    pub fn operator(name: impl Into<String>) -> Self {
        Self { name: name.into(), may_write: true }
    }

    /// One who may read everything, payloads included, and change nothing.
    pub fn reader(name: impl Into<String>) -> Self {
        Self { name: name.into(), may_write: false }
    }
}

pub(super) type Decide = dyn Fn(&Parts) -> Option<Caller> + Send + Sync;

/// Who may use a [`Web`](super::Web), and under which host names.
#[derive(Clone)]
pub struct Access {
    /// Each with whether it allows changes.
    tokens: Vec<(Token, bool)>,
    pub(super) decide: Option<Arc<Decide>>,
    hosts: Vec<String>,
}

impl Access {
    /// Whoever has this token may do everything.
    pub fn token(token: Token) -> Self {
        Self { tokens: vec![(token, true)], decide: None, hosts: Vec::new() }
    }

    /// The application decides, for example from what its own login layer has put in the request's extensions. With
    /// `None` the request is refused.
    ///
    /// ```
    /// use dormouse_server::{Access, Caller};
    ///
    /// #[derive(Clone)]
    /// struct Admin(String);
    ///
    /// let access = Access::decided_by(|request| request.extensions.get().map(|Admin(name)| Caller::operator(name)));
    /// ```
    pub fn decided_by(decide: impl Fn(&Parts) -> Option<Caller> + Send + Sync + 'static) -> Self {
        Self { tokens: Vec::new(), decide: Some(Arc::new(decide)), hosts: Vec::new() }
    }

    /// Also lets in whoever has this token, to read everything and change nothing.
    pub fn read_only_token(mut self, token: Token) -> Result<Self, TokenError> {
        if self.tokens.iter().any(|(known, may_write)| *may_write && known.is(&token)) {
            return Err(TokenError::Same);
        }
        self.tokens.push((token, false));
        Ok(self)
    }

    /// Also answers under this host name, on any port. `localhost` and IP addresses are always accepted. Other names
    /// are refused, since a web page can point a name of its own at any address.
    #[must_use]
    pub fn host(mut self, name: &str) -> Self {
        self.hosts.push(name.parse().map_or_else(|_| name.into(), |authority| plain_name(&authority)));
        self
    }

    pub(super) fn has_tokens(&self) -> bool {
        !self.tokens.is_empty()
    }

    /// The token with this text, and whether it allows changes.
    pub(super) fn by_secret(&self, secret: &str) -> Option<&(Token, bool)> {
        let given = Token::new(secret).ok()?;
        self.tokens.iter().find(|(token, _)| token.is(&given))
    }

    pub(super) fn by_session(&self, session: &str) -> Option<&(Token, bool)> {
        self.tokens.iter().find(|(token, _)| token.opened(session))
    }

    pub(super) fn answers_to(&self, host: &Authority) -> bool {
        let name = plain_name(host);
        name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || self.hosts.contains(&name)
    }
}

fn plain_name(host: &Authority) -> String {
    host.host().trim_end_matches('.').to_ascii_lowercase()
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_at_the_time_that_its_own_token_signed() {
        let (token, other) = (Token::new("one").unwrap(), Token::new("two").unwrap());
        let session = token.open_session();
        assert!(token.opened(&session) && !other.opened(&session));
        assert!(!token.opened(&format!("9{session}")));
        let ended = format!("1.{}", faster_hex::hex_string(hmac::sign(&token.0, b"1").as_ref()));
        assert!(!token.opened(&ended));
    }
}
