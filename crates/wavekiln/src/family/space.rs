//! A family's parameters, derived values and constraints.

use std::collections::HashSet;

use amdgpu::Target;
use anyhow::{Result, anyhow};
use indexmap::IndexMap;
use toml::Spanned;

use super::{
    expression::{Expression, Node, Scope, Type, parse},
    search::{MAX_POINTS, MAX_STEPS, Point, Refusal, search},
};
use crate::manifest::{
    Document,
    format::{self, Constraint, Domain, Range, Value},
};

const MAX_VALUES: usize = 1 << 20;
const MAX_PARAMETERS: usize = 256;
/// `--explain` gives this many of the settings that each rule removes.
const EXPLAINED_PER_RULE: usize = 50;
/// They take the slots after the parameters'.
const OF_TARGET: [(&str, Type); 2] = [("target", Type::Text), ("wave_size", Type::Number)];

pub struct Space {
    pub parameters: Vec<Parameter>,
    derived: Vec<(Spanned<String>, Expression)>,
    rules: Vec<Rule>,
    texts: indexmap::IndexSet<String>,
    document: Document,
}

pub struct Parameter {
    pub name: String,
    values: Vec<Value>,
    /// For each value, ` NAME=VALUE` and its part of a variant's name. Listing a large space is mostly the joining of these.
    texts: Vec<(Box<str>, Box<str>)>,
}

impl Parameter {
    pub fn in_name(&self, place: u32) -> &str {
        &self.texts[place as usize].1
    }
}

struct Rule {
    node: Node,
    reason: Spanned<String>,
}

/// Told some settings, each with the reason why it was removed.
type Explain<'a> = &'a dyn Fn(&str, &str);

pub type Values = IndexMap<String, Value>;

impl Space {
    /// Derived values that are patterns are left to the templates.
    pub fn new(family: &format::Family, document: &Document) -> Result<Self> {
        let mut scope = Scope::default();
        for (place, (name, kind)) in OF_TARGET.into_iter().enumerate() {
            let node = Node::Slot(family.parameters.len() + place);
            scope.names.insert(name.to_owned(), Expression { node, kind });
        }
        let check_name = |name: &Spanned<String>, scope: &Scope| match name.get_ref().as_str() {
            word if !crate::names::is_identifier(word)
                || super::RESERVED.split(' ').any(|reserved| reserved == word) =>
            {
                Err(document
                    .error(name, format!("`{word}` cannot name a value in expressions and in C; rename it")))
            }
            word if scope.names.contains_key(word) => {
                Err(document.error(name, format!("`{word}` is taken; rename it")))
            }
            _ if scope.names.len() > MAX_PARAMETERS => {
                Err(document.error(name, format!("the limit is {MAX_PARAMETERS} names")))
            }
            _ => Ok(()),
        };
        let mut parameters = Vec::new();
        for (slot, (name, domain)) in family.parameters.iter().enumerate() {
            check_name(name, &scope)?;
            let values = expand(domain.get_ref()).map_err(|reason| document.error(domain, reason))?;
            for value in values.iter().filter(|value| kind_of(value) == Type::Text) {
                scope.number_of(&value.to_string());
            }
            scope
                .names
                .insert(name.to_string(), Expression { node: Node::Slot(slot), kind: kind_of(&values[0]) });
            let texts =
                values.iter().map(|value| (format!(" {name}={value}").into(), in_name(value))).collect();
            parameters.push(Parameter { name: name.to_string(), values, texts });
        }
        let mut derived = Vec::new();
        for (name, text) in &family.derived {
            check_name(name, &scope)?;
            if !format::is_pattern(text.get_ref()) {
                let expression =
                    parse(text.get_ref(), &mut scope).map_err(|reason| document.error(text, reason))?;
                scope.names.insert(name.to_string(), expression.clone());
                derived.push((name.clone(), expression));
            }
        }
        let mut rules = Vec::new();
        for constraint in &family.constraints {
            let (text, reason) = match constraint.get_ref() {
                Constraint::Plain(rule) => (rule, format!("`{rule}` is false")),
                Constraint::Explained { rule, reason } => (rule, reason.clone()),
            };
            let Expression { node, kind } =
                parse(text, &mut scope).map_err(|why| document.error(constraint, why))?;
            if kind != Type::Boolean {
                return Err(document
                    .error(constraint, "a constraint must be true or false; compare it with something"));
            }
            rules.push(Rule { node, reason: Spanned::new(constraint.span(), reason) });
        }
        Ok(Self { parameters, derived, rules, texts: scope.texts, document: document.clone() })
    }

    pub fn rules_use_target(&self) -> bool {
        self.rules.iter().any(|rule| self.uses_target(&rule.node))
    }

    pub fn derived_from_target(&self) -> impl Iterator<Item = String> {
        self.derived.iter().filter(|(_, it)| self.uses_target(&it.node)).map(|(name, _)| name.to_string())
    }

    fn uses_target(&self, node: &Node) -> bool {
        node.slots().last().is_some_and(|&slot| slot >= self.parameters.len())
    }

    pub fn points(&self, target: Option<&Target>, explain: Option<Explain>) -> Result<Vec<Point>> {
        let numbers =
            |parameter: &Parameter| parameter.values.iter().map(|value| self.number(value)).collect();
        let domains: Vec<Vec<i64>> = self.parameters.iter().map(numbers).collect();
        let applicable =
            Vec::from_iter(self.rules.iter().filter(|it| target.is_some() || !self.uses_target(&it.node)));
        let mut told = vec![HashSet::new(); applicable.len()];
        let mut witness = |rule: usize, slots: &[usize], places: &[u32]| {
            let Some(explain) = explain.filter(|_| told[rule].len() <= EXPLAINED_PER_RULE) else { return };
            let setting = self.describe(slots.iter().copied(), places);
            if told[rule].insert(setting.clone()) {
                let is_last = told[rule].len() > EXPLAINED_PER_RULE;
                let what = if setting.is_empty() { "every variant" } else { &setting };
                explain(if is_last { "more settings" } else { what }, applicable[rule].reason.get_ref());
            }
        };
        let nodes = Vec::from_iter(applicable.iter().map(|rule| &rule.node));
        let found = search(&domains, &self.target_slots(target), &nodes, explain.map(|_| &mut witness as _));
        found.map_err(|refusal| match refusal {
            Refusal::TooManyPoints => anyhow!("it has over {MAX_POINTS} variants; give fewer values, or add constraints"),
            Refusal::TooManySteps => anyhow!(
                "its search takes over {MAX_STEPS} steps; give fewer values, or add constraints on fewer parameters each"
            ),
            Refusal::Arithmetic(rule, point) => self.arithmetic_error(&applicable[rule].reason, &point),
        })
    }

    /// The parameters and the derived values. Without a target, those that depend on one are left out.
    pub fn values(&self, point: &Point, target: Option<&Target>) -> Result<Values> {
        let chosen = self
            .parameters
            .iter()
            .zip(point)
            .map(|(it, &at)| (it.name.clone(), it.values[at as usize].clone()));
        let mut values = Values::from_iter(chosen);
        let slots =
            Vec::from_iter(values.values().map(|value| self.number(value)).chain(self.target_slots(target)));
        for (name, Expression { node, kind }) in &self.derived {
            if target.is_none() && self.uses_target(node) {
                continue;
            }
            let number = node.evaluate(&slots).ok_or_else(|| self.arithmetic_error(name, point))?;
            let known = || self.texts.get_index(number as usize).map(String::as_str);
            let value = match kind {
                Type::Number => Value::Number(number),
                Type::Boolean => Value::Boolean(number != 0),
                Type::Text => {
                    Value::Text(known().or(target.map(Target::processor)).unwrap_or_default().to_owned())
                }
            };
            values.insert(name.to_string(), value);
        }
        if let Some(target) = target {
            let of_target =
                [Value::Text(target.processor().to_owned()), Value::Number(target.wave_size().into())];
            values.extend(OF_TARGET.iter().map(|(name, _)| (*name).to_owned()).zip(of_target));
        }
        Ok(values)
    }

    fn target_slots(&self, target: Option<&Target>) -> [i64; 2] {
        let slots =
            |it: &Target| [self.number(&Value::Text(it.processor().to_owned())), it.wave_size().into()];
        target.map_or([0; 2], slots)
    }

    /// A target that no expression names is the only text without a place.
    fn number(&self, value: &Value) -> i64 {
        match value {
            Value::Number(number) => *number,
            Value::Boolean(truth) => (*truth).into(),
            text => self.texts.get_index_of(&text.to_string()).map_or(-1, |place| place as i64),
        }
    }

    pub fn describe(&self, slots: impl Iterator<Item = usize>, places: &[u32]) -> String {
        self.settings(slots, places).collect()
    }

    pub fn settings(&self, slots: impl Iterator<Item = usize>, places: &[u32]) -> impl Iterator<Item = &str> {
        slots.enumerate().map(|(count, slot)| {
            &self.parameters[slot].texts[places[slot] as usize].0[usize::from(count == 0)..]
        })
    }

    fn arithmetic_error<T>(&self, place: &Spanned<T>, point: &Point) -> anyhow::Error {
        let setting = self.describe(0..point.len(), point);
        self.document.error(
            place,
            format!("this divides by zero or overflows for {setting}; add a constraint against that"),
        )
    }
}

fn in_name(value: &Value) -> Box<str> {
    let plain = |letter: char| match letter {
        '-' => 'm',
        '.' => 'p',
        _ if letter.is_ascii_alphanumeric() => letter,
        _ => '_',
    };
    format!("_{value}").chars().map(plain).collect()
}

fn kind_of(value: &Value) -> Type {
    match value {
        Value::Number(_) => Type::Number,
        Value::Boolean(_) => Type::Boolean,
        Value::Fraction(_) | Value::Text(_) => Type::Text,
    }
}

/// Each value once, and all of one kind.
fn expand(domain: &Domain) -> Result<Vec<Value>, String> {
    let mut values = match domain {
        Domain::One(value) => vec![value.clone()],
        Domain::List(values) => values.clone(),
        &Domain::Range(Range { min, max, step, factor }) => {
            let (step, factor) = match (step, factor) {
                (None, Some(factor @ 2..)) if min > 0 => (0, factor),
                (None | Some(1..), None) => (step.unwrap_or(1), 1),
                _ => {
                    return Err(
                        "a range takes a positive `step`, or a `factor` from 2 up with a positive `min`"
                            .into(),
                    );
                }
            };
            let numbers =
                std::iter::successors(Some(min), |last| last.checked_mul(factor)?.checked_add(step));
            numbers.take_while(|&number| number <= max).take(MAX_VALUES + 1).map(Value::Number).collect()
        }
    };
    let kind = kind_of(values.first().ok_or("it has no values; give it at least one")?);
    if values.len() > MAX_VALUES {
        return Err(format!("it has over {MAX_VALUES} values; narrow it"));
    }
    if values.iter().any(|value| kind_of(value) != kind) {
        return Err(
            "its values must be all whole numbers, all booleans, or all texts and fractions".to_owned()
        );
    }
    let mut seen = HashSet::new();
    values.retain(|value| matches!(domain, Domain::Range(_)) || seen.insert(value.to_string()));
    Ok(values)
}
