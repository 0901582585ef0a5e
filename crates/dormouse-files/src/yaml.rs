//! YAML, and so JSON, read into values that know where they were written.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use granit_parser::{Event, Marker, Parser, ScalarStyle, Tag};
use jaq_json::{Num, Val};
use serde_json::value::RawValue;

use crate::json::{self, DEEPEST, Inspect};
use crate::problem::{Findings, InvalidFile, Position};

/// How much aliases may add to a file, in about the bytes that writing them out would take.
const MOST_FROM_ALIASES: usize = 2 << 20;

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) at: Position,
    pub(crate) value: Val,
    /// The items of a list, or the entries of a map.
    pub(crate) children: Arc<[Node]>,
    /// The key of an entry, and where that is.
    pub(crate) key: Arc<str>,
    pub(crate) key_at: Position,
    weight: usize,
    depth: usize,
}

impl Node {
    fn new(at: Position, value: Val, children: Vec<Node>) -> Self {
        let within = children.iter().map(|child| child.weight + child.key.len()).sum::<usize>();
        let own = match &value {
            Val::TStr(text) => text.len(),
            Val::Num(number) => number.to_string().len(),
            _ => 0,
        };
        let depth = children.iter().map(|child| child.depth + 1).max().unwrap_or(0);
        Self { at, value, children: children.into(), key: Arc::default(), key_at: at, weight: 4 + own + within, depth }
    }

    /// A value that comes from no text.
    pub(crate) fn of(value: &Val) -> Self {
        let entries = value.fields().map(|(key, field)| Self { key: key.into(), ..Self::of(field) });
        Self::new(Position::START, value.clone(), entries.chain(value.items().iter().map(Self::of)).collect())
    }

    pub(crate) fn is_map(&self) -> bool {
        matches!(self.value, Val::Obj(_))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        self.children.iter().find(|child| &*child.key == key)
    }
}

/// Reads text as people save it: with a byte-order mark, as UTF-16, or with CRLF.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, String> {
    let mut text = String::new();
    let mut reader = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    reader.read_to_string(&mut text).map_err(|_| "it is not UTF-8 text; save it as UTF-8")?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads data, such as a workflow's input, from YAML by the rules of workflow files. `path` names it in errors.
///
/// ```
/// let json = dormouse_files::yaml_to_json("input.yaml".as_ref(), "country: no # Norway\nzip: 01234")?;
/// assert_eq!(json.get(), r#"{"country":"no","zip":"01234"}"#);
/// # Ok::<(), dormouse_files::InvalidFile>(())
/// ```
pub fn yaml_to_json(path: &Path, yaml: &str) -> Result<Box<RawValue>, InvalidFile> {
    let mut findings = Findings::default();
    let json = parse(yaml, &mut findings).and_then(|node| {
        json::raw(&node.value, usize::MAX).map_err(|cause| findings.error(node.at, format!("it {cause}"))).ok()
    });
    json.filter(|_| !findings.has_errors()).ok_or_else(|| InvalidFile { problems: findings.into_problems(path, yaml) })
}

/// `None` if the text cannot be read to its end.
pub(crate) fn parse(text: &str, findings: &mut Findings) -> Option<Node> {
    let mut builder = Builder { open: Vec::new(), anchors: HashMap::new(), from_aliases: 0, root: None, findings };
    builder.read(text).map_err(|(at, message)| findings.error(at, message)).ok()
}

struct Builder<'a> {
    open: Vec<Collection>,
    anchors: HashMap<usize, Node>,
    from_aliases: usize,
    root: Option<Node>,
    findings: &'a mut Findings,
}

struct Collection {
    at: Position,
    anchor: usize,
    /// In a map, keys and values in turn.
    nodes: Vec<Node>,
}

type Fatal = (Position, String);

fn position(marker: &Marker) -> Position {
    Position(marker.line().max(1), marker.col() + 1)
}

fn too_deep(at: Position) -> Fatal {
    (at, format!("this is nested deeper than the limit of {DEEPEST} levels"))
}

impl Builder<'_> {
    fn read(&mut self, text: &str) -> Result<Node, Fatal> {
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| syntax_error(text, position(error.marker()), &error.info()))?;
            let at = position(&span.start);
            let (node, anchor) = match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    let is_text = !matches!(style, ScalarStyle::Plain { .. });
                    let is_text = self.tag(at, tag.as_deref()).map_or(is_text, |tag| tag == "str");
                    let value = if is_text { json::text(value) } else { resolve(&value) };
                    (Node::new(at, value, Vec::new()), anchor_id)
                }
                Event::SequenceStart { anchor_id, tag, .. } | Event::MappingStart { anchor_id, tag, .. } => {
                    self.tag(at, tag.as_deref());
                    if self.open.len() == DEEPEST {
                        return Err(too_deep(at));
                    }
                    self.open.push(Collection { at, anchor: anchor_id, nodes: Vec::new() });
                    continue;
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    let Some(Collection { at, anchor, nodes }) = self.open.pop() else { continue };
                    match event {
                        Event::MappingEnd { .. } => (self.map(at, &nodes), anchor),
                        _ => (Node::new(at, nodes.iter().map(|node| node.value.clone()).collect(), nodes), anchor),
                    }
                }
                Event::Alias { anchor_id, .. } => (self.alias(at, anchor_id)?, 0),
                _ => continue,
            };
            if anchor != 0 {
                self.anchors.insert(anchor, node.clone());
            }
            match (self.open.last_mut(), &node.value) {
                (Some(collection), _) => collection.nodes.push(node),
                // A stray `---` makes an empty document.
                (None, Val::Null) => {}
                (None, _) if self.root.is_none() => self.root = Some(node),
                (None, _) => return Err((node.at, "a second document begins here; give it a file of its own".into())),
            }
        }
        self.root.take().ok_or((Position::START, "the file is empty".into()))
    }

    fn tag<'t>(&mut self, at: Position, tag: Option<&'t Tag>) -> Option<&'t str> {
        let known = tag?.core_suffix();
        if known.is_none() {
            self.findings.error(at, format!("the tag `{}` is not supported", tag?.original()));
        }
        known
    }

    fn alias(&mut self, at: Position, anchor: usize) -> Result<Node, Fatal> {
        let node = self.anchors.get(&anchor).ok_or((at, "this alias is inside the very thing that it names".into()))?;
        self.from_aliases += node.weight;
        if self.from_aliases > MOST_FROM_ALIASES {
            return Err((
                at,
                format!("aliases add more than the limit of {} MiB to the file", MOST_FROM_ALIASES >> 20),
            ));
        }
        if self.open.len() + node.depth >= DEEPEST {
            return Err(too_deep(at));
        }
        Ok(Node { at, ..node.clone() })
    }

    fn map(&mut self, at: Position, nodes: &[Node]) -> Node {
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashMap::<Arc<str>, Position>::new());
        for [key, value] in nodes.as_chunks().0 {
            let name: Arc<str> = match &key.value {
                Val::Arr(_) | Val::Obj(_) => {
                    self.findings.error(key.at, "a key must be text; if this is meant as text, put it in quotes");
                    continue;
                }
                scalar => scalar.str().map_or_else(|| scalar.to_string().into(), Arc::from),
            };
            if let Some(Position(line, _)) = seen.insert(name.clone(), key.at) {
                self.findings.error(key.at, format!("duplicate key `{name}`: line {line} has it already"));
            } else if &*name == "<<" {
                let sources =
                    if let Val::Arr(_) = value.value { &value.children[..] } else { std::slice::from_ref(value) };
                if !sources.iter().all(Node::is_map) {
                    self.findings.error(value.at, "`<<` merges a map, or a list of maps");
                }
                merged.extend(sources.iter().filter(|source| source.is_map()).flat_map(|source| &*source.children));
            } else {
                // An empty value has no place of its own.
                let at = if matches!(value.value, Val::Null) { key.at } else { value.at };
                entries.push(Node { at, key: name, key_at: key.at, ..value.clone() });
            }
        }
        let mut taken: HashSet<_> = seen.into_keys().collect();
        entries.splice(..0, merged.into_iter().filter(|entry| taken.insert(entry.key.clone())).cloned());
        Node::new(at, json::object(entries.iter().map(|entry| (&*entry.key, entry.value.clone()))), entries)
    }
}

fn syntax_error(text: &str, at: Position, cause: &str) -> Fatal {
    // The parser reads ahead through brackets, and so meets a limit of its own before ours is counted.
    if cause.contains("recursion limit") {
        return too_deep(at);
    }
    // The parser often notices a line late.
    let is_near = |part| text.lines().take(at.0).skip(at.0.saturating_sub(2)).any(|line| line.contains(part));
    let advice = match () {
        () if is_near("\u{a0}") => "; replace the no-break spaces here or just above with plain ones",
        () if is_near("${") => "; an expression needs quotes if it holds `: ` or stands inside { } or [ ]",
        () => "",
    };
    (at, format!("this is not valid YAML: {cause}{advice}"))
}

/// YAML 1.2's core schema, except that a leading zero makes text, as in a postal code, and so do `.inf` and `.nan`.
fn resolve(plain: &str) -> Val {
    let unsigned = plain.strip_prefix(['-', '+']).unwrap_or(plain);
    let radix = |prefix, radix| {
        let digits =
            plain.strip_prefix(prefix).filter(|digits: &&str| digits.len() <= 32 && !digits.starts_with(['-', '+']));
        Num::from_str_radix(digits?, radix).map(Val::Num)
    };
    let decimal = || match unsigned.as_bytes() {
        [b'0', b'0'..=b'9', ..] => None,
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            let float = plain.parse::<f64>().ok().filter(|float| float.is_finite())?;
            Some(json::parse(plain.trim_start_matches('+')).unwrap_or_else(|_| json::number(float)))
        }
        _ => None,
    };
    match plain {
        "" | "~" | "null" | "Null" | "NULL" => Val::Null,
        "true" | "True" | "TRUE" => Val::Bool(true),
        "false" | "False" | "FALSE" => Val::Bool(false),
        _ => radix("0x", 16).or_else(|| radix("0o", 8)).or_else(decimal).unwrap_or_else(|| json::text(plain)),
    }
}
