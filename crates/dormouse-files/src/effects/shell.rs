//! `run.shell`.

use std::io;
use std::process::{ExitStatus, Stdio};

use jaq_json::Val;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::{Call, Effect, Setback, secrets};
use crate::fault::{Fault, Standard};
use crate::json::{self, Inspect};
use crate::model::{Returns, Shell};

const SHELL: &str = "/bin/sh";
/// Leads the command's process group, and kills all of it when its input closes with nothing said. That happens when
/// the step is dropped, and also when the host is killed, so no command runs beside its own next attempt.
const WARDEN: &str = "trap '' HUP INT TERM; read -r _ || kill -s KILL 0";
/// How much of the end of stderr is kept for an error, and how much of that it shows.
const KEPT_BYTES: usize = 256 << 10;
const SHOWN_BYTES: usize = 8 << 10;
/// The host's own, which a command must not inherit.
const WITHHELD: [&str; 5] =
    ["DORMOUSE_STORE", "PGPASSWORD", "DORMOUSE_TOKEN", "DORMOUSE_READ_TOKEN", dormouse::managed::SOCKET_VARIABLE];

impl Effect for Shell {
    async fn perform(&self, call: &mut Call) -> Result<Val, Setback> {
        if !call.runtime().allows_shell {
            let advice = "start `dormouse host` or `dormouse serve` with --allow-shell, and then resume the instance";
            return Err(Setback::Obstacle(format!("shell tasks are off in this host; {advice}")));
        }
        let limit = call.runtime().limits.payload_bytes;
        let input = self.stdin.as_ref().map(|stdin| Ok::<_, Fault>(call.evaluate(stdin)?.plain(limit)?)).transpose()?;
        let mut command = self.command(call, input.as_deref())?;
        let pipe = |is_wanted| if is_wanted { Stdio::piped() } else { Stdio::null() };
        let wants_stdout = self.is_awaited && matches!(self.returns, Returns::Stdout | Returns::All);
        command.stdin(pipe(input.is_some())).stdout(pipe(wants_stdout)).stderr(pipe(self.is_awaited));
        let unrunnable = |error| Standard::Runtime.fault(format_args!("cannot run the command: {error}"));
        if !self.is_awaited {
            let mut child = spawn_in_group(&mut command, None).map_err(unrunnable)?;
            tokio::spawn(feed(child.stdin.take(), input));
            // The task's input does not come from the command.
            call.secrets.clear_sent();
            return Ok(call.frame.input.clone());
        }

        let mut warden = Command::new(SHELL);
        warden.args(["-c", WARDEN]).env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut warden = spawn_in_group(&mut warden, None).map_err(unrunnable)?;
        let mut child = spawn_in_group(command.kill_on_drop(true), warden.id()).map_err(unrunnable)?;
        let wants_stderr = matches!(self.returns, Returns::Stderr | Returns::All);
        let ((), stdout, stderr, status) = tokio::try_join!(
            biased;
            feed(child.stdin.take(), input),
            collect(child.stdout.take(), Some(limit)),
            collect(child.stderr.take(), wants_stderr.then_some(limit)),
            child.wait(),
        )
        .map_err(|error| Standard::Runtime.fault(format_args!("the command was stopped: {error}")))?;
        // What it has left running in the background, it meant to.
        feed(warden.stdin.take(), Some("\n".into())).await.map_err(unrunnable)?;
        Ok(self.result(status, &stdout, &stderr, call)?)
    }
}

impl Shell {
    fn command(&self, call: &mut Call, input: Option<&str>) -> Result<Command, Fault> {
        let (limit, mut command) = (call.runtime().limits.payload_bytes, Command::new(SHELL));
        command.arg("-c").arg(&self.command).arg(call.frame.name());
        let (arguments, environment) = (call.evaluate(&self.arguments)?, call.evaluate(&self.environment)?);
        if !matches!((&arguments, &environment), (Val::Arr(_) | Val::Null, Val::Obj(_) | Val::Null)) {
            return Err(Standard::Expression.fault("`arguments` must give a list, and `environment` a map"));
        }
        let arguments =
            arguments.items().iter().map(|argument| argument.plain(limit)).collect::<Result<Vec<_>, _>>()?;
        let is_withheld = |name: &str| name.starts_with(secrets::PREFIX) || WITHHELD.contains(&name);
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_withheld(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        let environment_json = environment.plain(limit)?;
        let key = call.get_idempotency_key(|| {
            let data = [&*environment_json, input.unwrap_or_default()].map(|text| call.secrets.mask(text));
            arguments.iter().cloned().chain(data).map(String::into_bytes).collect()
        });
        command.args(arguments).env("DORMOUSE_IDEMPOTENCY_KEY", key);
        for (name, value) in environment.fields() {
            if name.is_empty() || name.contains('=') {
                return Err(
                    Standard::Expression.fault(format_args!("{name:?} is not a name for an environment variable"))
                );
            }
            command.env(name, value.plain(limit)?);
        }
        Ok(command)
    }

    fn result(&self, status: ExitStatus, stdout: &[u8], stderr: &[u8], call: &Call) -> Result<Val, Fault> {
        let (text, code) = (|bytes| json::text(String::from_utf8_lossy(bytes)), Val::from(code(status) as isize));
        match self.returns {
            // Whoever asks for the code means to look at it.
            Returns::Code => Ok(code),
            Returns::All => Ok(json::object([("code", code), ("stdout", text(stdout)), ("stderr", text(stderr))])),
            _ if !status.success() => {
                let stderr = call.secrets.mask(String::from_utf8_lossy(stderr).trim_end());
                let shown = &stderr[stderr.ceil_char_boundary(stderr.len().saturating_sub(SHOWN_BYTES))..];
                let colon = if shown.is_empty() { "" } else { ": " };
                Err(Standard::Runtime.fault(format_args!("the command exited with code {code}{colon}{shown}")))
            }
            Returns::Stdout => Ok(text(stdout)),
            Returns::Stderr => Ok(text(stderr)),
            Returns::None => Ok(Val::Null),
        }
    }
}

/// With no `leader`, in a group of its own.
#[cfg(unix)]
fn spawn_in_group(command: &mut Command, leader: Option<u32>) -> io::Result<Child> {
    command.process_group(leader.map_or(0, u32::cast_signed)).spawn()
}

#[cfg(not(unix))]
fn spawn_in_group(_: &mut Command, _: Option<u32>) -> io::Result<Child> {
    Err(io::Error::other("shell tasks need a Unix system"))
}

/// As a shell reports it.
fn code(status: ExitStatus) -> i32 {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return 128 + signal;
    }
    status.code().unwrap_or(-1)
}

async fn feed(stdin: Option<tokio::process::ChildStdin>, input: Option<String>) -> io::Result<()> {
    let Some((mut stdin, input)) = stdin.zip(input) else { return Ok(()) };
    // A command need not read its input.
    stdin
        .write_all(input.as_bytes())
        .await
        .or_else(|error| (error.kind() == io::ErrorKind::BrokenPipe).then_some(()).ok_or(error))
}

/// All of an output, which must be within `limit`, or with no limit only its end.
async fn collect(pipe: Option<impl AsyncRead + Unpin>, limit: Option<usize>) -> io::Result<Vec<u8>> {
    let (Some(mut pipe), mut output) = (pipe, Vec::with_capacity(4096)) else { return Ok(Vec::new()) };
    while pipe.read_buf(&mut output).await? > 0 {
        match limit {
            Some(limit) if output.len() > limit => {
                return Err(io::Error::other(format!("its output is larger than the limit of {limit} bytes")));
            }
            None if output.len() > 2 * KEPT_BYTES => drop(output.drain(..output.len() - KEPT_BYTES)),
            _ => {}
        }
    }
    Ok(output)
}
