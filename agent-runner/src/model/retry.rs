//! When to try a model call again. Waiting for the gateway itself is the client's job, and has no bound.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

use super::Error;

/// Left to the backoff, these take one to two minutes in all.
const MAX_RETRIES: usize = 7;
const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);

pub async fn with_backoff<T, F: Future<Output = Result<T, Error>>>(call: impl FnMut() -> F) -> Result<T, Error> {
    let backoff = ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_max_times(MAX_RETRIES).with_jitter();
    call.retry(backoff)
        .when(|error| matches!(error, Error::Transient { .. }))
        .adjust(|error, backoff| backoff.map(|backoff| delay(error, backoff)))
        .notify(|error, delay| tracing::warn!(%error, ?delay, "retrying the model call"))
        .await
        .map_err(|error| match error {
            Error::Transient { message, .. } => Error::Permanent(format!("after {} tries, {message}", MAX_RETRIES + 1)),
            Error::Permanent(_) | Error::ContextFull(_) | Error::Platform(_) => error,
        })
}

/// Runs that were all told the same time would all come back together, so a little of the jittered backoff is added.
fn delay(error: &Error, backoff: Duration) -> Duration {
    match error {
        Error::Transient { retry_after: Some(asked), .. } => {
            let asked = MAX_RETRY_AFTER.min(*asked);
            asked + asked.min(backoff / 4)
        }
        _ => backoff,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_providers_delay_is_honoured_up_to_a_bound() {
        let seconds = |asked: Option<u64>| {
            let error = Error::Transient { message: String::new(), retry_after: asked.map(Duration::from_secs) };
            delay(&error, Duration::from_secs(4)).as_secs()
        };
        assert_eq!([None, Some(0), Some(20), Some(u64::MAX)].map(seconds), [4, 0, 21, 121]);
    }
}
