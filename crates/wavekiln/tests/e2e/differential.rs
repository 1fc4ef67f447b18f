//! Sets of headers and sources, built plainly and by wavekiln, and compared on exit status, symbols, the program's
//! output and each object's kernels. The sets are in `tests/differential`.

use differential::{Options, Totals, Way};

use crate::support::WAVEKILN;

fn options() -> Options {
    Options { wavekiln: Some(WAVEKILN.into()), jobs: 2, ..Options::default() }
}

#[track_caller]
fn assert_same(totals: &Totals) {
    println!("{totals}");
    assert!(totals.differences.is_empty() && totals.miswritten == 0, "{:?}\n{totals}", totals.differences);
}

#[test]
fn each_known_way_to_go_wrong_gives_the_plain_result() {
    let totals = differential::run_cases(&options(), |_| ()).unwrap();
    assert_same(&totals);
    assert_eq!(totals.sets, 16);
}

#[test]
fn three_hundred_seeded_sets_give_the_plain_result_by_every_way() {
    let totals = differential::run_seeds(0..300, &options(), |_| ()).unwrap();
    assert_same(&totals);
    let [merged, forked, alone] =
        [Way::Merged, Way::Forked, Way::Alone].map(|way| totals.sources_by_way[&way]);
    assert!(merged > 250 && forked > 150 && alone > 20 && totals.invalid > 20, "{totals}");
}
