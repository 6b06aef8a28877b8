//! The grammar of modules, computations and instructions.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cursor::{self, Cursor, Parsed};
use super::shape::Shapes;
use super::{
    Body, CALLEE_ATTRIBUTES, CONTROL_PREDECESSORS, GET_TUPLE_ELEMENT, Instruction, MAX_ARRAYS_READ,
    MAX_INSTRUCTIONS, Module, PLANNED_MARK, find,
};

const TABLES: [&str; 4] = ["FileNames", "FunctionNames", "FileLocations", "StackFrames"];

/// Computations up to this size, which are most, are copied out of a reused list to waste no room.
const SMALL: usize = 1024;

pub(super) fn module(text: &str) -> Parsed<Module<'_>> {
    let mut cursor = Cursor::new(text);

    if text.starts_with('\u{feff}') {
        cursor.at = '\u{feff}'.len_utf8();
    }
    let (mut name, mut attributes) = ("", "");
    if cursor.eat_word("HloModule") {
        name = cursor.name("the module's name")?;
        attributes = skip_attributes(&mut cursor)?;
    }
    skip_tables(&mut cursor)?;

    let mut parser = Parser::default();
    let mut bodies = Vec::new();
    let mut entry = None;
    while bodies.is_empty() || cursor.peek().is_some() {
        let is_entry = cursor.eat_word("ENTRY");
        let body = parser.body(&mut cursor)?;
        if is_entry && entry.replace(bodies.len()).is_some() {
            return Err(cursor.error_in(body.name, "a module has only one ENTRY"));
        }
        parser.computations.define(&cursor, body.name)?;
        bodies.push(body);
    }
    let entry = entry.unwrap_or(bodies.len() - 1);
    Ok(Module {
        text,
        name,
        attributes,
        bodies,
        entry,
        is_scheduled: find(cursor::attributes(attributes), "is_scheduled") == Some("true"),
        last_channel: parser.last_channel,
    })
}

fn skip_attributes<'t>(cursor: &mut Cursor<'t>) -> Parsed<&'t str> {
    let start = cursor.at;
    while cursor.attribute()?.is_some() {}
    Ok(cursor.since(start))
}

/// The numbered source locations that a dump's `metadata` refers to.
fn skip_tables(cursor: &mut Cursor<'_>) -> Parsed<()> {
    while TABLES.iter().any(|table| cursor.eat_word(table)) {
        while cursor.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            cursor.number()?;
            match cursor.peek() {
                Some(b'{') => cursor.skip_brackets()?,
                _ => _ = cursor.string()?,
            }
        }
    }
    Ok(())
}

/// The names defined so far, each with its position.
#[derive(Default)]
struct Scope<'t>(FxHashMap<&'t str, u32>);

impl<'t> Scope<'t> {
    fn define(&mut self, cursor: &Cursor<'t>, name: &'t str) -> Parsed<()> {
        let position = self.0.len() as u32;
        match self.0.insert(name, position) {
            None => Ok(()),
            Some(_) => Err(cursor.error_in(name, format!("`{name:.200}` is defined twice"))),
        }
    }

    /// Reads a name, and gives its position.
    fn resolve(&self, cursor: &mut Cursor<'t>, expected: &str) -> Parsed<u32> {
        let name = cursor.name(expected)?;
        let position = self.0.get(name).copied();
        position.ok_or_else(|| {
            cursor.error_in(
                name,
                format!("expected {expected}, but no `{name:.200}` is defined above"),
            )
        })
    }
}

#[derive(Default)]
struct Parser<'t> {
    shapes: Shapes<'t>,
    computations: Scope<'t>,
    values: Scope<'t>,
    /// Those of the instruction being read.
    attributes: Vec<(&'t str, &'t str)>,
    /// The computation being read.
    current: Vec<Instruction<'t>>,
    last_channel: u64,
    instructions_read: usize,
    arrays_read: usize,
}

impl<'t> Parser<'t> {
    fn body(&mut self, cursor: &mut Cursor<'t>) -> Parsed<Body<'t>> {
        let name = cursor.name("a computation")?;
        if cursor.peek() == Some(b'(') {
            cursor.skip_brackets()?;
            cursor.expect(b'-', "`->` and the result's shape")?;
            cursor.expect(b'>', "`->` and the result's shape")?;
            self.shapes.read(cursor)?;
        }
        cursor.expect(b'{', "`{` after a computation's name")?;

        // Clearing takes as long as the table is large, and small computations follow large ones.
        self.values.0.clear();
        self.values.0.shrink_to(64);
        let start = cursor.at;
        let mut root = None;
        let source = loop {
            let (instruction, is_root) = self.instruction(cursor)?;
            if is_root && root.replace(self.current.len()).is_some() {
                return Err(cursor.error_in(instruction.name, "a computation has only one ROOT"));
            }
            self.add(cursor, instruction)?;
            let source = cursor.since(start);
            if cursor.eat(b'}') {
                break source;
            }
        };
        skip_attributes(cursor)?;
        let instructions: Vec<_> = if self.current.len() <= SMALL {
            self.current.drain(..).collect()
        } else {
            std::mem::take(&mut self.current)
        };
        Ok(Body {
            name,
            source,
            root: root.unwrap_or(instructions.len() - 1),
            is_root_marked: root.is_some(),
            updates_in_place: instructions.iter().any(Instruction::updates_in_place),
            instructions,
        })
    }

    /// Appends an instruction, unless that takes the module past a limit.
    fn add(&mut self, cursor: &Cursor<'t>, instruction: Instruction<'t>) -> Parsed<()> {
        self.instructions_read += 1;
        if instruction.opcode != GET_TUPLE_ELEMENT {
            self.arrays_read += instruction
                .operands
                .iter()
                .map(|&operand| self.current[operand as usize].shape.arrays)
                .sum::<usize>();
        }
        if self.instructions_read > MAX_INSTRUCTIONS {
            return Err(cursor.error_in(
                instruction.name,
                format!("the module has more than {MAX_INSTRUCTIONS} instructions"),
            ));
        }
        if self.arrays_read > MAX_ARRAYS_READ {
            return Err(cursor.error_in(
                instruction.name,
                format!("the module's operands hold more than {MAX_ARRAYS_READ} arrays in all"),
            ));
        }
        self.values.define(cursor, instruction.name)?;
        self.current.push(instruction);
        Ok(())
    }

    /// An instruction, and whether it is marked as the root.
    fn instruction(&mut self, cursor: &mut Cursor<'t>) -> Parsed<(Instruction<'t>, bool)> {
        let start = cursor.at;
        let is_root = cursor.eat_word("ROOT");
        let name = cursor.name("an instruction")?;
        cursor.expect(b'=', "`=` after an instruction's name")?;
        let shape = self.shapes.read(cursor)?;
        let opcode = cursor.name("an opcode")?;
        let (arguments, operands) = self.arguments(cursor, opcode)?;

        let mut instruction = Instruction {
            arguments,
            operands,
            ..Instruction::new(name, shape, opcode)
        };

        let attributes_start = cursor.at;
        self.attributes.clear();
        while let Some((attribute, value)) = cursor.attribute()? {
            let mut at_value = *cursor;
            at_value.at -= value.len();
            self.note(&mut instruction, attribute, value, at_value)?;
            self.attributes.push((attribute, value));
        }
        if instruction.communicates {
            instruction.listed = self.attributes[..].into();
        }
        instruction.attribute_text = cursor.since(attributes_start);
        cursor.skip_remark();
        instruction.source = cursor.since(start);
        Ok((instruction, is_root))
    }

    /// Takes from an attribute what would be slow to look for again.
    fn note(
        &mut self,
        instruction: &mut Instruction<'t>,
        attribute: &str,
        value: &'t str,
        at_value: Cursor<'t>,
    ) -> Parsed<()> {
        match attribute {
            "metadata" => {}
            CONTROL_PREDECESSORS => at_value.one_or_list(|cursor| {
                let start = cursor.at;
                let earlier = self.values.resolve(cursor, "an instruction")?;
                if cursor.since(start).trim_start().starts_with(PLANNED_MARK) {
                    instruction.has_planned_edges = true;
                } else {
                    instruction.control_predecessors.push(earlier);
                }
                Ok(())
            })?,

            "replica_groups" => instruction.communicates = true,
            "channel_id" => {
                instruction.communicates = true;
                self.last_channel = self.last_channel.max(value.parse().unwrap_or(0));
            }
            _ if CALLEE_ATTRIBUTES.contains(&attribute) => at_value.one_or_list(|cursor| {
                let callee = self.computations.resolve(cursor, "a computation's name")?;
                instruction.callees.push(callee);
                Ok(())
            })?,
            _ => {}
        }
        Ok(())
    }

    fn arguments(
        &mut self,
        cursor: &mut Cursor<'t>,
        opcode: &str,
    ) -> Parsed<(&'t str, SmallVec<[u32; 4]>)> {
        if cursor.peek() != Some(b'(') {
            return Err(cursor.unexpected("`(` after the opcode"));
        }
        let start = cursor.at;
        let mut operands = SmallVec::new();
        if matches!(opcode, "constant" | "parameter") {
            cursor.skip_brackets()?;
        } else {
            cursor.list(*b"()", |cursor| {
                self.operand(cursor).map(|operand| operands.push(operand))
            })?;
        }
        let enclosed = cursor.since(start);
        Ok((&enclosed[1..enclosed.len() - 1], operands))
    }

    /// A name, before which older dumps repeat its shape.
    fn operand(&mut self, cursor: &mut Cursor<'t>) -> Parsed<u32> {
        let mut ahead = *cursor;
        let word = ahead.word();
        if ahead.byte() == Some(b'[') || ahead.byte() == Some(b'(') && matches!(word, "" | "b") {
            self.shapes.read(cursor)?;
        }
        let mut operand = self.values.resolve(cursor, "an operand")?;
        let start = cursor.at - self.current[operand as usize].name.len();
        while cursor.byte() == Some(b'#') {
            operand = self.implied_item(cursor, start, operand)?;
        }
        Ok(operand)
    }

    /// Dumps write `tuple#1` in place of a `get-tuple-element`, which is added here under that name.
    fn implied_item(&mut self, cursor: &mut Cursor<'t>, start: usize, tuple: u32) -> Parsed<u32> {
        cursor.at += 1;
        let digits_start = cursor.at;
        let index = cursor.number()?;
        let name = cursor.since(start);
        if let Some(&known) = self.values.0.get(name) {
            return Ok(known);
        }
        let shape = &self.current[tuple as usize].shape;
        let part = shape
            .ty
            .as_tuple()
            .and_then(|_| shape.parts().get(usize::try_from(index).ok()?));
        let part = part.ok_or_else(|| cursor.error_in(name, "this is no element of a tuple"))?;
        let item = Instruction {
            operands: smallvec::smallvec![tuple],
            listed: [("index", cursor.since(digits_start).trim())].into(),
            ..Instruction::new(name, part.clone(), GET_TUPLE_ELEMENT)
        };
        self.add(cursor, item)?;
        Ok(self.current.len() as u32 - 1)
    }
}
