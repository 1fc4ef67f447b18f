use anyhow::{Context, Result, anyhow, bail, ensure};
use foldhash::HashMap;
use rmpv::Value;
use saphyr_parser::{Event, Parser, ScalarStyle, Tag};

use super::scalar;

const MAX_DEPTH: usize = 64;
/// How many values anchors and aliases may add to a document.
const MAX_ALIASED_VALUES: usize = 1 << 22;

/// Reads a file's one document.
pub(crate) fn read(bytes: &[u8]) -> Result<Value> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        anyhow!("line {line} is not UTF-8; save the file as UTF-8")
    })?;
    let mut reader = Reader { budget: MAX_ALIASED_VALUES, ..Reader::default() };
    for event in Parser::new_from_str(text.strip_prefix('\u{feff}').unwrap_or(text)) {
        let (event, span) =
            event.map_err(|error| anyhow!("line {}: {}", error.marker().line(), error.info()))?;
        reader.take(event).with_context(|| format!("line {}", span.start.line()))?;
    }
    Ok(reader.document.unwrap_or(Value::Nil))
}

#[derive(Default)]
struct Reader {
    /// For each open collection, its anchor and where its items start in `items`.
    open: Vec<(usize, usize)>,
    items: Vec<Value>,
    anchors: HashMap<usize, Value>,
    budget: usize,
    document: Option<Value>,
}

impl Reader {
    fn take(&mut self, event: Event) -> Result<()> {
        let (anchor, value) = match event {
            Event::Scalar(text, style, anchor, tag) => (anchor, scalar(&text, style, tag.as_deref())?),
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).context("an alias refers to a value that holds it")?;
                spend(value, &mut self.budget, self.open.len())?;
                (0, value.clone())
            }
            Event::SequenceStart(anchor, tag) | Event::MappingStart(anchor, tag) => {
                if let Some(tag) = tag.filter(|tag| !matches!(tag.suffix.as_str(), "seq" | "map")) {
                    bail!("the tag `{}` is not supported; remove it", tag.suffix);
                }
                ensure!(self.open.len() < MAX_DEPTH, "values are nested more than {MAX_DEPTH} deep");
                self.open.push((anchor, self.items.len()));
                return Ok(());
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let (anchor, start) = self.open.pop().context("a collection ends that never began")?;
                let items = self.items.drain(start..);
                let is_list = event == Event::SequenceEnd;
                (anchor, if is_list { Value::Array(items.collect()) } else { mapping(items)? })
            }
            _ => return Ok(()),
        };
        if anchor != 0 {
            spend(&value, &mut self.budget, 0)?;
            self.anchors.insert(anchor, value.clone());
        }
        if self.open.is_empty() {
            ensure!(self.document.replace(value).is_none(), "a second document; keep one in each file");
        } else {
            self.items.push(value);
        }
        Ok(())
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value> {
    Ok(match (tag.map(|tag| tag.suffix.as_str()), style) {
        (None, ScalarStyle::Plain) => scalar::typed(text).unwrap_or_else(|| text.into()),
        (None | Some("str"), _) => text.into(),
        (Some(tag), _) => bail!("the tag `{tag}` is not supported; remove it"),
    })
}

/// As in Python, a repeated key keeps its first place and its last value, and `<<` gives defaults.
fn mapping(mut items: impl ExactSizeIterator<Item = Value>) -> Result<Value> {
    let mut fields = Vec::with_capacity(items.len() / 2);
    let mut defaults = Vec::new();
    while let (Some(key), Some(value)) = (items.next(), items.next()) {
        ensure!(!key.is_array() && !key.is_map(), "a key is itself a list or a map");
        if key.as_str() != Some("<<") {
            fields.push((key, value));
            continue;
        }
        let sources = Vec::<Value>::try_from(value).unwrap_or_else(|value| vec![value]);
        for source in sources.into_iter().rev() {
            let Value::Map(source) = source else { bail!("`<<` takes a map or a list of maps") };
            defaults.extend(source);
        }
    }
    fields.splice(..0, defaults);
    // Tensile writes keys in order, which shows at little cost that none is repeated.
    if fields.is_sorted_by(|(a, _), (b, _)| a.is_str() && a.as_slice() < b.as_slice()) {
        return Ok(Value::Map(fields));
    }
    let mut places = HashMap::default();
    let mut distinct: Vec<(Value, Value)> = Vec::with_capacity(fields.len());
    for (key, value) in fields {
        match *places.entry(crate::value::encode(&key)).or_insert(distinct.len()) {
            place if place < distinct.len() => distinct[place].1 = value,
            _ => distinct.push((key, value)),
        }
    }
    Ok(Value::Map(distinct))
}

/// Counts a value that is about to be copied against the limits.
fn spend(value: &Value, budget: &mut usize, depth: usize) -> Result<()> {
    let size = 1 + value.as_slice().map_or(0, |text| text.len() / 32);
    *budget = budget.checked_sub(size).context("aliases expand to more than four million values")?;
    ensure!(depth <= MAX_DEPTH, "values are nested more than {MAX_DEPTH} deep");
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| spend(item, budget, depth + 1)),
        Value::Map(fields) => fields.iter().try_for_each(|(_, item)| spend(item, budget, depth + 1)),
        _ => Ok(()),
    }
}
