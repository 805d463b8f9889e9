//! The only retry in the tests: for times, which a pause of the host can push past a tolerance.
//!
//! Inside [`timed`], a miss of [`assert_timing!`](crate::assert_timing) or [`assert_time_near`] is
//! noted and the test goes on, so every attempt checks its counts, books and exits. Those use plain
//! assertions, which end the test at once.

use std::cell::RefCell;
use std::io::Write;
use std::panic::Location;
use std::time::Duration;

const ATTEMPTS: usize = 3;
/// Between attempts. A neighbour on a shared host disturbs for several seconds at a time.
const PAUSE: Duration = Duration::from_secs(15);

thread_local! {
    /// The misses of the attempt that is running, if one is.
    static MISSES: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Runs `attempt`, and runs it again if it failed in nothing but timing, up to three times in all.
#[track_caller]
pub fn timed(mut attempt: impl FnMut()) {
    let mut report = String::new();
    for number in 1..=ATTEMPTS {
        let outer = MISSES.replace(Some(Vec::new()));
        assert!(outer.is_none(), "`timed` inside `timed` would multiply the attempts");
        attempt();
        let misses = MISSES.take().unwrap_or_default();
        if misses.is_empty() {
            return;
        }
        report = misses.join("\n");
        // Not `eprintln!`, whose output the harness hides when a test passes.
        if cfg!(not(test)) {
            let _ =
                writeln!(std::io::stderr(), "TIMING MISSED, attempt {number}: {:.400}", misses[0]);
            std::thread::sleep(if number < ATTEMPTS { PAUSE } else { Duration::ZERO });
        }
    }
    panic!("the timing was off in all {ATTEMPTS} attempts; in the last:\n{report}");
}

/// Like `assert!`, for a condition that other work on the host can break. Use it inside [`timed`].
#[macro_export]
macro_rules! assert_timing {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            $crate::note_timing_miss(format!($($message)+));
        }
    };
}

/// Like [`assert_near`](crate::assert_near), for a time. Use it inside [`timed`].
#[track_caller]
pub fn assert_time_near(what: &str, actual: u64, expected: u64, share: f64) {
    if let Err(miss) = crate::compare(what, actual, expected, share) {
        note_timing_miss(miss);
    }
}

#[doc(hidden)]
#[track_caller]
pub fn note_timing_miss(message: String) {
    let miss = format!("{}: {message}", Location::caller());
    MISSES.with_borrow_mut(|misses| match misses {
        Some(misses) => misses.push(miss),
        None => panic!("{miss}"),
    });
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    /// Whether `timed` passed, and how often it ran `attempt`.
    fn outcome(attempt: impl Fn(usize)) -> (bool, usize) {
        let mut count = 0;
        let counted = || {
            count += 1;
            attempt(count);
        };
        (catch_unwind(AssertUnwindSafe(|| timed(counted))).is_ok(), count)
    }

    #[test]
    fn a_missed_time_is_tried_again() {
        assert_eq!(outcome(|number| assert_timing!(number == 2, "late")), (true, 2));
    }

    #[test]
    fn a_time_that_is_always_missed_fails() {
        assert_eq!(outcome(|_| assert_time_near("time", 120, 100, 0.1)), (false, ATTEMPTS));
    }

    #[test]
    fn a_wrong_count_fails_at_once_even_after_a_missed_time() {
        let attempt = |number| {
            assert_timing!(number == 2, "late");
            assert_eq!(number, 2);
        };
        assert_eq!(outcome(attempt), (false, 1));
    }

    #[test]
    #[should_panic(expected = "late")]
    fn a_miss_outside_an_attempt_is_not_lost() {
        assert_time_near("late", 120, 100, 0.1);
    }
}
