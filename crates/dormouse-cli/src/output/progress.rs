//! A progress bar on stderr, which only a terminal sees.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const BAR: &str = "{prefix} {wide_bar} {human_pos}/{human_len}, {eta} left";

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is sound")
}

/// It is erased when it is dropped.
pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub(crate) fn new(label: &str) -> Self {
        let bar = ProgressBar::no_length().with_style(style(BAR));
        Self(bar.with_prefix(label.to_owned()).with_finish(ProgressFinish::AndClear))
    }

    pub(crate) fn is_visible(&self) -> bool {
        !self.0.is_hidden()
    }

    /// Draws the bar for the first time.
    pub(crate) fn begin(&self, total: u64) {
        self.0.set_length(total);
    }

    /// Shows how far one stage of several has got.
    pub(crate) fn show(&self, stage: &'static str, done: u64, total: u64) {
        self.enter(stage, BAR);
        self.0.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    }

    /// The same, for a stage whose end is not known.
    pub(crate) fn count(&self, stage: &'static str, done: u64) {
        self.enter(stage, "{prefix} {human_pos}");
        self.0.set_position(done);
    }

    fn enter(&self, stage: &'static str, template: &str) {
        if self.0.prefix() != stage {
            self.0.set_style(style(template));
            self.0.reset();
            self.0.set_prefix(stage);
        }
    }

    pub(crate) fn advance(&self) {
        if self.0.length().is_some() {
            self.0.inc(1);
        }
    }

    /// Prints a warning above the bar.
    pub(crate) fn warn(&self, message: &str) {
        match self.0.length() {
            Some(_) => self.0.suspend(|| super::warning(message)),
            None => super::warning(message),
        }
    }
}
