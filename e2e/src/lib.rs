//! A model server for tests. It follows a script, and checks each request as a strict provider would.

pub mod conversation;
mod openai_chat;
pub mod script;
pub mod server;
