//! A mean of bounded values, and its 95% interval.

use std::fmt;

/// The square of the normal distribution's 97.5th percentile.
const Z_SQUARED: f64 = 3.841_458_820_694_124;
/// Means are taken in whole multiples of this fraction, which a double holds exactly from -1 to 1.
const PARTS: f64 = 1e15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub low: f64,
    pub high: f64,
}

impl Span {
    pub const SCORES: Self = Self { low: 0.0, high: 1.0 };
    pub const DIFFERENCES: Self = Self { low: -1.0, high: 1.0 };
}

/// The ends are rounded outwards, so that a narrow span never reads as a single point.
impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // A mean from a status has six decimals, and its error must not reach the next thousandth.
        let thousandths = |value: f64| (value * 1e6).round() / 1e3;
        // Adding zero turns -0 into 0.
        let [low, high] = [thousandths(self.low).floor(), thousandths(self.high).ceil()].map(|end| end / 1e3 + 0.0);
        write!(out, "[{low:.3}, {high:.3}]")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub mean: f64,
    pub interval: Span,
    pub items: usize,
}

impl Estimate {
    /// Wilson's interval, extended to values between the ends of `possible`.
    ///
    /// Values that are all alike don't show that no other can occur. So a candidate for the true mean is tested with
    /// the variance that the values would have if enough of them moved to that end of `possible` to give this mean.
    /// For values of 0 and 1 that is exactly Wilson's interval, and for many values it nears Student's.
    pub fn of(values: &[f64], possible: Span) -> Option<Self> {
        let (mean, count) = (mean(values.iter().copied())?, values.len() as f64);
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
        // The x at which count x² = z² (1 - x / room) (variance + x room).
        let reach = |room: f64| {
            if room <= 0.0 {
                return 0.0;
            }
            let (square, linear) = (count + Z_SQUARED, Z_SQUARED * (room - variance / room));
            (linear + (linear.powi(2) + 4.0 * square * Z_SQUARED * variance).sqrt()) / (2.0 * square)
        };
        let interval = Span {
            low: (mean - reach(mean - possible.low)).max(possible.low),
            high: (mean + reach(possible.high - mean)).min(possible.high),
        };
        Some(Self { mean, interval, items: values.len() })
    }

    /// The distance to the interval's farther end.
    pub fn margin(&self) -> f64 {
        (self.mean - self.interval.low).max(self.interval.high - self.mean)
    }
}

/// The mean of values from -1 to 1, as on paper, to 15 places. A sum of floats would put that of 0.7, 0.7 and 0.7
/// below 0.7, and would depend on their order.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let add = |(sum, count): (i128, i128), value: f64| (sum + (value * PARTS).round() as i128, count + 1);
    let (sum, count) = values.into_iter().fold((0, 0), add);
    (count > 0).then(|| ((2 * sum + sum.signum() * count) / (2 * count)) as f64 / PARTS)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_mean_reaches_a_threshold_exactly_when_it_would_on_paper() {
        let mean = |values: &[f64]| mean(values.iter().copied()).unwrap();
        for (hundredths, repeats) in (1..100).flat_map(|hundredths| (1..=14).map(move |count| (hundredths, count))) {
            let [below, middle, above] = [-1, 0, 1].map(|step| f64::from(hundredths + step) / 100.0);
            let equal = vec![middle; repeats];
            assert_eq!((mean(&equal), mean(&[&equal[..], &[below, above]].concat())), (middle, middle));
            assert!(mean(&[&equal[..], &[middle - 1e-12]].concat()) < middle);
        }
    }

    fn interval(values: &[f64], possible: Span) -> Span {
        Estimate::of(values, possible).unwrap().interval
    }

    // scipy: stats.binomtest(passed, items).proportion_ci(method="wilson")
    #[test]
    fn scores_of_0_and_1_get_wilsons_interval() {
        for (passed, items, low, high) in [
            (0, 5, 0.0, 0.4344824648),
            (1, 1, 0.2065493144, 1.0),
            (1, 2, 0.0945312057, 0.9054687943),
            (7, 12, 0.3195113125, 0.8067396863),
            (81, 263, 0.2552885199, 0.3662095770),
        ] {
            let found = interval(&(0..items).map(|item| f64::from(item < passed)).collect::<Vec<_>>(), Span::SCORES);
            assert!((found.low - low).abs() < 1e-9 && (found.high - high).abs() < 1e-9, "{passed}/{items}: {found:?}");
        }
    }

    #[test]
    fn equal_values_prove_little() {
        for (values, possible, expected) in [
            (vec![1.0; 5], Span::SCORES, "[0.565, 1.000]"),
            (vec![0.5; 5], Span::SCORES, "[0.282, 0.718]"),
            (vec![0.5, 0.5, 0.5, 0.5, 0.501], Span::SCORES, "[0.282, 0.718]"),
            (vec![0.5], Span::SCORES, "[0.103, 0.897]"),
            (vec![0.0; 100_000], Span::SCORES, "[0.000, 0.001]"),
            (vec![0.0; 5], Span::DIFFERENCES, "[-0.435, 0.435]"),
            (vec![-1.0; 5], Span::DIFFERENCES, "[-1.000, -0.131]"),
        ] {
            assert_eq!(interval(&values, possible).to_string(), expected);
        }
    }

    #[test]
    fn a_mean_is_the_one_on_paper() {
        for hundredths in 0..=100 {
            let score = f64::from(hundredths) / 100.0;
            assert!((1..=50).all(|count| mean(vec![score; count]) == Some(score)), "{score}");
        }
        assert_eq!([mean([0.6, 0.8]), mean([0.1, 0.2, 0.3]), mean([0.1 - 0.3])], [0.7, 0.2, -0.2].map(Some));
        assert_eq!(mean([0.3 - 0.1, 0.0 - 0.2]).map(f64::to_bits), Some(0));
        assert!(mean([0.7, 0.7, 0.699_999_999]) < Some(0.7));
        assert_eq!(mean([]), None);
    }

    /// Each population is its values with their shares in percent. No interval for a few discrete values covers
    /// exactly 95% of the time, so single cases may dip, as Wilson's does.
    #[test]
    fn intervals_cover_the_true_mean_in_a_simulation() {
        const TRIALS: u32 = 2000;
        let populations: [(&[(f64, usize)], Span); 12] = [
            (&[(0.0, 98), (1.0, 2)], Span::SCORES),
            (&[(0.0, 90), (1.0, 10)], Span::SCORES),
            (&[(0.0, 50), (1.0, 50)], Span::SCORES),
            (&[(0.0, 5), (1.0, 95)], Span::SCORES),
            (&[(0.5, 95), (0.0, 5)], Span::SCORES),
            (&[(0.7, 48), (0.71, 48), (0.0, 4)], Span::SCORES),
            (&[(0.0, 20), (0.25, 20), (0.5, 20), (0.75, 20), (1.0, 20)], Span::SCORES),
            (&[(0.2, 50), (0.8, 50)], Span::SCORES),
            (&[(-1.0, 5), (0.0, 90), (1.0, 5)], Span::DIFFERENCES),
            (&[(0.0, 90), (1.0, 10)], Span::DIFFERENCES),
            (&[(-1.0, 20), (0.0, 40), (1.0, 40)], Span::DIFFERENCES),
            (&[(-1.0, 50), (1.0, 50)], Span::DIFFERENCES),
        ];
        let (mut random, mut all) = (fastrand::Rng::with_seed(1), Vec::new());
        for (shares, possible) in populations {
            let population: Vec<_> = shares.iter().flat_map(|(value, share)| vec![*value; *share]).collect();
            let truth = mean(population.iter().copied()).unwrap();
            for items in [1, 2, 5, 10, 30, 100] {
                let covered = (0..TRIALS).filter(|_| {
                    let drawn: Vec<_> = (0..items).map(|_| population[random.usize(..100)]).collect();
                    let Span { low, high } = interval(&drawn, possible);
                    (low..=high).contains(&truth)
                });
                let coverage = covered.count() as f64 / f64::from(TRIALS);
                assert!(coverage >= 0.88, "{items} items of {shares:?}: {coverage}");
                all.push(coverage);
            }
        }
        let (least, overall) = (all.iter().copied().fold(1.0, f64::min), mean(all).unwrap());
        println!("coverage: {overall} over all cases, and at least {least}");
        assert!((0.95..0.985).contains(&overall), "{overall}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_interval_has_width_holds_its_mean_and_stays_possible(
            values in prop::collection::vec(prop_oneof![Just(0.0), Just(1.0), Just(1.0 - 1e-13), 0.0..1.0], 1..12),
        ) {
            let Estimate { mean, interval: Span { low, high }, .. } = Estimate::of(&values, Span::SCORES).unwrap();
            prop_assert!(0.0 <= low && low <= mean && mean <= high && high <= 1.0 && high - low > 0.2);
        }
    }
}
