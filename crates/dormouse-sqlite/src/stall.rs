//! Tells every process on a file that an application's transaction is holding up its writers, so that the wait is not
//! counted against their leases.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use dormouse_store::Timestamp;
use parking_lot::Mutex;

use crate::connection::PATIENCE;

/// A shorter transaction holds nobody up for long enough to matter.
const NOTABLE: Duration = Duration::from_millis(250);
/// After a stall, the time that those who waited get to renew their leases.
const GRACE: Duration = Duration::from_secs(2);

/// A small file that holds when the latest stall began and ended. Only the holder of the write lock changes it.
pub(crate) struct Stalls {
    path: PathBuf,
    /// Opened at the first use, so that a process which only reads makes no file.
    file: Mutex<Option<File>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Stall {
    began: Timestamp,
    ended: Timestamp,
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

impl Stall {
    fn is_current(self, now: Timestamp) -> bool {
        now < self.ended + GRACE
    }
}

impl Stalls {
    pub(crate) fn at(path: PathBuf) -> Self {
        Self { path, file: None.into() }
    }

    /// How long ago the current stall began, or zero if there is none.
    pub(crate) fn current(&self) -> Duration {
        let (stall, now) = (self.read(), now());
        if stall.is_current(now) { now.since(stall.began) } else { Duration::ZERO }
    }

    /// Marks a stall, and returns what to pass to [`Stalls::end`]. Should the process die, the mark runs out by itself.
    pub(crate) fn begin(&self, limit: Duration) -> Stall {
        let (before, now) = (self.read(), now());
        let began = if before.is_current(now) { before.began } else { now };
        self.write(Stall { began, ended: now + limit + PATIENCE });
        before
    }

    pub(crate) fn end(&self, before: Stall, took: Duration) {
        self.write(if took < NOTABLE { before } else { Stall { ended: now(), ..self.read() } });
    }

    fn read(&self) -> Stall {
        let mut times = [[0; 8]; 2];
        let read = self.with_file(false, |file| file.read_exact(times.as_flattened_mut()));
        let [began, ended] = times.map(|time| Timestamp::from_micros(i64::from_be_bytes(time)));
        read.map_or_else(|_| Stall::default(), |()| Stall { began, ended })
    }

    fn write(&self, stall: Stall) {
        let times = [stall.began, stall.ended].map(|time| time.as_micros().to_be_bytes());
        // Without the file, leases lapse as they otherwise would. That costs a reload, and is safe.
        let _ = self.with_file(true, |file| file.write_all(times.as_flattened()));
    }

    fn with_file(&self, create: bool, work: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let mut slot = self.file.lock();
        let file = match &mut *slot {
            Some(file) => file,
            None => {
                slot.insert(File::options().read(true).write(true).create(create).truncate(false).open(&self.path)?)
            }
        };
        file.rewind().and_then(|()| work(file))
    }
}
