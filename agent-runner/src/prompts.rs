//! The platform's words to the model. They are short and literal, so that small models follow them too.

use agentrun_protocol::assignment::{Agent, Assignment};
use agentrun_protocol::message::Task;

use crate::tools::Toolbox;

pub const REMINDER: &str = "You called no tool. If you have the final answer, call submit with it now. \
    If not, call execute_bash to go on.";

pub const REPLY_CUT_SHORT: &str = "Your reply was too long and was cut off. Write less, and call a tool.";

pub const CALL_CUT_SHORT: &str =
    "Not run: your reply was too long and was cut off inside this call. Do the work in smaller calls.";

pub const INTERRUPTED: &str = "Interrupted: the computer restarted, so this call may have done all, part or none of \
    its work, and its output is lost. Files in the workspace are kept. Background processes, /tmp, the current \
    directory and exported variables were reset. Check what was done before you repeat it.";

pub const NOT_RUN: &str = "Not run, because the call before it was interrupted.";

pub fn task(assignment: &Assignment, spec: &Agent, toolbox: &Toolbox) -> Task {
    let system = format!(
        "You solve tasks with a Linux computer. Nobody can answer questions, so work on your own.\n\
         \n\
         - Call execute_bash to run a command, and read its output before you go on.\n\
         - Compute and check with commands. Never guess what a command would print.\n\
         - Keep your files in {workspace}, where you start. There is no internet.\n\
         - When you know the final answer, call submit with it.",
        workspace = assignment.workspace.path,
    );
    let system = format!("{system}\n\n{}", toolbox.prompt_section()).trim_end().into();
    Task { system, user: spec.prompt.clone(), tools: toolbox.specs() }
}
