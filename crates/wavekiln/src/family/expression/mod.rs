//! The expressions of constraints and derived values, checked for types and compiled to a tree over numbered slots.

mod parse;

use std::collections::{BTreeSet, HashMap};

pub use parse::parse;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Number,
    Boolean,
    /// Stands for its place in [`Scope::texts`], so it can only be compared for equality.
    Text,
}

#[derive(Clone, Debug)]
pub struct Expression {
    pub node: Node,
    pub kind: Type,
}

#[derive(Clone, Debug)]
pub enum Node {
    Constant(i64),
    Slot(usize),
    Binary(Operator, Box<[Node; 2]>),
    /// A condition, and the values if it holds and if it does not.
    Choice(Box<[Node; 3]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    ShiftLeft,
    ShiftRight,
    BitAnd,
    BitOr,
    Min,
    Max,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// The names that an expression may use. A derived value's name stands for its own expression.
#[derive(Default)]
pub struct Scope {
    pub names: HashMap<String, Expression>,
    pub texts: indexmap::IndexSet<String>,
}

impl Scope {
    pub fn number_of(&mut self, text: &str) -> i64 {
        self.texts.insert_full(text.to_owned()).0 as i64
    }
}

impl Node {
    /// `None` after a division by zero or an overflow.
    pub fn evaluate(&self, slots: &[i64]) -> Option<i64> {
        match self {
            Self::Constant(value) => Some(*value),
            Self::Slot(slot) => Some(slots[*slot]),
            Self::Binary(operator, sides) => {
                operator.apply(sides[0].operand(slots)?, sides[1].operand(slots)?)
            }
            Self::Choice(parts) => parts[if parts[0].operand(slots)? != 0 { 1 } else { 2 }].operand(slots),
        }
    }

    /// Most operands are leaves, which need no call.
    #[inline(always)]
    fn operand(&self, slots: &[i64]) -> Option<i64> {
        match self {
            Self::Constant(value) => Some(*value),
            Self::Slot(slot) => Some(slots[*slot]),
            _ => self.evaluate(slots),
        }
    }

    pub fn slots(&self) -> BTreeSet<usize> {
        match self {
            Self::Slot(slot) => [*slot].into(),
            _ => self.children().iter().flat_map(Self::slots).collect(),
        }
    }

    fn size(&self) -> usize {
        1 + self.children().iter().map(Self::size).sum::<usize>()
    }

    fn children(&self) -> &[Self] {
        match self {
            Self::Constant(_) | Self::Slot(_) => &[],
            Self::Binary(_, sides) => &sides[..],
            Self::Choice(parts) => &parts[..],
        }
    }
}

impl Operator {
    /// Division rounds down, as Python's does.
    #[inline(always)]
    fn apply(self, a: i64, b: i64) -> Option<i64> {
        let rounds_up = |rest: i64| rest != 0 && (rest < 0) != (b < 0);
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => Some(a.checked_div(b)? - i64::from(rounds_up(a % b))),
            Self::Remainder => a.checked_rem(b).map(|rest| if rounds_up(rest) { rest + b } else { rest }),
            Self::Power => a.checked_pow(b.try_into().ok()?),
            Self::ShiftLeft => a.checked_mul(2i64.checked_pow(b.try_into().ok()?)?),
            Self::ShiftRight => a.checked_shr(b.try_into().ok()?),
            Self::BitAnd => Some(a & b),
            Self::BitOr => Some(a | b),
            Self::Min => Some(a.min(b)),
            Self::Max => Some(a.max(b)),
            Self::Equal => Some((a == b).into()),
            Self::NotEqual => Some((a != b).into()),
            Self::Less => Some((a < b).into()),
            Self::LessOrEqual => Some((a <= b).into()),
            Self::Greater => Some((a > b).into()),
            Self::GreaterOrEqual => Some((a >= b).into()),
        }
    }
}
