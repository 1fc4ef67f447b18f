//! A family's Jinja texts: its sources, its name pattern and its derived texts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use minijinja::{Environment, UndefinedBehavior};
use toml::Spanned;

use super::space::Values;
use crate::{
    manifest::{Document, format::Value},
    names::did_you_mean,
};

/// Ends a template that would run or grow for ever.
const FUEL: u64 = 5_000_000;

pub struct Templates {
    environment: Environment<'static>,
    /// Where each template is written. A pattern has a span, and a whole file has none.
    places: BTreeMap<String, (Document, Option<Spanned<()>>)>,
}

impl Templates {
    pub fn new() -> Self {
        let mut environment = Environment::new();
        environment.set_keep_trailing_newline(true);
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| minijinja::AutoEscape::None);
        environment.set_fuel(Some(FUEL));
        environment.set_formatter(|out, state, value| match value.kind() {
            minijinja::value::ValueKind::Bool => Ok(write!(out, "{}", value.is_true())?),
            _ => minijinja::escape_formatter(out, state, value),
        });
        Self { environment, places: BTreeMap::new() }
    }

    pub fn add_file(&mut self, key: &str, file: Document, known: &BTreeSet<String>) -> Result<()> {
        let text = file.text.to_string();
        self.add(key, text, (file, None), known)
    }

    pub fn add_pattern(
        &mut self,
        key: &str,
        pattern: &Spanned<String>,
        document: &Document,
        known: &BTreeSet<String>,
    ) -> Result<()> {
        self.add(key, pattern.to_string(), (document.clone(), Some(Spanned::new(pattern.span(), ()))), known)
    }

    fn add(
        &mut self,
        key: &str,
        text: String,
        place: (Document, Option<Spanned<()>>),
        known: &BTreeSet<String>,
    ) -> Result<()> {
        self.places.insert(key.to_owned(), place);
        if let Err(error) = self.environment.add_template_owned(key.to_owned(), text.clone()) {
            let message = format!(
                "{}\nhint: where C++ has `{{{{`, `{{%` or `{{#`, put a space after the brace",
                describe(&error)
            );
            return Err(self.error(key, error.range().map_or(0, |range| range.start), &message));
        }
        let mut used = BTreeSet::from_iter(self.environment.get_template(key)?.undeclared_variables(false));
        used.retain(|name| {
            !known.contains(name) && self.environment.globals().all(|(global, _)| global != name)
        });
        let Some(name) = used.first() else { return Ok(()) };
        let is_in_tag =
            |&at: &usize| text[..at].rfind("{{").max(text[..at].rfind("{%")) > text[..at].rfind('}');
        let at = text.match_indices(name.as_str()).map(|(at, _)| at).find(is_in_tag).unwrap_or(0);
        Err(self.error(key, at, &format!("`{name}` has no value here{}", did_you_mean(name, known))))
    }

    pub fn has(&self, key: &str) -> bool {
        self.places.contains_key(key)
    }

    pub fn variables(&self, key: &str) -> impl Iterator<Item = String> + use<> {
        self.environment
            .get_template(key)
            .map(|it| it.undeclared_variables(false))
            .unwrap_or_default()
            .into_iter()
    }

    pub fn render(&self, key: &str, values: &Values) -> Result<String> {
        let convert = |value: &Value| match value {
            Value::Number(number) => minijinja::Value::from(*number),
            Value::Boolean(truth) => (*truth).into(),
            Value::Fraction(number) => (*number).into(),
            Value::Text(text) => text.as_str().into(),
        };
        let context =
            minijinja::Value::from_iter(values.iter().map(|(name, value)| (name.as_str(), convert(value))));
        let rendered = self.environment.get_template(key)?.render(context);
        rendered
            .map_err(|error| self.error(key, error.range().map_or(0, |range| range.start), &describe(&error)))
    }

    pub fn error(&self, key: &str, at: usize, message: &str) -> anyhow::Error {
        let (document, span) = &self.places[key];
        document.error(span.as_ref().unwrap_or(&Spanned::new(at..at, ())), message)
    }
}

fn describe(error: &minijinja::Error) -> String {
    error.detail().map_or(error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()))
}
