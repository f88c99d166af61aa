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
        for subject in self.messages.map(Subject::Messages).into_iter().chain([Subject::AnyCall]) {
            self.faults.answer(subject, self.asked);
        }
    }

    /// The provider might have taken what the relay refused.
    pub fn refused(&self, why: &str, is_probe: bool) {
        let fault = self.fault(Blame::Platform, format!("The relay refused a call: {why}"));
        self.faults.note(match is_probe {
            true => Fault { subject: Subject::AnyCall, weight: Weight::Nothing, ..fault },
            false => Fault { weight: Weight::Unscores, ..fault },
        });
    }

    /// `status` is that of the provider's answer, if it was an error.
    pub fn failed(&self, error: &Error, status: Option<StatusCode>, is_left: bool) {
        let mut fault = self.fault(Blame::Provider, format!("A model call failed: {error}"));
        // A program that had hung up may have asked again long since.
        if is_left {
            fault.time = fault.time.min(self.asked + NOTICEABLE);
        }
        match error {
            // The program keeps its own history, and has to keep it short.
            Error::ContextFull(_) => {}
            // The request may be wrong, or the server may lack a feature.
            Error::Permanent(_) if status.is_some_and(|status| REQUESTS_FAULT.contains(&status)) => {
                self.faults.note(Fault { weight: Weight::Unscores, blame: Blame::Unknown, reason: None, ..fault });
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

    /// The program hung up on a call that was slow, and came in the end. Either side may have been wrong.
    pub fn outwaited(&self) {
        let fault = self.fault(Blame::Unknown, "The program gave up on a model call that was slow to answer".into());
        self.faults.note(Fault { time: self.asked + NOTICEABLE, weight: Weight::Unscores, reason: None, ..fault });
    }

    fn fault(&self, blame: Blame, message: String) -> Fault {
        let subject = self.messages.map_or(Subject::Untracked, Subject::Messages);
        let (time, reason) = (Instant::now(), Some(Reason::ModelError));
        Fault { subject, time, weight: Weight::Fails, blame, reason, message }
    }
}
