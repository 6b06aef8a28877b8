//! Plan files: a [`Plan`] and a version.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text::read_with;
use super::{Error, json, write_file};
use crate::Plan;

/// Which collectives of one graph travel together, and the order of everything.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "gradfuse plan file")]
pub(super) struct PlanRecord<'a> {
    /// The version of the format.
    #[schemars(extend("const" = 1))]
    gradfuse_plan: u32,
    #[serde(flatten)]
    plan: &'a Plan,
}

/// Reads a plan file. [`Plan::apply`] then checks it against its graph.
pub fn read_plan(path: impl AsRef<Path>) -> Result<Plan, Error> {
    read_with(path.as_ref(), parse_plan)
}

/// Parses the text of a plan file.
pub fn parse_plan(text: &str) -> Result<Plan, Error> {
    #[derive(Deserialize)]
    struct Versioned {
        gradfuse_plan: Option<Value>,
    }
    json::require_object("plan", text)?;
    json::check_version(
        "plan",
        "gradfuse_plan",
        json::parse::<Versioned>(text)?.gradfuse_plan.as_ref(),
    )?;
    json::parse(text)
}

/// Writes a plan file, as [`write_file`] does.
pub fn write_plan(path: impl AsRef<Path>, plan: &Plan) -> Result<(), Error> {
    write_file(path, plan_to_json(plan).as_bytes())
}

/// The text of a plan file.
pub fn plan_to_json(plan: &Plan) -> String {
    json::to_text(&PlanRecord {
        gradfuse_plan: json::VERSION,
        plan,
    })
}
