//! Runs the `console` blocks of a page of the manual in a shell, on a terminal.

use std::path::Path;

use pty_process::{Command, Size};
use regex::Regex;
use tokio::io::AsyncReadExt;

use crate::run::{BINARY, DEADLINE};

/// What differs from run to run: UUIDs, senders, ages, numbers, and so the widths of columns.
const VARIABLE: [(&str, &str); 5] = [
    ("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "UUID"),
    (r"\S+@\S+", "SENDER"),
    (r"just now|\d+[sm] ago", "AGE"),
    (r"\d+", "N"),
    (r"[ \r]+", " "),
];

/// A command, and what the page says that it prints.
pub(crate) struct Example {
    pub(crate) command: String,
    printed: String,
}

/// In the page's order.
pub(crate) fn examples(page: &str) -> Vec<Example> {
    let blocks = page.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap().replace("\\\n", ""));
    let example = |text: &str| {
        let (command, printed) = text.split_once('\n').unwrap_or((text, ""));
        Example { command: command.into(), printed: printed.into() }
    };
    let examples = Vec::from_iter(blocks.flat_map(|block| Vec::from_iter(block.split("\n$ ").skip(1).map(example))));
    assert!(!examples.is_empty());
    examples
}

/// The text of a page's first block in a language.
pub(crate) fn block<'a>(page: &'a str, language: &str) -> &'a str {
    page.split(&format!("```{language}")).nth(1).and_then(|rest| rest.split("```").next()).unwrap()
}

impl Example {
    pub(crate) async fn check(&self, store: &str, folder: &Path) {
        assert_eq!(self.run(store, folder).await, steady(&self.printed), "{}", self.command);
    }

    /// For a page that shows only the end of what is printed, or none of it.
    pub(crate) async fn check_end(&self, store: &str, folder: &Path) {
        let screen = self.run(store, folder).await;
        assert!(screen.ends_with(&steady(&self.printed)), "{}: {screen:#?}", self.command);
    }

    async fn run(&self, store: &str, folder: &Path) -> Vec<String> {
        let (mut pty, pts) = pty_process::open().unwrap();
        pty.resize(Size::new(24, 200)).unwrap();
        let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
        // A dumb terminal gets no colour and no progress bar.
        let variables = [("PATH", path.as_str()), ("DORMOUSE_STORE", store), ("TERM", "dumb")];
        let shell = Command::new("sh").args(["-c", &self.command]).current_dir(folder).env_clear().envs(variables);
        let (mut child, mut screen) = (shell.kill_on_drop(true).spawn(pts).unwrap(), Vec::new());
        // On Linux the end of a pseudo-terminal is an error.
        let _ = tokio::time::timeout(DEADLINE, pty.read_to_end(&mut screen)).await.unwrap();
        let (screen, succeeded) = (str::from_utf8(&screen).unwrap(), child.wait().await.unwrap().success());
        assert_eq!(succeeded, !self.printed.contains("error: "), "{}: {screen}", self.command);
        steady(screen)
    }
}

fn steady(text: &str) -> Vec<String> {
    let mask =
        |text: String, (pattern, word): &(&str, &str)| Regex::new(pattern).unwrap().replace_all(&text, *word).into();
    VARIABLE.iter().fold(text.trim().into(), mask).lines().map(|line| line.trim().into()).collect()
}
