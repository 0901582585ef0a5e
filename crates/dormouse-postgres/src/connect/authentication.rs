//! Answers the server's authentication request, subject to `require_auth` and `channel_binding`.

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{self, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use tokio_postgres::fallible_iterator::FallibleIterator;

use super::error::{ConnectError, Failure};
use super::settings::{ChannelBinding, Host, Settings};
use super::wire::{Stream, read_message, write_message};
use crate::passfile;

/// Runs the exchange up to and including `AuthenticationOk`. `certificate_hash` is the TLS channel binding data.
///
/// The method is checked before the password is sent, so a rejected server learns nothing about it.
pub(super) async fn authenticate(
    stream: &mut Stream,
    settings: &Settings,
    host: &Host,
    certificate_hash: Option<Vec<u8>>,
) -> Result<(), Failure> {
    match read_message(stream).await? {
        Message::AuthenticationOk => return check_method(settings, "none", false),
        Message::AuthenticationCleartextPassword => {
            check_method(settings, "password", false)?;
            send_password(stream, &get_password(settings, host)?).await?;
        }
        Message::AuthenticationMd5Password(request) => {
            check_method(settings, "md5", false)?;
            let hash = md5_hash(settings.user.as_bytes(), &get_password(settings, host)?, request.salt());
            send_password(stream, hash.as_bytes()).await?;
        }
        Message::AuthenticationSasl(request) => {
            let mechanisms: Vec<_> = request.mechanisms().collect().map_err(ConnectError::from)?;
            let (mechanism, binding) =
                match certificate_hash.filter(|_| settings.channel_binding != ChannelBinding::Disable) {
                    Some(hash) if mechanisms.contains(&SCRAM_SHA_256_PLUS) => {
                        (SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
                    }
                    // This lets the server detect that its offer of channel binding was removed in transit.
                    Some(_) => (SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
                    None => (SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
                };
            if !mechanisms.contains(&mechanism) {
                return Err(report_unsupported_method(&mechanisms.join(" or ")));
            }
            check_method(settings, "scram-sha-256", mechanism == SCRAM_SHA_256_PLUS)?;
            exchange_scram(stream, mechanism, ScramSha256::new(&get_password(settings, host)?, binding)).await?;
        }
        Message::AuthenticationGss | Message::AuthenticationSspi => {
            return Err(report_unsupported_method("GSSAPI or SSPI"));
        }
        _ => return Err(ConnectError::unexpected_message().into()),
    }
    match read_message(stream).await? {
        Message::AuthenticationOk => Ok(()),
        _ => Err(ConnectError::unexpected_message().into()),
    }
}

fn check_method(settings: &Settings, method: &str, is_channel_bound: bool) -> Result<(), Failure> {
    let message = if !settings.authentication_methods.contains(&method) {
        format!("the server's authentication method is `{method}`, which `require_auth` does not allow")
    } else if settings.channel_binding == ChannelBinding::Require && !is_channel_bound {
        format!(
            "`channel_binding` is `require`, but the server's authentication method is `{method}` without channel \
             binding; it needs TLS and scram-sha-256"
        )
    } else {
        return Ok(());
    };
    Err(Failure::Aborted(ConnectError::permanent(message)))
}

fn report_unsupported_method(method: &str) -> Failure {
    Failure::Aborted(ConnectError::permanent(format!(
        "the server requests {method} authentication, which is not supported; use a password or a client certificate"
    )))
}

/// The password file is read for each connection, so a rotated password takes effect without a restart.
fn get_password(settings: &Settings, host: &Host) -> Result<Vec<u8>, Failure> {
    let password = match (&settings.password, &settings.passfile) {
        (Some(password), _) => Ok(password.clone().into_bytes()),
        (None, Some(path)) => {
            passfile::read_password(path, &host.get_passfile_names(), host.port, &settings.database, &settings.user)
        }
        (None, None) => Err("there is no password file".to_owned()),
    };
    password.map_err(|cause| {
        let message =
            format!("the server requires a password, but neither the URL nor PGPASSWORD has one, and {cause}");
        Failure::Aborted(ConnectError::permanent(message))
    })
}

async fn send_password(stream: &mut Stream, password: &[u8]) -> Result<(), ConnectError> {
    Ok(write_message(stream, |buffer| frontend::password_message(password, buffer)).await?)
}

async fn exchange_scram(stream: &mut Stream, mechanism: &str, mut scram: ScramSha256) -> Result<(), Failure> {
    let abort = |error| Failure::Aborted(ConnectError::permanent(format!("SCRAM authentication failed: {error}")));
    let sent = write_message(stream, |buffer| frontend::sasl_initial_response(mechanism, scram.message(), buffer));
    sent.await.map_err(ConnectError::from)?;
    let Message::AuthenticationSaslContinue(challenge) = read_message(stream).await? else {
        return Err(Failure::Aborted(ConnectError::unexpected_message()));
    };
    scram.update(challenge.data()).map_err(abort)?;
    let sent = write_message(stream, |buffer| frontend::sasl_response(scram.message(), buffer));
    sent.await.map_err(ConnectError::from)?;
    // The final message proves that the server knows the password, so `AuthenticationOk` must not replace it.
    let Message::AuthenticationSaslFinal(proof) = read_message(stream).await? else {
        return Err(Failure::Aborted(ConnectError::unexpected_message()));
    };
    scram.finish(proof.data()).map_err(abort)
}
