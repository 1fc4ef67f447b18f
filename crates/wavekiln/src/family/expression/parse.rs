//! Reads an expression in Python's syntax and precedence. C's `&&`, `||` and `!` work too.

use super::{Expression, Node, Operator, Scope, Type};
use crate::names::did_you_mean;

const MAX_NESTING: usize = 32;
/// Of nodes, with derived values written out.
const MAX_SIZE: usize = 2_000;

const SYMBOLS: [&str; 9] = ["**", "//", "<<", ">>", "<=", ">=", "==", "!=", "&&"];
const COMPARISONS: [(&str, Operator); 6] = [
    ("==", Operator::Equal),
    ("!=", Operator::NotEqual),
    ("<", Operator::Less),
    ("<=", Operator::LessOrEqual),
    (">", Operator::Greater),
    (">=", Operator::GreaterOrEqual),
];
/// From the loosest to the tightest.
const ARITHMETIC: [&[(&str, Operator)]; 5] = [
    &[("|", Operator::BitOr)],
    &[("&", Operator::BitAnd)],
    &[("<<", Operator::ShiftLeft), (">>", Operator::ShiftRight)],
    &[("+", Operator::Add), ("-", Operator::Subtract)],
    &[
        ("*", Operator::Multiply),
        ("/", Operator::Divide),
        ("//", Operator::Divide),
        ("%", Operator::Remainder),
    ],
];

type Parsed<T = Expression> = Result<T, String>;

pub fn parse(text: &str, scope: &mut Scope) -> Parsed {
    let mut parser = Parser { rest: text, scope, nesting: 0 };
    let expression = parser.expression()?;
    match parser.peek() {
        "" => Ok(expression),
        "=" => Err("`=` does not compare; write `==`".to_owned()),
        token => Err(format!("`{token}` is not expected here")),
    }
}

struct Parser<'t, 's> {
    rest: &'t str,
    scope: &'s mut Scope,
    nesting: usize,
}

impl<'t> Parser<'t, '_> {
    /// The next token, which is empty at the end.
    fn peek(&self) -> &'t str {
        let text = self.rest.trim_start();
        let is_word = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '.');
        let length = match text.chars().next() {
            None => 0,
            Some(quote @ ('"' | '\'')) => text[1..].find(quote).map_or(1, |end| end + 2),
            Some(first) if is_word(first) => text.find(|letter| !is_word(letter)).unwrap_or(text.len()),
            Some(_) if SYMBOLS.iter().chain(&["||"]).any(|symbol| text.starts_with(symbol)) => 2,
            Some(other) => other.len_utf8(),
        };
        &text[..length]
    }

    fn next(&mut self) -> &'t str {
        let token = self.peek();
        self.rest = &self.rest.trim_start()[token.len()..];
        token
    }

    fn eat(&mut self, tokens: &[&str]) -> bool {
        tokens.contains(&self.peek()) && !self.next().is_empty()
    }

    fn operator(&mut self, table: &[(&str, Operator)]) -> Option<Operator> {
        table.iter().find(|(symbol, _)| self.eat(&[symbol])).map(|(_, operator)| *operator)
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(&[token]) { Ok(()) } else { Err(format!("`{token}` is missing")) }
    }

    fn nested(&mut self, rule: fn(&mut Self) -> Parsed) -> Parsed {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(format!("it is nested more than {MAX_NESTING} deep"));
        }
        let expression = rule(self)?;
        self.nesting -= 1;
        Ok(expression)
    }

    fn expression(&mut self) -> Parsed {
        let value = self.any()?;
        if !self.eat(&["if"]) {
            return Ok(value);
        }
        let condition = self.any()?;
        self.expect("else")?;
        choice(condition, value, self.nested(Self::expression)?)
    }

    fn any(&mut self) -> Parsed {
        let mut left = self.all()?;
        while self.eat(&["or", "||"]) {
            left = choice(left, boolean(true), truth(self.all()?)?)?;
        }
        Ok(left)
    }

    fn all(&mut self) -> Parsed {
        let mut left = self.negation()?;
        while self.eat(&["and", "&&"]) {
            left = choice(left, truth(self.negation()?)?, boolean(false))?;
        }
        Ok(left)
    }

    fn negation(&mut self) -> Parsed {
        if self.eat(&["not"]) { not(self.nested(Self::negation)?) } else { self.comparison() }
    }

    fn comparison(&mut self) -> Parsed {
        let mut left = self.arithmetic(0)?;
        let is_negated = self.eat(&["not"]);
        if is_negated || self.peek() == "in" {
            self.expect("in")?;
            let close = if self.eat(&["("]) { ")" } else { self.expect("[").map(|()| "]")? };
            let found = self.list(close)?.into_iter().try_fold(boolean(false), |found, item| {
                choice(found, boolean(true), binary(Operator::Equal, left.clone(), item)?)
            })?;
            return if is_negated { not(found) } else { Ok(found) };
        }
        let mut chain = None;
        while let Some(operator) = self.operator(&COMPARISONS) {
            let right = self.arithmetic(0)?;
            let link = binary(operator, std::mem::replace(&mut left, right.clone()), right)?;
            chain = Some(chain.map_or(Ok(link.clone()), |before| choice(before, link, boolean(false)))?);
        }
        Ok(chain.unwrap_or(left))
    }

    fn arithmetic(&mut self, level: usize) -> Parsed {
        let Some(table) = ARITHMETIC.get(level) else { return self.unary() };
        let mut left = self.arithmetic(level + 1)?;
        while let Some(operator) = self.operator(table) {
            left = binary(operator, left, self.arithmetic(level + 1)?)?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed {
        if self.eat(&["-"]) {
            return binary(Operator::Subtract, number(0), self.nested(Self::unary)?);
        }
        if self.eat(&["!"]) {
            return not(self.nested(Self::unary)?);
        }
        let base = self.atom()?;
        if self.eat(&["**"]) { binary(Operator::Power, base, self.nested(Self::unary)?) } else { Ok(base) }
    }

    fn atom(&mut self) -> Parsed {
        let token = self.next();
        match token.as_bytes() {
            [] => Err("it ends too early".to_owned()),
            b"(" => self.nested(Self::expression).and_then(|inner| self.expect(")").map(|()| inner)),
            b"true" | b"True" => Ok(boolean(true)),
            b"false" | b"False" => Ok(boolean(false)),
            [b'"' | b'\''] => Err("a quote is not closed".to_owned()),
            [b'"' | b'\'', ..] => {
                let node = Node::Constant(self.scope.number_of(&token[1..token.len() - 1]));
                Ok(Expression { node, kind: Type::Text })
            }
            [b'0'..=b'9', ..] => {
                token.replace('_', "").parse().map(number).or(Err(format!("`{token}` is not a whole number")))
            }
            [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] if self.eat(&["("]) => call(token, self.list(")")?),
            [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => self.scope.names.get(token).cloned().ok_or_else(|| {
                format!(
                    "`{token}` is no parameter or earlier value{}",
                    did_you_mean(token, self.scope.names.keys())
                )
            }),
            _ => Err(format!("`{token}` is not expected here")),
        }
    }

    fn list(&mut self, close: &str) -> Parsed<Vec<Expression>> {
        let mut items = Vec::new();
        while !self.eat(&[close]) {
            items.push(self.nested(Self::expression)?);
            if self.peek() != close {
                self.expect(",")?;
            }
        }
        Ok(items)
    }
}

fn call(name: &str, arguments: Vec<Expression>) -> Parsed {
    let fold = |operator, first: &Expression, rest: &[Expression]| {
        rest.iter().try_fold(first.clone(), |left, right| binary(operator, left, right.clone()))
    };
    match (name, &arguments[..]) {
        ("min", [first, rest @ ..]) => fold(Operator::Min, first, rest),
        ("max", [first, rest @ ..]) => fold(Operator::Max, first, rest),
        ("abs", [value]) => {
            fold(Operator::Max, value, &[binary(Operator::Subtract, number(0), value.clone())?])
        }
        ("is_power_of_two", [value]) => {
            let rest = fold(Operator::BitAnd, value, &[fold(Operator::Subtract, value, &[number(1)])?])?;
            choice(fold(Operator::Greater, value, &[number(0)])?, not(rest)?, boolean(false))
        }
        _ => Err(format!(
            "there is no such `{name}`; there are `min(a, ...)`, `max(a, ...)`, `abs(a)` and `is_power_of_two(a)`"
        )),
    }
}

fn number(value: i64) -> Expression {
    Expression { node: Node::Constant(value), kind: Type::Number }
}

fn boolean(value: bool) -> Expression {
    Expression { node: Node::Constant(value.into()), kind: Type::Boolean }
}

fn not(value: Expression) -> Parsed {
    choice(value, boolean(false), boolean(true))
}

fn truth(value: Expression) -> Parsed {
    if value.kind == Type::Boolean { Ok(value) } else { choice(value, boolean(true), boolean(false)) }
}

fn choice(condition: Expression, then: Expression, otherwise: Expression) -> Parsed {
    if condition.kind == Type::Text {
        return Err("a text is neither true nor false; compare it with `==`".to_owned());
    }
    if (then.kind == Type::Text) != (otherwise.kind == Type::Text) {
        return Err("one branch is a text and the other is not".to_owned());
    }
    let kind = if then.kind == otherwise.kind { then.kind } else { Type::Number };
    bounded(Node::Choice(Box::new([condition.node, then.node, otherwise.node])), kind)
}

fn binary(operator: Operator, left: Expression, right: Expression) -> Parsed {
    let texts = [&left, &right].iter().filter(|side| side.kind == Type::Text).count();
    if texts == 1 || (texts == 2 && !matches!(operator, Operator::Equal | Operator::NotEqual)) {
        return Err(
            "a text or a fraction can only be compared with a quoted text, by `==`, `!=` or `in`".to_owned()
        );
    }
    let is_comparison = COMPARISONS.iter().any(|(_, known)| *known == operator);
    let kind = if is_comparison { Type::Boolean } else { Type::Number };
    bounded(Node::Binary(operator, Box::new([left.node, right.node])), kind)
}

fn bounded(node: Node, kind: Type) -> Parsed {
    if node.size() > MAX_SIZE {
        return Err(format!("it has more than {MAX_SIZE} terms, with its derived values written out"));
    }
    Ok(Expression { node, kind })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn value(text: &str) -> Parsed<Option<i64>> {
        let mut scope = Scope::default();
        scope.names.insert("block".to_owned(), Expression { node: Node::Slot(0), kind: Type::Number });
        Ok(parse(text, &mut scope)?.node.evaluate(&[64]))
    }

    #[test]
    fn values_are_pythons() {
        for (text, expected) in [
            ("1 + 2 * 3 ** 2 - -1", 20),
            ("-2 ** 2", -4),
            ("-7 // 2 + -7 % 3 * 10", 16),
            ("7 / -2", -4),
            ("1 << 4 | 3 & 2", 18),
            ("32 <= block <= 1_024", 1),
            ("3 > 2 > 2", 0),
            ("not block == 1 and (false || !0)", 1),
            ("block not in [1, 2,] && 'a' in (\"a\", 'b')", 1),
            ("min(block, 9, 12) if is_power_of_two(block) else abs(-3)", 9),
            ("block == 64 or 1 / 0", 1),
        ] {
            assert_eq!(value(text), Ok(Some(expected)), "{text}");
        }
        assert_eq!([value("1 % (block - 64)"), value("block ** 11")], [Ok(None), Ok(None)]);
    }

    #[test]
    fn mistakes_are_named() {
        let (deep, long) = ("(".repeat(100_000), "1+".repeat(100_000));
        for (text, said) in [
            ("blok > 1", "did you mean `block`"),
            ("block = 1", "write `==`"),
            ("block == 'x'", "only be compared"),
            ("(block", "`)` is missing"),
            ("block > 0.5", "not a whole number"),
            ("log(block)", "no such `log`"),
            (&deep, "nested"),
            (&long, "terms"),
        ] {
            assert!(value(text).unwrap_err().contains(said), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_quotient_and_its_remainder_give_the_dividend(a in -999..999i64, b in -20..20i64) {
            let whole = value(&format!("({a}) // ({b}) * ({b}) + ({a}) % ({b})"));
            prop_assert_eq!(whole, Ok((b != 0).then_some(a)));
        }

        #[test]
        fn any_text_gives_a_value_or_a_reason(text in "((block|in|not|if|else|min|9999999999|é|[-+*/%<>=!&|(),'\\[\\]0]) ?){0,16}") {
            prop_assert!(value(&text).map_or_else(|reason| !reason.is_empty(), |_| true));
        }
    }
}
