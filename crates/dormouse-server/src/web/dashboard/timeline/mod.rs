//! An instance's history as bars, a page of them at a time.

mod axis;
mod span;

use std::collections::HashMap;

use dormouse::client::HistoryEntry;
use dormouse::store::{Details, Payload, excerpt};

use self::axis::{Axis, Squeeze};
use self::span::Span;
use super::Frame;
use super::frame::brief;
use super::highlight::Highlighted;
use crate::web::problem::Result;

const ROWS: usize = 100;
/// Of an operation with more entries, the first and the latest are shown.
const ENTRIES: usize = 12;
const DATA_BYTES: usize = 1500;
/// Once a history's payloads reach this size, only the part that a row shows is kept of each further one.
const MAX_RETAINED_BYTES: usize = 8 << 20;

/// The entries that a timeline is built from. A running instance's history can hold any number of large results.
#[derive(Default)]
pub(super) struct History {
    pub(super) entries: Vec<HistoryEntry>,
    /// By position: the start of the `data` that was removed from an entry.
    excerpts: HashMap<u64, Highlighted>,
    pub(super) loaded_bytes: usize,
}

impl History {
    pub(super) fn add_entry(&mut self, mut entry: HistoryEntry) {
        entry.detail = entry.detail.map(|detail| excerpt(&detail, DATA_BYTES));
        self.loaded_bytes += entry.data.as_ref().map_or(0, Payload::stored_len);
        if let Some(data) =
            entry.data.take_if(|data| self.loaded_bytes > MAX_RETAINED_BYTES && data.stored_len() > DATA_BYTES)
        {
            self.excerpts.insert(entry.position, Highlighted::new(&data, DATA_BYTES));
        }
        self.entries.push(entry);
    }
}

pub(super) struct Timeline {
    pub(super) rows: Vec<Row>,
    /// How many rows there are, and how many pass the page's filters.
    pub(super) counts: (usize, usize),
    pub(super) pages: Vec<Sheet>,
    pub(super) squeezes: Vec<Squeeze>,
    /// How long after the instance's start the axis begins and ends.
    pub(super) ends: (String, String),
}

/// One page of rows, as the strip above them shows it.
pub(super) struct Sheet {
    pub(super) number: usize,
    pub(super) title: String,
    pub(super) has_trouble: bool,
    pub(super) is_current: bool,
}

pub(super) struct Row {
    pub(super) position: u64,
    pub(super) kind: &'static str,
    pub(super) name: String,
    pub(super) tone: &'static str,
    pub(super) state: String,
    pub(super) took: String,
    pub(super) child: Option<String>,
    /// Each with its tone, and its left edge and width as percentages.
    pub(super) bars: Vec<(&'static str, f64, f64)>,
    pub(super) entries: Vec<Entry>,
    pub(super) left_out: usize,
}

pub(super) struct Entry {
    pub(super) at: String,
    pub(super) event: String,
    pub(super) detail: Option<String>,
    pub(super) data: Option<Highlighted>,
}

impl Timeline {
    pub(super) fn new(frame: &Frame, details: &Details, history: History) -> Result<Self> {
        let mut spans = Span::all(history.entries, details, frame.now);
        let (all, sought) = (spans.len(), frame.parameter("name").to_lowercase());
        let only_trouble = frame.parameter("only") == "trouble";
        spans.retain(|span| (span.has_trouble || !only_trouble) && span.first().name.to_lowercase().contains(&sought));

        // The latest page comes first, since that is where an instance is stuck. Pages are counted from the end, so
        // that it is a full one.
        let sheets = Vec::from_iter(spans.rchunks(ROWS));
        let current = frame.query.get::<usize>("back")?.unwrap_or(0).min(sheets.len().saturating_sub(1));
        let sheet = |(number, spans): (usize, &&[Span])| Sheet {
            number,
            title: format!("From {}, at {}", spans[0].first().name, frame.exact(spans[0].first().at)),
            has_trouble: spans.iter().any(|span| span.has_trouble),
            is_current: number == current,
        };
        let shown = sheets.get(current).copied().unwrap_or_default();
        let axis =
            Axis::new(shown.iter().flat_map(|span| &span.segments).flat_map(|segment| [segment.from, segment.to]));
        let offset = |time: Option<&dormouse::Timestamp>| match time.map(|time| time.since(details.summary.created_at))
        {
            Some(offset) if !offset.is_zero() => format!("+{}", brief(offset)),
            _ => "start".into(),
        };
        Ok(Self {
            rows: shown.iter().map(|span| row(frame, span, &axis, &history.excerpts)).collect(),
            counts: (all, spans.len()),
            pages: sheets.iter().enumerate().rev().map(sheet).collect(),
            ends: (offset(axis.times.first()), offset(axis.times.last())),
            squeezes: axis.squeezes,
        })
    }
}

fn row(frame: &Frame, span: &Span, axis: &Axis, excerpts: &HashMap<u64, Highlighted>) -> Row {
    let (first, left_out) = (span.first(), span.entries.len().saturating_sub(ENTRIES));
    let entry = |entry: &HistoryEntry| Entry {
        at: frame.exact(entry.at),
        event: if entry.kind == first.kind { entry.event.into() } else { format!("{} {}", entry.kind, entry.event) },
        detail: entry.detail.clone(),
        data: entry
            .data
            .as_ref()
            .map(|data| Highlighted::new(data, DATA_BYTES))
            .or_else(|| excerpts.get(&entry.position).cloned()),
    };
    let bar = |segment: &span::Segment| {
        let left = axis.place(segment.from);
        (segment.tone, left, axis.place(segment.to) - left)
    };
    let took = span.segments.last().map(|last| last.to.since(first.at)).filter(|took| !took.is_zero());
    Row {
        position: first.position,
        kind: first.kind,
        name: first.name.to_string(),
        tone: span.segments.last().map_or("mark", |last| last.tone),
        state: span.state.clone(),
        took: took.map(brief).unwrap_or_default(),
        child: first
            .detail
            .as_deref()
            .filter(|_| first.kind == "child" && first.event == "begun")
            .map(|id| frame.instance(id)),
        bars: span.segments.iter().map(bar).collect(),
        entries: [first].into_iter().chain(&span.entries[1 + left_out..]).map(entry).collect(),
        left_out,
    }
}
