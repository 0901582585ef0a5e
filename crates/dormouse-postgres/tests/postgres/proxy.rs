//! A proxy on loopback that watches the queries sent to a server, and can lose their replies.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;

use crate::place::Place;

pub(crate) struct Proxy {
    /// The place, reached through the proxy.
    pub(crate) place: Place,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The SQL text that clients sent, in simple queries and in Parse messages.
    queries: Vec<String>,
    round_trip_count: usize,
    has_named_statement: bool,
    /// The host and port that new connections go to.
    target: (String, u16),
    tasks: Vec<AbortHandle>,
    cuts_next_write: bool,
    stalls_next_write: bool,
    accepted: usize,
    /// Nothing passes on connections with a lower number.
    silent_below: usize,
}

impl Proxy {
    pub(crate) async fn to(place: &Place) -> Self {
        let state = State { target: get_address(place), ..State::default() };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut place = place.with("sslmode", "disable");
        place.server.set_host(Some("127.0.0.1")).unwrap();
        place.server.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let proxy = Self { place, state: Arc::new(state.into()) };
        let state = proxy.state.clone();
        tokio::spawn(async move {
            for number in 0.. {
                let (client, _) = listener.accept().await.unwrap();
                state.lock().accepted = number + 1;
                let target = state.lock().target.clone();
                if let Ok(server) = TcpStream::connect(target).await {
                    let task = tokio::spawn(relay(client, server, number, state.clone()));
                    state.lock().tasks.push(task.abort_handle());
                }
            }
        });
        proxy
    }

    /// Returns the number of round trips and the SQL text since the last call.
    pub(crate) fn take_traffic(&self) -> (usize, Vec<String>) {
        let mut state = self.state.lock();
        assert!(!state.has_named_statement, "a statement was prepared with a name");
        (std::mem::take(&mut state.round_trip_count), std::mem::take(&mut state.queries))
    }

    /// Sends new connections to another server.
    pub(crate) fn set_target(&self, target: &Place) {
        self.state.lock().target = get_address(target);
    }

    pub(crate) fn count_connections(&self) -> usize {
        self.state.lock().accepted
    }

    pub(crate) fn close_connections(&self) {
        self.state.lock().tasks.drain(..).for_each(|task| task.abort());
    }

    /// Lets the server finish the next write, then closes the connection in place of the reply.
    pub(crate) fn cut_next_write(&self) {
        self.state.lock().cuts_next_write = true;
    }

    /// Forwards the next write's Parse message and nothing after it, and keeps the connection open.
    pub(crate) fn stall_next_write(&self) {
        self.state.lock().stalls_next_write = true;
    }

    /// Swallows whatever is sent on the connections that exist, and keeps them open.
    pub(crate) fn silence_old_connections(&self) {
        let mut state = self.state.lock();
        state.silent_below = state.accepted;
    }

    pub(crate) fn silence_all_connections(&self) {
        self.state.lock().silent_below = usize::MAX;
    }
}

fn get_address(database: &Place) -> (String, u16) {
    let options = database.connect_options();
    (options.get_host().to_owned(), options.get_port())
}

async fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    number: usize,
    state: Arc<Mutex<State>>,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let is_silent = || number < state.lock().silent_below;
    let (is_cut, has_replied) = (Mutex::new(false), Mutex::new(true));
    // Requests are read in bursts, so a pipeline counts once however early the server's first reply comes.
    let mut from_client = BufReader::with_capacity(1 << 20, &mut from_client);
    let requests = async {
        // Only the first message has no byte for its kind.
        let (mut kind, mut burst) = (None, Vec::new());
        loop {
            let length = from_client.read_u32().await?;
            let mut body = vec![0; length as usize - 4];
            from_client.read_exact(&mut body).await?;
            let mut is_stalled = false;
            if let Some(kind @ (b'Q' | b'P')) = kind {
                let (text, mut state) = (String::from_utf8_lossy(&body).into_owned(), state.lock());
                *is_cut.lock() |= text.contains("write(") && std::mem::take(&mut state.cuts_next_write);
                is_stalled = text.contains("write(") && std::mem::take(&mut state.stalls_next_write);
                state.has_named_statement |= kind == b'P' && body[0] != 0;
                state.queries.push(text);
            }
            burst.extend([kind.as_slice(), &length.to_be_bytes(), &body].concat());
            if is_stalled {
                to_server.write_all(&burst).await?;
                return std::future::pending().await;
            }
            if from_client.buffer().is_empty() {
                state.lock().round_trip_count += usize::from(std::mem::take(&mut *has_replied.lock()));
                if !is_silent() {
                    to_server.write_all(&burst).await?;
                }
                burst.clear();
            }
            kind = Some(from_client.read_u8().await?);
        }
    };
    let replies = async {
        const READY_AND_IDLE: &[u8] = b"Z\0\0\0\x05I";
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = from_server.read(&mut buffer).await?;
            if length == 0 || (*is_cut.lock() && buffer[..length].ends_with(READY_AND_IDLE)) {
                return Ok(());
            }
            if !is_silent() && !*is_cut.lock() {
                *has_replied.lock() = true;
                to_client.write_all(&buffer[..length]).await?;
            }
        }
    };
    tokio::select! {
        ended = requests => ended,
        ended = replies => ended,
    }
}
