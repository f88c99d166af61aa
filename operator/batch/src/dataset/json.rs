//! The rows of JSON Lines, of a list, of a list in a wrapper, or of an object that is keyed by id.

use std::io::BufRead;

use serde_json::Value;

use super::scanner::Scanner;
use super::shape::{Shape, several_lists};
use super::{Error, KEY_FIELD, NOT_AN_OBJECT, Row, too_long};

pub struct Objects<R: BufRead> {
    scanner: Scanner<R>,
    shape: Shape,
    count: usize,
    in_list: bool,
    /// Within the object that holds all the rows.
    in_outer: bool,
}

impl<R: BufRead> Objects<R> {
    pub fn new(text: R, shape: Shape) -> Result<Self, Error> {
        let mut scanner = Scanner::new(text);
        let in_outer = shape != Shape::Rows && scanner.eat(b'{')?;
        Ok(Self { scanner, shape, count: 0, in_list: false, in_outer })
    }

    pub fn next_row(&mut self) -> Result<Option<Row>, Error> {
        loop {
            let next = self.scanner.peek()?;
            let row = if self.in_list || self.in_outer { self.count + 1 } else { self.scanner.line };
            match next {
                None if self.in_list => return Err(Error::at(row, "the list is never closed, so it was cut short")),
                None if self.in_outer => return Err(Error::at(row, "the object is never closed, so it was cut short")),
                None => return Ok(None),
                Some(b']') if self.in_list => self.in_list = !self.scanner.eat(b']')?,
                Some(_) if self.in_list => return self.object(row).map(Some),
                Some(b'}') if self.in_outer => self.in_outer = !self.scanner.eat(b'}')?,
                Some(_) if self.in_outer => {
                    if let Some(found) = self.member(row)? {
                        return Ok(Some(found));
                    }
                }
                // So the first object was a row after all, whose end was too far to be seen.
                Some(_) if self.shape != Shape::Rows => return Err(too_long(1)),
                Some(b'[') => self.in_list = self.scanner.eat(b'[')?,
                Some(_) => return self.object(row).map(Some),
            }
        }
    }

    fn object(&mut self, row: usize) -> Result<Row, Error> {
        if self.scanner.peek()? != Some(b'{') {
            return Err(Error::at(row, NOT_AN_OBJECT));
        }
        self.count += 1;
        Ok((row, self.scanner.value(row)?))
    }

    fn member(&mut self, row: usize) -> Result<Option<Row>, Error> {
        let key = self.scanner.key(row)?;
        let Shape::Wrapped(wanted) = &self.shape else {
            let (row, mut fields) = self.object(row)?;
            if fields["id"].is_null() {
                fields["id"] = key.clone().into();
            }
            fields[KEY_FIELD] = Value::String(key);
            return Ok(Some((row, fields)));
        };
        if !self.scanner.eat(b'[')? {
            self.scanner.skip(0)?;
        } else if key == *wanted {
            self.in_list = true;
        } else if self.scanner.peek()? == Some(b'{') {
            return Err(several_lists(&[wanted.clone(), key]));
        } else {
            self.scanner.skip(1)?;
        }
        Ok(None)
    }
}
