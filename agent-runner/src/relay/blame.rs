//! Whose doing it is when a program's call gets no reply.

use std::time::{Duration, Instant};

use agentrun_protocol::{Blame, Reason};
use http::StatusCode;

use crate::faults::{Fault, Faults, Subject, Weight};
use crate::model::Error;

/// No SDK gives up sooner, so a shorter wait is not why a program hung up.
pub const NOTICEABLE: Duration = Duration::from_millis(500);
/// The statuses that blame the request.
const REQUESTS_FAULT: [StatusCode; 2] = [StatusCode::BAD_REQUEST, StatusCode::UNPROCESSABLE_ENTITY];

/// One call's place among the attempt's faults.
pub struct Account<'a> {
    pub faults: &'a Faults,
    /// The hash of its messages, if it has any.
    pub messages: Option<u64>,
    pub asked: Instant,
}

impl Account<'_> {
    pub fn answered(&self) {
        self.faults.answer(self.subject(), self.asked);
        self.faults.answer(Subject::AnyCall, self.asked);
    }

    /// The provider might have taken what the relay refused.
    pub fn refused(&self, why: &str, is_probe: bool) {
        let weight = if is_probe { Weight::Nothing } else { Weight::Unscores };
        self.faults.note(Fault { weight, ..self.fault(Blame::Platform, format!("The relay refused a call: {why}")) });
    }

    /// `status` is that of the provider's answer, if it was an error.
    pub fn failed(&self, error: &Error, status: Option<StatusCode>) {
        let fault = self.fault(Blame::Provider, format!("A model call failed: {error}"));
        match error {
            // The program keeps its own history, and has to keep it short.
            Error::ContextFull(_) => {}
            // The request may be wrong, or the server may lack a feature. A program that adapts has got over it.
            Error::Permanent(_) if status.is_some_and(|status| REQUESTS_FAULT.contains(&status)) => {
                let (subject, weight, blame) = (Subject::AnyCall, Weight::Unscores, Blame::Unknown);
                self.faults.note(Fault { subject, weight, blame, reason: None, ..fault });
            }
            _ => self.faults.note(fault),
        }
    }

    /// The program hung up on a call that had been kept waiting for `held`.
    pub fn given_up(&self, held: Duration) {
        if held >= NOTICEABLE {
            let message = "The program gave up on a model call that waited for its turn, for the gateway or for a \
                retry. Give its SDK a longer timeout, or start fewer runs at once";
            let fault = self.fault(Blame::Platform, message.into());
            self.faults.note(Fault { time: self.asked + NOTICEABLE, reason: Some(Reason::Delayed), ..fault });
        }
    }

    /// The program hung up on a call that the provider never finished.
    pub fn hung(&self) {
        let fault = self.fault(Blame::Provider, "The program gave up on a model call that stayed silent".into());
        self.faults.note(Fault { time: self.asked + NOTICEABLE, ..fault });
    }

    fn subject(&self) -> Subject {
        self.messages.map_or(Subject::AnyCall, Subject::Messages)
    }

    fn fault(&self, blame: Blame, message: String) -> Fault {
        let (subject, time, reason) = (self.subject(), Instant::now(), Some(Reason::ModelError));
        Fault { subject, time, weight: Weight::Fails, blame, reason, message }
    }
}
