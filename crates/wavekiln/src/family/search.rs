//! Finds the points of a space that pass all of its rules.
//!
//! The search is depth first, and applies each rule as soon as its slots have values. It takes the parameters in an
//! order of its own, which lets the rules that are cheapest to reach prune first. A rule meets the same values again
//! under every setting of the parameters that it does not name, so its verdicts on a whole level are remembered.

use std::{collections::BTreeSet, num::NonZeroU64};

use super::expression::Node;

pub const MAX_POINTS: usize = 1_000_000;
/// A few seconds of work.
pub const MAX_STEPS: u64 = 500_000_000;

/// After this many steps, the rest of the search is estimated, so that a hopeless one is refused at once.
const STEPS_BEFORE_ESTIMATE: u64 = 5_000_000;

/// For one rule, the most settings of its other parameters to remember.
const MAX_REMEMBERED: usize = 1 << 16;

/// For each parameter, the place of its value.
pub type Point = smallvec::SmallVec<[u32; 8]>;

#[derive(Debug, PartialEq)]
pub enum Refusal {
    TooManyPoints,
    TooManySteps,
    /// This rule has no value at a point that no other rule removes.
    Arithmetic(usize, Point),
}

/// Told a rule, the slots that it depends on, and the partial point that it removes.
pub type Witness<'a> = &'a mut dyn FnMut(usize, &[usize], &[u32]);

struct Search<'a> {
    /// The slots in the order of the search, each with its remaining places and the rules that it completes.
    levels: Vec<(usize, Vec<u32>, Vec<usize>)>,
    domains: &'a [Vec<i64>],
    rules: &'a [&'a Node],
    needs: Vec<Vec<usize>>,
}

struct Walk<'w> {
    values: Vec<i64>,
    places: Vec<u32>,
    found: Vec<Point>,
    steps: u64,
    is_estimated: bool,
    /// By rule, and by the places of its other slots: one bit for each of its level's places that it allows.
    verdicts: Vec<Vec<Option<NonZeroU64>>>,
    removed: Option<Witness<'w>>,
}

/// `fixed` are the values of the slots after the parameters'. The points are sorted, the last parameter fastest.
pub fn search(
    domains: &[Vec<i64>],
    fixed: &[i64],
    rules: &[&Node],
    removed: Option<Witness>,
) -> Result<Vec<Point>, Refusal> {
    let own_slots = |rule: &&Node| rule.slots().into_iter().filter(|&slot| slot < domains.len()).collect();
    let mut search =
        Search { levels: Vec::new(), domains, rules, needs: rules.iter().map(own_slots).collect() };
    let values = vec![0; domains.len()].into_iter().chain(fixed.iter().copied()).collect();
    let mut walk = Walk {
        values,
        places: vec![0; domains.len()],
        found: Vec::new(),
        steps: 0,
        is_estimated: false,
        verdicts: vec![Vec::new(); rules.len()],
        removed,
    };
    let constant = search.rules_where(<[_]>::is_empty);
    let Some(fault) = search.check(&constant, &mut walk, None) else { return Ok(Vec::new()) };
    search.plan(&mut walk)?;
    search.descend(0, &mut walk, fault)?;
    // A point's rank in the whole space sorts faster than the point, if it fits into a number.
    let sizes = Vec::from_iter(domains.iter().map(|domain| domain.len() as u64));
    if sizes.iter().try_fold(1, |all: u64, &size| all.checked_mul(size)).is_some() {
        walk.found.sort_by_cached_key(|point| {
            point.iter().zip(&sizes).fold(0, |rank, (&place, size)| rank * size + u64::from(place))
        });
    } else {
        walk.found.sort_unstable();
    }
    Ok(walk.found)
}

impl Search<'_> {
    fn rules_where(&self, wanted: impl Fn(&[usize]) -> bool) -> Vec<usize> {
        (0..self.rules.len()).filter(|&rule| wanted(&self.needs[rule])).collect()
    }

    fn plan(&mut self, walk: &mut Walk) -> Result<(), Refusal> {
        let mut remaining = Vec::new();
        for (slot, domain) in self.domains.iter().enumerate() {
            let own_rules = self.rules_where(|needs| needs.len() == 1 && needs.contains(&slot));
            let passes = |&place: &u32| {
                self.choose(slot, place, walk);
                self.check(&own_rules, walk, None).is_some()
            };
            remaining.push(Vec::from_iter((0..domain.len() as u32).filter(passes)));
        }
        let (mut bound, mut order) = (BTreeSet::new(), Vec::new());
        let size = |slots: &[usize]| slots.iter().map(|&slot| remaining[slot].len() as f64).product::<f64>();
        loop {
            let open = self.needs.iter().filter(|needs| needs.len() > 1);
            let open =
                open.map(|needs| Vec::from_iter(needs.iter().copied().filter(|slot| !bound.contains(slot))));
            let Some(next) =
                open.filter(|slots| !slots.is_empty()).min_by(|a, b| size(a).total_cmp(&size(b)))
            else {
                break;
            };
            // Nothing prunes among these, so the search could not finish.
            if order.is_empty() && size(&next) > MAX_STEPS as f64 {
                return Err(Refusal::TooManySteps);
            }
            bound.extend(&next);
            order.extend(next);
        }
        order.extend((0..self.domains.len()).filter(|slot| !bound.contains(slot)));
        order.sort_by_key(|&slot| !remaining[slot].is_empty());
        bound.clear();
        for slot in order {
            bound.insert(slot);
            let rules = self
                .rules_where(|needs| needs.contains(&slot) && needs.iter().all(|slot| bound.contains(slot)));
            self.levels.push((slot, std::mem::take(&mut remaining[slot]), rules));
        }
        Ok(())
    }

    /// `None` if a rule removes the point. Otherwise any rule without a value so far, which a later one may excuse.
    #[inline]
    fn check(&self, rules: &[usize], walk: &mut Walk, mut fault: Option<usize>) -> Option<Option<usize>> {
        for &rule in rules {
            match self.rules[rule].evaluate(&walk.values) {
                None => fault = fault.or(Some(rule)),
                Some(0) => {
                    if let Some(removed) = &mut walk.removed {
                        removed(rule, &self.needs[rule], &walk.places);
                    }
                    return None;
                }
                Some(_) => {}
            }
        }
        Some(fault)
    }

    fn descend(&self, depth: usize, walk: &mut Walk, fault: Option<usize>) -> Result<(), Refusal> {
        let Some((slot, places, rules)) = self.levels.get(depth) else {
            walk.found.push(walk.places[..].into());
            return match fault {
                Some(rule) => Err(Refusal::Arithmetic(rule, walk.places[..].into())),
                None if walk.found.len() > MAX_POINTS => Err(Refusal::TooManyPoints),
                None => Ok(()),
            };
        };
        walk.steps += places.len() as u64;
        if walk.steps > MAX_STEPS {
            return Err(Refusal::TooManySteps);
        }
        if walk.steps + (walk.found.len() * walk.places.len()) as u64 > STEPS_BEFORE_ESTIMATE
            && !std::mem::replace(&mut walk.is_estimated, true)
        {
            self.refuse_if_hopeless(walk.values.clone())?;
        }
        if let Some(mut allowed) = self.allowed(depth, walk) {
            while allowed != 0 {
                self.choose(*slot, places[allowed.trailing_zeros() as usize], walk);
                self.descend(depth + 1, walk, fault)?;
                allowed &= allowed - 1;
            }
            return Ok(());
        }
        for &place in places {
            self.choose(*slot, place, walk);
            if let Some(fault) = self.check(rules, walk, fault) {
                self.descend(depth + 1, walk, fault)?;
            }
        }
        Ok(())
    }

    /// Knuth's estimate of a search tree: along a random path, each choice stands for all that were open beside it.
    fn refuse_if_hopeless(&self, mut values: Vec<i64>) -> Result<(), Refusal> {
        const MARGIN: f64 = 2.0;
        const FEWEST_PATHS: f64 = 200.0;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut paths, mut work, mut steps, mut points) = (0.0, 0, 0.0, 0.0);
        while work < STEPS_BEFORE_ESTIMATE {
            paths += 1.0;
            let mut weight = 1.0;
            for (slot, places, rules) in &self.levels {
                work += 1 + places.len() as u64;
                steps += weight * places.len() as f64;
                let all = places.iter().map(|&place| self.domains[*slot][place as usize]);
                let open = Vec::from_iter(all.filter(|&value| {
                    values[*slot] = value;
                    rules.iter().all(|&rule| self.rules[rule].evaluate(&values) != Some(0))
                }));
                weight *= open.len() as f64;
                let Some(&value) = random.choice(&open) else { break };
                values[*slot] = value;
            }
            points += weight;
        }
        match (points / paths > MARGIN * MAX_POINTS as f64, steps / paths > MARGIN * MAX_STEPS as f64) {
            _ if paths < FEWEST_PATHS => Ok(()),
            (true, _) => Err(Refusal::TooManyPoints),
            (_, true) => Err(Refusal::TooManySteps),
            _ => Ok(()),
        }
    }

    fn choose(&self, slot: usize, place: u32, walk: &mut Walk) {
        (walk.values[slot], walk.places[slot]) = (self.domains[slot][place as usize], place);
    }

    /// One bit for each of a level's places that all its rules allow. `None` if each has to be looked at by itself.
    fn allowed(&self, depth: usize, walk: &mut Walk) -> Option<u64> {
        const KNOWN: u64 = 1 << 63;
        let (slot, places, rules) = &self.levels[depth];
        let mut allowed = (places.len() < 64 && walk.removed.is_none()).then(|| (1 << places.len()) - 1)?;
        for &rule in rules {
            let (mut index, mut size) = (0, 1);
            for &other in self.needs[rule].iter().filter(|&other| other != slot) {
                let count = self.domains[other].len();
                (index, size) = (index * count + walk.places[other] as usize, size * count);
                (size <= MAX_REMEMBERED).then_some(())?;
            }
            walk.verdicts[rule].resize(size, None);
            if walk.verdicts[rule][index].is_none() {
                let mut bits = KNOWN;
                for (bit, &place) in places.iter().enumerate() {
                    self.choose(*slot, place, walk);
                    bits |= u64::from(self.rules[rule].evaluate(&walk.values)? != 0) << bit;
                }
                walk.verdicts[rule][index] = NonZeroU64::new(bits);
            }
            allowed &= walk.verdicts[rule][index]?.get();
            if allowed == 0 {
                break;
            }
        }
        Some(allowed)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::family::expression::{Expression, Scope, Type, parse};

    fn points(domains: &[Vec<i64>], rules: &[String]) -> (Result<Vec<Point>, Refusal>, Vec<Node>) {
        let mut scope = Scope::default();
        for (slot, name) in ["a", "b", "c"].into_iter().enumerate() {
            scope.names.insert(name.to_owned(), Expression { node: Node::Slot(slot), kind: Type::Number });
        }
        let rules = Vec::from_iter(rules.iter().map(|rule| parse(rule, &mut scope).unwrap().node));
        (search(domains, &[], &Vec::from_iter(&rules), None), rules)
    }

    #[test]
    fn a_division_by_zero_counts_only_where_no_rule_removes_the_point() {
        let domains = [vec![4], vec![0, 2], vec![0]];
        assert_eq!(
            points(&domains, &["4 % b == 0".into(), "b > c".into()]).0,
            Ok(vec![[0, 1, 0][..].into()])
        );
        assert_eq!(
            points(&domains, &["4 % b == 0".into()]).0,
            Err(Refusal::Arithmetic(0, [0, 0, 0][..].into()))
        );
    }

    #[test]
    fn a_space_past_a_limit_is_refused() {
        let domains = vec![Vec::from_iter(0..1000); 3];
        assert_eq!(points(&domains, &[]).0, Err(Refusal::TooManyPoints));
        assert_eq!(points(&domains, &["a + b + c < 0".into()]).0, Err(Refusal::TooManySteps));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn pruning_finds_what_trying_every_point_finds(
            domains in prop::collection::vec(prop::collection::vec(-3..6i64, 1..5), 3),
            rules in prop::collection::vec("[abc2] [-+*] [abc1] (<|!=|>=) [abc3]", 0..4),
        ) {
            let (found, rules) = points(&domains, &rules);
            let all = (0..125u32).map(|n| [n / 25, n / 5 % 5, n % 5]).filter(|point| {
                let values: Option<Vec<_>> = point.iter().zip(&domains).map(|(&at, of)| of.get(at as usize).copied()).collect();
                values.is_some_and(|values| rules.iter().all(|rule| rule.evaluate(&values) == Some(1)))
            });
            prop_assert_eq!(found.unwrap(), Vec::<Point>::from_iter(all.map(|point| point[..].into())));
        }
    }
}
