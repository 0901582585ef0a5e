//! Resolves a host and opens a TCP or Unix socket to it.

use std::io;
use std::net::SocketAddr;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use super::settings::{Host, Settings};
use super::wire::Stream;

pub(super) enum Address {
    Tcp(SocketAddr),
    Unix(String),
}

pub(super) async fn resolve_host(host: &Host) -> io::Result<Vec<Address>> {
    Ok(match host.address {
        Some(address) => vec![Address::Tcp((address, host.port).into())],
        None if host.is_unix_socket() => vec![Address::Unix(host.get_socket_path())],
        None => tokio::net::lookup_host((host.name.as_str(), host.port)).await?.map(Address::Tcp).collect(),
    })
}

pub(super) async fn open_socket(address: &Address, settings: &Settings) -> io::Result<Stream> {
    match address {
        Address::Tcp(address) => {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            set_tcp_options(&SockRef::from(&stream), settings)?;
            Ok(Box::new(stream))
        }
        #[cfg(unix)]
        Address::Unix(path) => {
            // A leading `@` selects Linux's abstract namespace, which tokio spells as a NUL.
            let path = path.strip_prefix('@').map_or_else(|| path.clone(), |name| format!("\0{name}"));
            Ok(Box::new(tokio::net::UnixStream::connect(path).await?))
        }
        #[cfg(not(unix))]
        Address::Unix(path) => Err(io::Error::other(format!("this platform cannot connect to the socket {path}"))),
    }
}

fn set_tcp_options(socket: &SockRef<'_>, settings: &Settings) -> io::Result<()> {
    if let Some(keepalives) = &settings.keepalives {
        let options = TcpKeepalive::new();
        let options = keepalives.idle.into_iter().fold(options, TcpKeepalive::with_time);
        let options = keepalives.interval.into_iter().fold(options, TcpKeepalive::with_interval);
        let options = keepalives.count.into_iter().fold(options, TcpKeepalive::with_retries);
        socket.set_tcp_keepalive(&options)?;
    }
    // As in libpq, `tcp_user_timeout` has no effect on other platforms.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(settings.tcp_user_timeout)?;
    Ok(())
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::time::Duration;

    use socket2::{Domain, Socket, Type};

    use super::*;
    use crate::connect::Parameters;

    fn create_socket(query: &str) -> Socket {
        let parameters = Parameters::from_url(&format!("postgres://ann@127.0.0.1?{query}")).unwrap();
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        set_tcp_options(&SockRef::from(&socket), &Settings::new(&parameters).unwrap()).unwrap();
        socket
    }

    #[test]
    fn keepalives_and_the_user_timeout_are_set_on_the_socket() {
        assert!(create_socket("").keepalive().unwrap());
        assert!(!create_socket("keepalives=0&keepalives_idle=7").keepalive().unwrap());
        let socket = create_socket("keepalives_idle=7&keepalives_interval=3&keepalives_count=2&tcp_user_timeout=1500");
        assert_eq!(socket.tcp_keepalive_time().unwrap(), Duration::from_secs(7));
        assert_eq!(socket.tcp_keepalive_interval().unwrap(), Duration::from_secs(3));
        assert_eq!(socket.tcp_keepalive_retries().unwrap(), 2);
        assert_eq!(socket.tcp_user_timeout().unwrap(), Some(Duration::from_millis(1500)));
    }
}
