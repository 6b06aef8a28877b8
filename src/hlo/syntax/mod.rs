//! HLO text, understood as far as planning needs. Everything else stays a slice of the input.

mod cursor;
mod parser;
mod shape;

use std::sync::Arc;

use itertools::Either;
use smallvec::SmallVec;

pub use cursor::SyntaxError;
pub(super) use cursor::{Cursor, entries, numbers, offset};
pub(super) use shape::Shape;

/// A step of a 36-layer transformer has 32,000 instructions.
const MAX_INSTRUCTIONS: usize = 4_000_000;
/// Planning follows each array of a tuple to each op that takes the tuple.
const MAX_ARRAYS_READ: usize = 20_000_000;
const MAX_SHAPES: usize = 1_000_000;
/// Shapes are read, compared and dropped by recursion.
const MAX_TUPLE_DEPTH: usize = 64;
const MAX_BRACKET_DEPTH: usize = 1024;

/// The attributes whose values name computations.
const CALLEE_ATTRIBUTES: [&str; 10] = [
    "calls",
    "to_apply",
    "body",
    "condition",
    "true_computation",
    "false_computation",
    "branch_computations",
    "called_computations",
    "select",
    "scatter",
];
const GET_TUPLE_ELEMENT: &str = "get-tuple-element";
pub(super) const CONTROL_PREDECESSORS: &str = "control-predecessors";
/// Stands before a control predecessor that only holds a plan's order. To XLA it is a comment;
/// gradfuse passes over the edge, so that its own output can be planned anew.
pub(super) const PLANNED_MARK: &str = "/*planned*/";

/// An XLA module, read from text in either dialect: a dump's, or the short one without `%`.
#[derive(Debug)]
pub struct Module<'t> {
    pub(super) text: &'t str,
    name: &'t str,
    attributes: &'t str,
    /// Each stands after those it calls.
    pub(super) bodies: Vec<Body<'t>>,
    pub(super) entry: usize,
    /// Whether the order of the text is the order of execution.
    pub(super) is_scheduled: bool,
    /// The highest `channel_id`.
    pub(super) last_channel: u64,
}

impl<'t> Module<'t> {
    /// Reads a module. Opcodes and attributes that gradfuse does not know are no error.
    pub fn parse(text: &'t str) -> Result<Self, super::Error> {
        Ok(parser::module(text)?)
    }

    /// The name after `HloModule`; empty if the text has no such line.
    pub fn name(&self) -> &'t str {
        self.name
    }

    pub(super) fn attribute(&self, name: &str) -> Option<&'t str> {
        find(cursor::attributes(self.attributes), name)
    }

    /// An error at `part`, which is a slice of the text.
    pub(super) fn error_in(&self, part: &str, message: impl Into<String>) -> SyntaxError {
        SyntaxError::new(self.text, offset(self.text, part), message)
    }
}

/// A computation as written.
#[derive(Debug)]
pub(super) struct Body<'t> {
    pub name: &'t str,
    /// The sources of its instructions, end to end.
    pub source: &'t str,
    /// At least one. Each stands after those it names.
    pub instructions: Vec<Instruction<'t>>,
    pub root: usize,
    /// False if the root is only so by standing last.
    pub is_root_marked: bool,
    /// Whether one of its instructions does.
    pub updates_in_place: bool,
}

impl<'t> Body<'t> {
    pub fn operands<'a>(
        &'a self,
        instruction: &'a Instruction<'t>,
    ) -> impl ExactSizeIterator<Item = &'a Instruction<'t>> {
        instruction
            .operands
            .iter()
            .map(|&operand| &self.instructions[operand as usize])
    }
}

#[derive(Debug)]
pub(super) struct Instruction<'t> {
    /// All of it, with the space and comments before it and the remark that ends its line.
    pub source: &'t str,
    pub name: &'t str,
    pub shape: Arc<Shape<'t>>,
    pub opcode: &'t str,
    /// What the parentheses hold: operands, a literal or a parameter's number.
    pub arguments: &'t str,
    /// `, name=value` for each attribute.
    pub attribute_text: &'t str,
    /// Positions in the same computation.
    pub operands: SmallVec<[u32; 4]>,
    pub control_predecessors: SmallVec<[u32; 4]>,
    /// Positions in the module.
    pub callees: SmallVec<[u32; 4]>,
    /// Whether it has a channel or replica groups.
    pub communicates: bool,
    /// Its attributes, if it communicates and they are looked at often, or if it is implied.
    listed: Box<[(&'t str, &'t str)]>,
    /// Whether some control predecessors have the [`PLANNED_MARK`], and so are not listed.
    pub has_planned_edges: bool,
}

impl<'t> Instruction<'t> {
    /// One that has no text but its name.
    fn new(name: &'t str, shape: Arc<Shape<'t>>, opcode: &'t str) -> Self {
        Self {
            source: name,
            name,
            shape,
            opcode,
            arguments: "",
            attribute_text: &name[name.len()..],
            operands: SmallVec::new(),
            control_predecessors: SmallVec::new(),
            callees: SmallVec::new(),
            communicates: false,
            listed: Box::default(),
            has_planned_edges: false,
        }
    }

    /// Whether the text has it only as an operand such as `tuple#1`.
    pub fn is_implied(&self) -> bool {
        self.source.len() == self.name.len()
    }

    /// What stands between its name and its arguments, and between those and its attributes.
    pub fn around_arguments(&self) -> [&'t str; 2] {
        let start = offset(self.source, self.arguments);
        [
            &self.source[self.lead().len() + self.name.len()..start],
            &self.source[start + self.arguments.len()..self.attributes_start()],
        ]
    }

    pub fn attributes(&self) -> impl Iterator<Item = (&'t str, &'t str)> {
        match self.listed.is_empty() {
            false => Either::Left(self.listed.iter().copied()),
            true => Either::Right(cursor::attributes(self.attribute_text)),
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&'t str> {
        find(self.attributes(), name)
    }

    /// Whether an attribute is `true`.
    pub fn is_set(&self, flag: &str) -> bool {
        self.attribute(flag) == Some("true")
    }

    /// The attributes that bear on its result and name no other part of the module.
    pub fn settings(&self) -> impl Iterator<Item = (&'t str, &'t str)> {
        self.attributes().filter(|(name, _)| {
            !is_provenance(name)
                && *name != CONTROL_PREDECESSORS
                && !CALLEE_ATTRIBUTES.contains(name)
        })
    }

    /// For each callee, the attribute that names it.
    pub fn callee_roles(&self) -> Vec<&'t str> {
        let calls = self
            .attributes()
            .filter(|(name, _)| CALLEE_ATTRIBUTES.contains(name));
        calls
            .flat_map(|(name, value)| std::iter::repeat_n(name, entries(value).len()))
            .collect()
    }

    /// What stands before its name.
    pub fn lead(&self) -> &'t str {
        &self.source[..offset(self.source, self.name)]
    }

    /// `%`, in the dialect that has it.
    pub fn sigil(&self) -> &'static str {
        if self.lead().ends_with('%') { "%" } else { "" }
    }

    /// Where in its source the attributes begin.
    pub fn attributes_start(&self) -> usize {
        offset(self.source, self.attribute_text)
    }

    /// The comments that end its line.
    pub fn remark(&self) -> &'t str {
        &self.source[self.attributes_start() + self.attribute_text.len()..]
    }

    /// Whether XLA may put its result in the memory of an operand.
    pub fn updates_in_place(&self) -> bool {
        matches!(self.opcode, "dynamic-update-slice" | "scatter" | "sort")
    }

    /// The index of a `get-tuple-element`.
    pub fn tuple_index(&self) -> Option<u32> {
        (self.opcode == GET_TUPLE_ELEMENT).then(|| self.attribute("index")?.parse().ok())?
    }

    /// The number of a `parameter`.
    pub fn parameter_number(&self) -> Option<usize> {
        (self.opcode == "parameter").then(|| self.arguments.trim().parse().ok())?
    }

    /// The literal of a constant or the number of a parameter; otherwise empty.
    pub fn payload(&self) -> &'t str {
        if self.operands.is_empty() {
            self.arguments.trim()
        } else {
            ""
        }
    }

    /// Whether its result is the memory of its operands, so that it does no work.
    pub fn is_view(&self) -> bool {
        !self.operands.is_empty()
            && matches!(
                self.opcode,
                "bitcast"
                    | "tuple"
                    | "get-tuple-element"
                    | "opt-barrier"
                    | "add-dependency"
                    | "domain"
            )
    }

    /// Whether it runs its callees as part of the program, rather than inside one kernel.
    pub fn is_control_flow(&self) -> bool {
        matches!(self.opcode, "while" | "call" | "conditional")
    }
}

/// Whether an attribute only says where its instruction came from.
pub(super) fn is_provenance(attribute: &str) -> bool {
    matches!(attribute, "metadata" | "origin" | "statistics")
}

fn find<'t>(
    mut attributes: impl Iterator<Item = (&'t str, &'t str)>,
    wanted: &str,
) -> Option<&'t str> {
    attributes
        .find(|(name, _)| *name == wanted)
        .map(|(_, value)| value)
}
