//! From a file's bytes to its rows. The content tells the format.

use std::io::{self, Read};

use agentrun_protocol::text;
use flate2::read::MultiGzDecoder;
use serde::de::IgnoredAny;

use super::{Error, MAX_BYTES, NOT_UTF8, Rows, json, shape, table};

/// How much of the start is looked at to tell the format.
const START_BYTES: u64 = 256 << 10;
const GZIP: &[u8] = b"\x1f\x8b";
/// How zip, zstd, xz and bzip2 begin.
const OTHER_ARCHIVES: [&[u8]; 4] = [b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY"];

pub fn rows<'a>(source: impl Read + 'a) -> Result<Rows<'a>, Error> {
    let (magic, source) = peek(source, GZIP.len() as u64)?;
    let source: Box<dyn Read> =
        if magic == GZIP { Box::new(Gzip(MultiGzDecoder::new(source))) } else { Box::new(source) };
    let (start, text) = peek(text::from_any_unicode(source), START_BYTES)?;
    if start.starts_with(b"PAR1") && start.contains(&0) {
        let advice = "Pass it to `kubectl agentrun run --dataset`, or to `upload` with --as-dataset";
        return Err(Error(format!("it is Parquet, which only the command line reads. {advice}")));
    } else if OTHER_ARCHIVES.iter().any(|magic| start.starts_with(magic)) {
        return Err(Error(
            "it is a workbook, or packed with something other than gzip. Save it as CSV UTF-8, or unpack it".into(),
        ));
    } else if let Some(at) = start.iter().position(|byte| *byte == 0) {
        let line = start[..at].split(|byte| *byte == b'\n').count();
        return Err(Error(format!("{NOT_UTF8}. Line {line} holds a NUL byte")));
    }
    let (start, text) = (String::from_utf8_lossy(&start), Checked { text, bytes: 0 });
    if is_json(start.trim_start_matches('\u{feff}')) {
        let (shape, text) = shape::of(text)?;
        let mut objects = json::Objects::new(text, shape)?;
        return Ok(Box::new(std::iter::from_fn(move || objects.next_row().transpose())));
    }
    // JSON under a fence or a comment would pass for a table with that line as its one column.
    let is_note = |line: &&str| line.starts_with("//") || line.starts_with('#') || line.trim().is_empty();
    let content = start.lines().find(|line| !is_note(line)).unwrap_or_default();
    if content.starts_with("```") || is_json(content) {
        return Err(Error::at(1, "it begins with a comment or a Markdown fence; remove that"));
    }
    let mut table = table::Table::new(&start, text)?;
    Ok(Box::new(std::iter::from_fn(move || table.next_row().transpose())))
}

/// The first bytes, and the source from its start again.
fn peek(mut source: impl Read, length: u64) -> io::Result<(Vec<u8>, impl Read)> {
    let mut start = Vec::new();
    source.by_ref().take(length).read_to_end(&mut start)?;
    Ok((start.clone(), io::Cursor::new(start).chain(source)))
}

/// A bracket also begins a table whose first column is `[id]`, or whose title is `[Draft] Quiz`.
fn is_json(start: &str) -> bool {
    let line = start.trim_start().lines().next().unwrap_or_default();
    let Some(rest) = line.strip_prefix(['[', '{']) else { return false };
    let is_label = rest.split_once([']', '}']).is_some_and(|(label, _)| !label.contains(['"', '\'', '{', '[', ':']));
    !is_label || serde_json::from_str::<IgnoredAny>(line.trim_end_matches(',')).is_ok()
}

struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged =
            |error| io::Error::other(format!("its gzip is cut short or damaged ({error}); get the file again"));
        self.0.read(buffer).map_err(damaged)
    }
}

/// Refuses what is too long or is no text.
struct Checked<R> {
    text: R,
    bytes: usize,
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        self.bytes += count;
        if self.bytes > MAX_BYTES {
            let advice = "split it, or pass large files as a folder with one item a file";
            return Err(io::Error::other(format!("as text it is larger than {} MiB; {advice}", MAX_BYTES >> 20)));
        }
        if buffer[..count].contains(&0) { Err(io::Error::other(NOT_UTF8)) } else { Ok(count) }
    }
}
