//! The real binary, as runner and as executor, on this host and against a fake gateway.

#![cfg(test)]

mod agent;
mod answers;
mod approval;
mod blame;
mod changes;
mod chat;
mod compaction;
mod durability;
mod endings;
mod forks;
mod gateway;
mod isolation;
mod lifecycle;
mod limits;
mod model;
mod pod;
mod programs;
mod providers;
mod proxy;
mod relay;
mod replay;
mod replies;
mod shell;
mod shell_state;
mod skills;
mod tools;
mod transfers;
mod unused;

/// Fails the test in place of hanging it.
async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    let result = tokio::time::timeout(std::time::Duration::from_secs(60), future).await;
    result.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// For conditions outside this process, which can only be polled.
async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let mut ticks = tokio::time::interval(std::time::Duration::from_millis(5));
    soon(what, async {
        while !condition() {
            ticks.tick().await;
        }
    })
    .await
}
