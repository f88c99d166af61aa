//! One call of a program's, from its request to its events in the journal.

use std::ops::ControlFlow::{Break, Continue};

use agentrun_protocol::message::{Question, Reply, Said};
use anyhow::Result;
use http::StatusCode;

use super::Relay;
use super::blame::Account;
use super::flight::Flight;
use super::server::{self, Call, Caller, Received, for_good};
use crate::model::relayed::{Api, Prepared, Rejection, fingerprint};

/// Calls that cost nothing are under no limit of the run's, so only this many are journaled.
const MAX_JOURNALED_FAILURES: usize = 200;

impl Relay<'_, '_> {
    /// An error is the platform's fault.
    pub(super) async fn answer(&self, Call { request, asked, is_probe, mut caller }: Call) -> Result<()> {
        let messages = request.as_ref().ok().and_then(|received| fingerprint(&received.body));
        let account = Account { faults: self.faults, messages, asked };
        let prepare = |Received { body, room }| Ok((Prepared::new(self.model, &body)?, room));
        let (request, _room) = match request.and_then(prepare) {
            Ok(prepared) => prepared,
            Err(rejection) => {
                account.refused(&rejection.message, is_probe);
                self.refuse(caller, rejection);
                return Ok(());
            }
        };
        let admission = tokio::select! {
            biased;
            () = caller.closed() => None,
            admission = self.meter.admit(request.worst) => Some(admission?),
        };
        match admission.filter(|_| !self.closed.get()) {
            None => account.given_up(asked.elapsed()),
            Some(Break(limit)) => {
                self.refuse(caller, Rejection::new(StatusCode::PAYMENT_REQUIRED, &limit.message));
                self.limit.send_replace(Some(limit));
            }
            Some(Continue(_admission)) => Flight::fly(self, account, request, caller).await?,
        }
        Ok(())
    }

    fn refuse(&self, caller: Caller, rejection: Rejection) {
        drop(caller.send(for_good(server::rejected(Api(self.model.protocol), &rejection))));
        self.record((Vec::new(), Vec::new()), None, Some(rejection.message));
    }

    pub(super) fn record(
        &self,
        (messages, tools): (Vec<Said>, Vec<String>),
        reply: Option<Reply>,
        mut error: Option<String>,
    ) {
        if reply.is_none() {
            self.failures.set(self.failures.get() + 1);
            match self.failures.get() {
                ..MAX_JOURNALED_FAILURES => {}
                MAX_JOURNALED_FAILURES => error = error.map(|why| why + " [Later failed calls are not logged.]"),
                _ => return,
            }
        }
        let mut history = self.history.borrow_mut();
        let question = Question { error, ..history.question(messages, tools) };
        reply.iter().for_each(|reply| history.hear(reply));
        self.meter.record(question, reply);
    }
}
