//! The lexical layer: names, strings, comments and bracketed text.

use smallvec::SmallVec;

use super::MAX_BRACKET_DEPTH;

/// A fault in HLO text, and its place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct SyntaxError {
    /// The line, counted from 1.
    pub line: usize,
    /// The character within the line, counted from 1.
    pub column: usize,
    /// What is wrong there.
    pub message: String,
}

impl SyntaxError {
    pub(in crate::hlo) fn new(text: &str, at: usize, message: impl Into<String>) -> Self {
        let before = &text.as_bytes()[..at];
        let line_start = memchr::memrchr(b'\n', before).map_or(0, |newline| newline + 1);
        Self {
            line: memchr::memchr_iter(b'\n', before).count() + 1,
            column: String::from_utf8_lossy(&before[line_start..])
                .chars()
                .count()
                + 1,
            message: message.into(),
        }
    }
}

pub(super) type Parsed<T> = Result<T, SyntaxError>;

/// Where `part`, which was cut from `whole`, begins in it.
pub(in crate::hlo) fn offset(whole: &str, part: &str) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

type ByteSet = [bool; 256];

const fn byte_set(members: &[u8]) -> ByteSet {
    let mut set = [false; 256];
    let mut at = 0;
    while at < members.len() {
        set[members[at] as usize] = true;
        at += 1;
    }
    set
}

static NAME: ByteSet =
    byte_set(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-");
static BLANK: ByteSet = byte_set(b" \t");
static SPACE: ByteSet = byte_set(b" \t\r\n");
/// `<` and `>` are no brackets: `[2,2]<=[4]` and `b01f->b01f` hold them unmatched.
static NOTED_IN_BRACKETS: ByteSet = byte_set(b"()[]{}\"'/\n");
static NOTED_IN_VALUES: ByteSet = byte_set(b"()[]{}\"'/\n\r\t ,");

/// A place in the text. Methods that read a token skip the space and comments before it.
#[derive(Clone, Copy)]
pub(in crate::hlo) struct Cursor<'t> {
    text: &'t str,
    pub at: usize,
}

impl<'t> Cursor<'t> {
    pub fn new(text: &'t str) -> Self {
        Self { text, at: 0 }
    }

    /// The text read since the offset `start`.
    #[inline]
    pub fn since(&self, start: usize) -> &'t str {
        &self.text[start..self.at]
    }

    fn rest(&self) -> &'t [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// The very next byte, space included.
    pub fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn skip_while(&mut self, skipped: impl Fn(usize) -> bool) {
        let rest = self.rest();
        self.at += rest
            .iter()
            .position(|&byte| !skipped(byte.into()))
            .unwrap_or(rest.len());
    }

    /// Skips a comment, if one is next and has an end.
    #[inline(never)]
    fn skip_comment(&mut self) -> bool {
        let length = match self.rest() {
            [b'/', b'/', body @ ..] => {
                Some(2 + memchr::memchr2(b'\n', b'\r', body).unwrap_or(body.len()))
            }
            [b'/', b'*', body @ ..] => body
                .windows(2)
                .position(|pair| pair == b"*/")
                .map(|end| end + 4),
            _ => None,
        };
        self.at += length.unwrap_or(0);
        length.is_some()
    }

    /// Skips the comments that end this line, which belong to what stands before them.
    pub fn skip_remark(&mut self) {
        let mut ahead = *self;
        loop {
            ahead.skip_while(|byte| BLANK[byte]);
            if ahead.byte() != Some(b'/') || !ahead.skip_comment() {
                return;
            }
            *self = ahead;
        }
    }

    /// The first byte of the next token.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte() {
                Some(byte) if SPACE[usize::from(byte)] => self.at += 1,
                Some(b'/') if self.skip_comment() => {}
                next => return next,
            }
        }
    }

    /// Reads `byte` if it is next, and otherwise stays where it was.
    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let mut ahead = *self;
        let found = ahead.peek() == Some(byte);
        if found {
            self.at = ahead.at + 1;
        }
        found
    }

    /// Reads the keyword `word` if it is next, and otherwise stays where it was.
    #[inline]
    pub fn eat_word(&mut self, word: &str) -> bool {
        let mut ahead = *self;
        ahead.peek();
        let found = ahead.rest().starts_with(word.as_bytes()) && ahead.word() == word;
        if found {
            *self = ahead;
        }
        found
    }

    #[inline]
    pub fn expect(&mut self, byte: u8, expected: &str) -> Parsed<()> {
        if self.eat(byte) {
            Ok(())
        } else {
            Err(self.unexpected(expected))
        }
    }

    /// The run of name characters that is next, which may be empty.
    #[inline]
    pub fn word(&mut self) -> &'t str {
        self.peek();
        let start = self.at;
        self.skip_while(|byte| NAME[byte]);
        self.since(start)
    }

    /// A name, without the `%` that it has in dumps.
    #[inline]
    pub fn name(&mut self, expected: &str) -> Parsed<&'t str> {
        self.at += usize::from(self.peek() == Some(b'%'));
        let start = self.at;
        if !matches!(self.byte(), Some(b'a'..=b'z' | b'A'..=b'Z' | b'_')) {
            return Err(self.unexpected(expected));
        }
        self.skip_while(|byte| NAME[byte]);
        Ok(self.since(start))
    }

    pub fn number(&mut self) -> Parsed<u64> {
        self.peek();
        let start = self.at;
        self.skip_while(|byte| (byte as u8).is_ascii_digit());
        match self.since(start) {
            "" => Err(self.unexpected("a whole number")),
            digits => digits
                .parse()
                .map_err(|_| self.error_at(start, "this number does not fit 64 bits")),
        }
    }

    /// Reads `open`, then items with commas between them, then `close`.
    pub fn list(
        &mut self,
        [open, close]: [u8; 2],
        mut item: impl FnMut(&mut Self) -> Parsed<()>,
    ) -> Parsed<()> {
        if !self.eat(open) {
            return Err(self.unexpected(&format!("`{}`", char::from(open))));
        }
        let mut first = true;
        while !self.eat(close) {
            if !std::mem::take(&mut first) && !self.eat(b',') {
                return Err(self.unexpected(&format!("`,` or `{}`", char::from(close))));
            }
            item(self)?;
        }
        Ok(())
    }

    /// Reads one item, or a list of them in braces.
    pub fn one_or_list(mut self, mut item: impl FnMut(&mut Self) -> Parsed<()>) -> Parsed<()> {
        if self.peek() == Some(b'{') {
            self.list(*b"{}", item)
        } else {
            item(&mut self)
        }
    }

    pub fn numbers(&mut self, brackets: [u8; 2]) -> Parsed<Vec<u64>> {
        let mut numbers = Vec::new();
        self.list(brackets, |cursor| {
            cursor.number().map(|number| numbers.push(number))
        })?;
        Ok(numbers)
    }

    /// The string that is next, quotes and escapes as written.
    pub fn string(&mut self) -> Parsed<&'t str> {
        let Some(quote @ (b'"' | b'\'')) = self.peek() else {
            return Err(self.unexpected("a string"));
        };
        let start = self.at;
        self.at += 1;
        while let Some(length) = memchr::memchr3(quote, b'\\', b'\n', self.rest()) {
            let byte = self.rest()[length];
            self.at += length + 1;
            match byte {
                b'\\' => self.at += usize::from(self.byte().is_some_and(|next| next.is_ascii())),
                b'\n' if self.is_at_instruction() => break,
                b'\n' => {}
                _ => return Ok(self.since(start)),
            }
        }
        Err(self.error_at(start, "this string is never closed"))
    }

    /// Skips from the opening bracket that is next to its partner.
    #[inline]
    pub fn skip_brackets(&mut self) -> Parsed<()> {
        // Most hold nothing that needs a second look.
        let mut ahead = Self {
            at: self.at + 1,
            ..*self
        };
        ahead.skip_while(|byte| !NOTED_IN_BRACKETS[byte]);
        if are_partners(self.byte(), ahead.byte()) {
            self.at = ahead.at + 1;
            return Ok(());
        }
        let opener = std::mem::replace(self, ahead).at;
        self.skip_to_partner_of(opener)
    }

    fn skip_to_partner_of(&mut self, opener: usize) -> Parsed<()> {
        let (mut innermost, mut open) = (opener, Vec::new());
        loop {
            self.skip_while(|byte| !NOTED_IN_BRACKETS[byte]);
            match self.byte() {
                Some(b'"' | b'\'') => _ = self.string()?,
                Some(b'/') => self.skip_slash()?,
                Some(b'(' | b'[' | b'{') if open.len() + 1 == MAX_BRACKET_DEPTH => {
                    return Err(self.error_at(
                        self.at,
                        format!("brackets nest more than {MAX_BRACKET_DEPTH} deep"),
                    ));
                }
                Some(b'(' | b'[' | b'{') => {
                    open.push(std::mem::replace(&mut innermost, self.at));
                    self.at += 1;
                }
                Some(b'\n') if !self.is_at_instruction() => self.at += 1,
                next => {
                    let opener = self.text.as_bytes()[innermost];
                    if !are_partners(Some(opener), next) {
                        return Err(self.error_at(
                            innermost,
                            format!("this `{}` is never closed", char::from(opener)),
                        ));
                    }
                    self.at += 1;
                    let Some(outer) = open.pop() else {
                        return Ok(());
                    };
                    innermost = outer;
                }
            }
        }
    }

    fn skip_slash(&mut self) -> Parsed<()> {
        if !self.skip_comment() {
            if self.rest().starts_with(b"/*") {
                return Err(self.error_at(self.at, "this comment is never closed"));
            }
            self.at += 1;
        }
        Ok(())
    }

    /// Whether `name = shape` is next. Strings and brackets may span lines but never hold an
    /// instruction, so one that runs into it is reported where it began.
    fn is_at_instruction(mut self) -> bool {
        let blank = |cursor: &mut Self| cursor.skip_while(|byte| BLANK[byte]);
        self.at += usize::from(self.byte() == Some(b'\n'));
        blank(&mut self);
        if self.rest().starts_with(b"ROOT ") {
            self.at += "ROOT ".len();
        }
        self.skip_while(|byte| NAME[byte] || byte == usize::from(b'%'));
        if !self.rest().starts_with(b" = ") {
            return false;
        }
        self.at += " = ".len();
        self.skip_while(|byte| byte == usize::from(b'('));
        let start = self.at;
        self.skip_while(|byte| NAME[byte]);
        self.at > start && self.byte() == Some(b'[')
    }

    /// `, name=value`, if a comma is next.
    pub fn attribute(&mut self) -> Parsed<Option<(&'t str, &'t str)>> {
        if !self.eat(b',') {
            return Ok(None);
        }
        let name = self.name("an attribute's name")?;
        self.expect(b'=', "`=` after the attribute's name")?;
        Ok(Some((name, self.value()?)))
    }

    /// An attribute's value. Each has a grammar of its own, so only its end is looked for.
    fn value(&mut self) -> Parsed<&'t str> {
        self.peek();
        let start = self.at;
        loop {
            self.skip_while(|byte| !NOTED_IN_VALUES[byte]);
            match self.byte() {
                Some(b'(' | b'[' | b'{') => self.skip_brackets()?,
                Some(b'"' | b'\'') => _ = self.string()?,
                Some(b'/') if !matches!(self.rest(), [_, b'/' | b'*', ..]) => self.at += 1,
                Some(b' ' | b'\t') if self.value_goes_on() => self.skip_while(|byte| BLANK[byte]),
                Some(b',') if self.since(start).starts_with("mesh") && self.eat_device_ids() => {}
                _ if self.at == start => return Err(self.unexpected("the attribute's value")),
                _ => return Ok(self.since(start)),
            }
        }
    }

    /// One item of a list, up to the comma or bracket that ends it.
    fn entry(&mut self) -> Parsed<&'t str> {
        self.peek();
        let start = self.at;
        loop {
            self.skip_while(|byte| !NOTED_IN_VALUES[byte]);
            match self.byte() {
                Some(b'(' | b'[' | b'{') => self.skip_brackets()?,
                Some(b'"' | b'\'') => _ = self.string()?,
                Some(b',' | b')' | b']' | b'}') | None => return Ok(self.since(start).trim_end()),
                Some(_) => self.at += 1,
            }
        }
    }

    /// Whether the blanks here stand inside a value, as in `mesh['a'=2] {'a'}` or `pred[] true`.
    fn value_goes_on(mut self) -> bool {
        self.skip_while(|byte| BLANK[byte]);
        match self.byte() {
            Some(b'(' | b'[' | b'{' | b'<' | b'-' | b'0'..=b'9') => true,
            Some(b'a'..=b'z') => {
                matches!(self.word(), "true" | "false" | "inf" | "nan") && !self.eat(b'=')
            }
            _ => false,
        }
    }

    /// The one comma outside all brackets that ends no value: `mesh['a'=2], device_ids=(1,0) {'a'}`.
    pub fn eat_device_ids(&mut self) -> bool {
        let mut ahead = *self;
        let found = ahead.eat(b',') && ahead.eat_word("device_ids") && ahead.eat(b'=');
        if found {
            *self = ahead;
        }
        found
    }

    pub fn error_at(&self, at: usize, message: impl Into<String>) -> SyntaxError {
        SyntaxError::new(self.text, at, message)
    }

    /// An error at `part`, which this cursor has read.
    pub fn error_in(&self, part: &str, message: impl Into<String>) -> SyntaxError {
        self.error_at(offset(self.text, part), message)
    }

    #[cold]
    pub fn unexpected(mut self, expected: &str) -> SyntaxError {
        self.peek();
        let (at, rest) = (self.at, &self.text[self.at..]);
        let word = self.word();
        let found = match rest.chars().next() {
            None => "the end of the text".into(),
            Some('/') if rest.starts_with("/*") => "a comment that is never closed".into(),
            Some(first) if word.is_empty() => format!("`{}`", first.escape_debug()),
            Some(_) => format!("`{word:.40}`"),
        };
        self.error_at(at, format!("expected {expected}, found {found}"))
    }
}

fn are_partners(opener: Option<u8>, closer: Option<u8>) -> bool {
    matches!(
        opener.zip(closer),
        Some((b'(', b')') | (b'[', b']') | (b'{', b'}'))
    )
}

/// The `name=value` pairs of text that the parser has accepted.
pub(in crate::hlo) fn attributes(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut cursor = Cursor::new(text);
    std::iter::from_fn(move || cursor.attribute().ok()?)
}

/// The items of a list in braces, as written. Any other value is its own only item.
pub(in crate::hlo) fn entries(value: &str) -> SmallVec<[&str; 4]> {
    let mut entries = SmallVec::new();
    match Cursor::new(value).list(*b"{}", |cursor| {
        cursor.entry().map(|entry| entries.push(entry))
    }) {
        Ok(()) => entries,
        Err(_) => smallvec::smallvec![value],
    }
}

/// The numbers of a list such as `{0,2}`, if `text` begins with one.
pub(in crate::hlo) fn numbers(text: &str) -> Option<Vec<u64>> {
    Cursor::new(text).numbers(*b"{}").ok()
}
