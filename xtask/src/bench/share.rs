//! A speed as a share of the bare run's, and how well the rounds pin it down.

use super::{median, verdict};

pub struct Share {
    median: f64,
    rounds: usize,
    /// Holds the true median with 95 % confidence or more. Under six rounds, nothing does.
    interval: Option<[f64; 2]>,
}

impl Share {
    /// From the share in each round. The interval is that of the sign test: it assumes that the
    /// rounds are independent, and nothing about their distribution.
    pub fn of(mut shares: Vec<f64>) -> Self {
        shares.sort_by(f64::total_cmp);
        let rounds = shares.len();
        // The chance that at most 0, 1, 2… rounds fall below the true median. Logarithms, because
        // the first terms of a long run are too small for a float.
        let tails = (0..rounds).scan((rounds as f64 * 0.5f64.ln(), 0.0), |(term, sum), below| {
            *sum += term.exp();
            *term += ((rounds - below) as f64 / (below + 1) as f64).ln();
            Some(*sum)
        });
        let outside = tails.take_while(|chance| *chance <= 0.025).count().checked_sub(1);
        let interval = outside.map(|outside| [shares[outside], shares[rounds - 1 - outside]]);
        Self { median: median(shares), rounds, interval }
    }

    /// `target` is the least that it should be.
    pub fn print(&self, tool: &str, target: Option<f64>) {
        let Self { median, rounds, interval } = *self;
        let spread = interval.map_or("too few for an interval".into(), |[low, high]| {
            format!("95 % interval {low:.3} to {high:.3}")
        });
        let verdict = target.map(|target| {
            let is_clear = interval.is_some_and(|[low, high]| !(low..high).contains(&target));
            verdict(target, median >= target) + if is_clear { "" } else { ", within the noise" }
        });
        let verdict = verdict.unwrap_or_default();
        println!("  with {tool}: {median:.3} of bare ({rounds} rounds, {spread}){verdict}");
    }
}

#[cfg(test)]
mod tests {
    use super::Share;

    #[test]
    fn the_interval_has_the_ranks_of_the_sign_test() {
        let ranks = |rounds| Share::of((1..=rounds).rev().map(f64::from).collect()).interval;
        assert_eq!(ranks(5), None);
        assert_eq!(ranks(6), Some([1.0, 6.0]));
        assert_eq!(ranks(15), Some([4.0, 12.0]));
        assert_eq!(ranks(100), Some([40.0, 61.0]));
        assert_eq!(ranks(2000), Some([956.0, 1045.0]));
    }
}
