//! Shapes: a type with its layout and its spelling.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cursor::{Cursor, Parsed};
use super::{MAX_SHAPES, MAX_TUPLE_DEPTH};
use crate::ir::{DType, TensorType, Type};

#[derive(Debug)]
pub(in crate::hlo) struct Shape<'t> {
    pub text: &'t str,
    pub ty: Type,
    bytes: u64,
    /// How many arrays it holds, and at least 1.
    pub(super) arrays: usize,
    /// False if `ty` only stands in for it: for a dynamic size, a buffer or an unknown dtype.
    pub exact: bool,
    /// The dimensions of an array from the most minor to the most major.
    pub layout: SmallVec<[u64; 4]>,
    /// What follows the colon of a layout: tiles and the memory space.
    pub placement: &'t str,
    parts: Vec<Arc<Shape<'t>>>,
}

impl Shape<'_> {
    /// The elements of a tuple; an array is its own only part.
    pub fn parts(self: &Arc<Self>) -> &[Arc<Self>] {
        if self.ty.as_tuple().is_some() {
            &self.parts
        } else {
            std::slice::from_ref(self)
        }
    }

    pub fn dims(&self) -> &[u64] {
        self.ty.as_tensor().map_or(&[], TensorType::dims)
    }

    pub fn dtype(&self) -> Option<DType> {
        self.ty.as_tensor().map(TensorType::dtype)
    }

    pub fn elements(&self) -> f64 {
        self.ty
            .as_tensor()
            .map_or(0.0, |tensor| tensor.elements() as f64)
    }

    pub fn bytes(&self) -> f64 {
        self.bytes as f64
    }

    /// Whether slices along `dim` are contiguous: no dimension outside it has more than one index.
    pub fn is_most_major(&self, dim: u64) -> bool {
        let mut outside = self.layout.iter().rev().take_while(|&&other| other != dim);
        self.layout.contains(&dim)
            && outside.all(|&other| self.dims().get(other as usize) == Some(&1))
    }

    /// What its type does not say, in one spelling.
    pub fn layouts(&self) -> String {
        match self.ty.as_tuple() {
            Some(_) => format!(
                "({})",
                self.parts.iter().map(|part| part.layouts()).format(",")
            ),
            None if self.exact => format!("{}:{}", self.layout.iter().format(","), self.placement),
            None => self.text.into(),
        }
    }

    /// Whether the two mean the same, however they are spelled.
    pub fn same_as(&self, other: &Shape<'_>) -> bool {
        let mut elements = self.parts.iter().zip(&other.parts);
        let leaves_agree = self.exact && other.exact || !self.parts.is_empty();
        self.text == other.text
            || leaves_agree
                && self.ty == other.ty
                && self.is_laid_out_like(other)
                && elements.all(|(ours, theirs)| ours.same_as(theirs))
    }

    pub fn is_laid_out_like(&self, other: &Shape<'_>) -> bool {
        self.layout == other.layout && self.placement == other.placement
    }
}

/// Reads shapes. A module has few distinct ones, so each spelling is kept once.
#[derive(Default)]
pub(super) struct Shapes<'t> {
    known: FxHashMap<&'t str, Arc<Shape<'t>>>,
}

impl<'t> Shapes<'t> {
    pub fn read(&mut self, cursor: &mut Cursor<'t>) -> Parsed<Arc<Shape<'t>>> {
        self.read_nested(cursor, 0)
    }

    fn read_nested(&mut self, cursor: &mut Cursor<'t>, depth: usize) -> Parsed<Arc<Shape<'t>>> {
        cursor.peek();
        let start = *cursor;
        let word = cursor.word();
        match cursor.byte() {
            Some(b'[') if !word.is_empty() => self.read_array(start, cursor),
            Some(b'(') if depth == MAX_TUPLE_DEPTH => Err(cursor.error_at(
                start.at,
                format!("tuples nest more than {MAX_TUPLE_DEPTH} deep"),
            )),
            Some(b'(') if word.is_empty() || word == "b" => {
                let mut elements = Vec::new();
                cursor.list(*b"()", |cursor| {
                    self.read_nested(cursor, depth + 1)
                        .map(|element| elements.push(element))
                })?;
                let text = cursor.since(start.at);
                self.intern(start, text, || {
                    Ok(Shape {
                        text,
                        bytes: elements
                            .iter()
                            .map(|element| element.bytes)
                            .fold(0, u64::saturating_add),
                        arrays: elements
                            .iter()
                            .map(|element| element.arrays)
                            .sum::<usize>()
                            .max(1),
                        ty: Type::tuple(elements.iter().map(|element| element.ty.clone())),
                        exact: word.is_empty() && elements.iter().all(|element| element.exact),
                        layout: SmallVec::new(),
                        placement: "",
                        parts: elements,
                    })
                })
            }
            _ => Err(start.unexpected("a shape such as f32[8,4]")),
        }
    }

    fn read_array(&mut self, start: Cursor<'t>, cursor: &mut Cursor<'t>) -> Parsed<Arc<Shape<'t>>> {
        cursor.skip_brackets()?;
        // In `-> f32[] {` the brace opens a computation.
        let mut ahead = *cursor;
        if ahead.eat(b'{') && matches!(ahead.peek(), Some(b'0'..=b'9' | b':' | b'}')) {
            cursor.peek();
            cursor.skip_brackets()?;
        }
        let text = cursor.since(start.at);
        self.intern(start, text, || array(start, text))
    }

    fn intern(
        &mut self,
        start: Cursor<'t>,
        text: &'t str,
        make: impl FnOnce() -> Parsed<Shape<'t>>,
    ) -> Parsed<Arc<Shape<'t>>> {
        if let Some(known) = self.known.get(text) {
            return Ok(known.clone());
        }
        if self.known.len() == MAX_SHAPES {
            return Err(start.error_at(
                start.at,
                format!("the module has more than {MAX_SHAPES} distinct shapes"),
            ));
        }
        let shape = Arc::new(make()?);
        self.known.insert(text, shape.clone());
        Ok(shape)
    }
}

/// Takes apart the array shape `text`, at whose start `cursor` stands.
fn array<'t>(mut cursor: Cursor<'t>, text: &'t str) -> Parsed<Shape<'t>> {
    let end = cursor.at + text.len();
    let dtype = cursor.word().parse::<DType>().ok();
    let mut exact = dtype.is_some();
    let mut dims = SmallVec::<[u64; 4]>::new();
    cursor.list(*b"[]", |cursor| {
        let unbounded = cursor.eat(b'?');
        exact &= !(unbounded || cursor.eat(b'<') && cursor.eat(b'='));
        dims.push(if unbounded { 1 } else { cursor.number()? });
        Ok(())
    })?;
    let ty = TensorType::new(dtype.unwrap_or(DType::U8), &dims)
        .map_err(|error| cursor.error_in(text, format!("{:.200}", error.to_string())))?;

    let mut layout: SmallVec<[u64; 4]> = (0..dims.len() as u64).rev().collect();
    let mut placement = "";
    if cursor.at < end && cursor.eat(b'{') {
        layout.clear();
        while !matches!(cursor.peek(), Some(b':' | b'}')) {
            layout.push(cursor.number()?);
            cursor.eat(b',');
        }
        if cursor.eat(b':') {
            let start = std::mem::replace(&mut cursor.at, end - 1);
            placement = cursor.since(start);
        }
        if layout.len() != dims.len() {
            return Err(cursor.error_in(
                text,
                "this shape's layout does not list each of its dimensions",
            ));
        }
    }
    Ok(Shape {
        text,
        bytes: ty.bytes(),
        arrays: 1,
        ty: ty.into(),
        exact,
        layout,
        placement,
        parts: Vec::new(),
    })
}
