//! `gradfuse fuse`: read, plan, rewrite, check, write.

use std::path::Path;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::json;

use super::args::{Dump, FuseArgs};
use super::input::{self, Input};
use super::notes;
use super::outputs::{self, Outputs};
use super::stages::{Stages, side_by_side};
use super::summary::{NO_COLLECTIVES, Summary, link_lines, note_lines};
use super::tables::fusion_id_table;
use crate::compare::{self, Outcome};
use crate::cost::simulate;
use crate::formats::graph::stream_graph;
use crate::formats::{LinkSource, parse_graph, parse_plan, plan_to_json};
use crate::hlo::FusedComputation;
use crate::ir::Graph;
use crate::mindspore::{FusionRule, is_forward_graph, label_mirrors};
use crate::report::Report;
use crate::{
    Error, Fused, Optimality, Options, Plan, Planner, Prediction, Strategy, check, rewrite,
};

pub fn run(args: &FuseArgs) -> Result<()> {
    refuse_overwriting(args)?;
    let strategy = args.strategy.build()?;
    let options = input::options(&args.options)?;
    let stages = Stages::new(args.timings, &args.print_after);
    let input = stages.run("read", || Input::read(&args.graph))?;
    let mut job = Job {
        args,
        strategy,
        options,
        stages,
        input,
    };
    if job.input.is_hlo {
        return job.fuse_module();
    }
    let graph = job.stages.run("parse", || job.input.parse(parse_graph))?;
    job.input.text = String::new();
    job.stages.dump(Dump::Read, || &graph);
    match args.strategy.fusion_rule()? {
        Some(rule) if is_forward_graph(&graph) => job.label_mirrors(&graph, rule.as_ref()),
        _ => job.fuse_graph(&graph),
    }
}

/// No output may replace another output or an input, but the rewritten graph may replace its own.
fn refuse_overwriting(args: &FuseArgs) -> Result<()> {
    let links = args.options.link.iter();
    let links = links.chain(args.options.group_links.iter().map(|(_, link)| link));
    let link_files = links.filter_map(|link| match link {
        LinkSource::Named(name) => Some(Path::new(name)).filter(|path| path.is_file()),
        LinkSource::Given(_) => None,
    });
    let graph = args.graph.as_path();
    let result = args.output.as_deref();
    let side_outputs = [&args.report, &args.trace, &args.picture, &args.save_plan];
    let side_outputs = side_outputs.into_iter().filter_map(Option::as_deref);
    outputs::require_apart([graph], side_outputs.clone())?;
    outputs::require_apart(
        link_files.chain(args.plan.as_deref()),
        side_outputs.chain(result),
    )
}

struct Job<'a> {
    args: &'a FuseArgs,
    strategy: Box<dyn Strategy>,
    options: Options,
    stages: Stages<'a>,
    input: Input,
}

impl Job<'_> {
    fn fuse_graph(&self, graph: &Graph) -> Result<()> {
        let planner = self.pass("analyse", || Planner::new(graph, &self.options))?;
        self.stages
            .dump(Dump::Analyse, || planner.allreduce_graph());
        let transfers = planner.allreduce_graph().transfers();
        let fuse = || match &self.args.plan {
            Some(path) => self.apply_saved_plan(path, &planner),
            None => self.plan_and_apply(&planner),
        };
        let (fused, (peers, mut notes)) = side_by_side(fuse, || {
            let notes = notes::on_file(graph, !transfers.is_empty());
            (self.peers(&planner), notes)
        });
        let fused = fused?;
        notes.extend(notes::on_costs(transfers, &fused.plan, &self.options.costs));

        let mut outputs = Outputs::default();
        self.stages.run("write", || {
            outputs.add(self.args.output.as_deref(), |out| {
                stream_graph(&fused.graph, out)
            })
        })?;
        outputs.add_text(self.args.save_plan.as_deref(), || plan_to_json(&fused.plan))?;
        self.add_reports(&mut outputs, graph, &fused)?;
        let summary = Summary {
            graph,
            runs: 1,
            plan: &fused.plan,
            peers,
            notes,
        };
        self.finish(outputs, &[summary], &[])
    }

    fn plan_and_apply(&self, planner: &Planner<'_>) -> Result<Fused> {
        let before = planner.allreduce_graph().graph();
        let plan = self.pass("plan", || planner.plan(self.strategy.as_ref()))?;
        self.stages.dump(Dump::Plan, || plan_to_json(&plan));
        let graph = self.pass("rewrite", || rewrite(before, &plan))?;
        self.stages.dump(Dump::Rewrite, || &graph);
        self.pass("check", || Ok(check(before, &graph)?))?;
        Ok(Fused { graph, plan })
    }

    fn apply_saved_plan(&self, path: &Path, planner: &Planner<'_>) -> Result<Fused> {
        let saved = Input::read(path)?;
        let plan = saved.parse(parse_plan)?;
        self.stages.dump(Dump::Plan, || plan_to_json(&plan));
        let graph = self
            .stages
            .run("apply", || plan.apply(planner.allreduce_graph().graph()));
        let graph = graph.map_err(|error| {
            saved.fault(format_args!(
                "cannot be applied to {}: {error}",
                self.input.name
            ))
        })?;
        self.stages.dump(Dump::Rewrite, || &graph);
        let plan = self.restated(plan, &graph, planner);
        Ok(Fused { graph, plan })
    }

    /// A saved plan's times are for the costs that it was made with, which may not be today's.
    fn restated(&self, mut plan: Plan, after: &Graph, planner: &Planner<'_>) -> Plan {
        let step = simulate(after, &self.options.costs);
        let spans = after
            .nodes()
            .iter()
            .zip(&step.spans)
            .filter(|(node, _)| node.comm().is_some());
        plan.buckets
            .iter_mut()
            .zip(spans)
            .for_each(|(bucket, (_, &span))| bucket.span = span);
        if (step.step_us - plan.prediction.step_us).abs() > step.step_us * 1e-9 {
            plan.optimality = Optimality::Unproven;
            plan.strategy = "saved plan".into();
        }
        plan.lower_bound_us = planner.lower_bound_us().min(step.step_us);
        plan.prediction = Prediction {
            step_us: step.step_us,
            compute_us: step.compute_us,
            peak_bytes: step.peak_bytes,
            ..plan.prediction
        };
        plan
    }

    fn fuse_module(&self) -> Result<()> {
        let args = self.args;
        ensure!(
            args.plan.is_none() && args.save_plan.is_none(),
            self.input
                .fault("plans are saved and applied for graph files only, not for HLO")
        );
        let module = self.stages.run("parse", || self.input.module())?;
        let fused = self.stages.run("fuse", || {
            module.fuse(self.strategy.as_ref(), &self.options)
        });
        let fused = fused.map_err(|error| self.input.fault(error))?;
        let mut summaries: Vec<_> = self.stages.run("compare", || {
            fused
                .computations
                .iter()
                .map(|one| self.summarize(one))
                .try_collect()
        })?;

        let mut outputs = Outputs::default();
        self.stages.run("write", || {
            outputs.add(args.output.as_deref(), |out| {
                out.write_all(fused.text.as_bytes())
            })
        })?;
        if args.wants_report() {
            let weight = |one: &FusedComputation| {
                one.before.runs as f64 * one.fused.plan.prediction.exposed_us()
            };
            let worst = fused
                .computations
                .iter()
                .position_max_by(|a, b| weight(a).total_cmp(&weight(b)));
            let worst =
                worst.ok_or_else(|| self.input.fault("it has no collectives to report on"))?;
            if summaries.len() > 1 {
                summaries[worst]
                    .notes
                    .push("what is drawn is this computation, which exposes the most time".into());
            }
            self.add_reports(
                &mut outputs,
                &fused.computations[worst].before.graph,
                &fused.computations[worst].fused,
            )?;
        }
        self.finish(outputs, &summaries, &fused.notes)
    }

    fn summarize<'f>(&self, computation: &'f FusedComputation) -> Result<Summary<'f>> {
        let (graph, plan) = (&computation.before.graph, &computation.fused.plan);
        let planner = Planner::new(graph, &self.options)?;
        self.stages.dump(Dump::Read, || graph);
        self.stages
            .dump(Dump::Analyse, || planner.allreduce_graph());
        self.stages.dump(Dump::Plan, || plan_to_json(plan));
        self.stages.dump(Dump::Rewrite, || &computation.fused.graph);
        let transfers = planner.allreduce_graph().transfers();
        let notes = notes::on_costs(transfers, plan, &self.options.costs);
        Ok(Summary {
            graph,
            runs: computation.before.runs,
            plan,
            peers: self.peers(&planner),
            notes,
        })
    }

    fn label_mirrors(&self, graph: &Graph, rule: &dyn FusionRule) -> Result<()> {
        let args = self.args;
        let needs_plan = args.wants_report() || args.save_plan.is_some();
        ensure!(
            !needs_plan,
            self.input.fault(
                "a forward graph gets fusion ids, so there is no plan to save, report or trace"
            )
        );
        let labelled = self.pass("label", || label_mirrors(graph, rule, &self.options))?;
        self.stages.dump(Dump::Rewrite, || &labelled.graph);
        let mut outputs = Outputs::default();
        self.stages.run("write", || {
            outputs.add(args.output.as_deref(), |out| {
                stream_graph(&labelled.graph, out)
            })
        })?;
        let summary = match args.json {
            true => outputs::json(&json!({"fusion_ids": labelled.ids}))?,
            false => format!(
                "A forward graph, so its Mirrors get fusion ids:\n{}",
                fusion_id_table(&labelled.ids, args.all)
            ),
        };
        self.commit(outputs, &summary)
    }

    fn pass<T>(&self, stage: &'static str, pass: impl FnOnce() -> Result<T, Error>) -> Result<T> {
        self.stages
            .run(stage, pass)
            .map_err(|error| self.input.fault(error))
    }

    fn peers(&self, planner: &Planner<'_>) -> Vec<Outcome> {
        if self.args.quiet {
            Vec::new()
        } else {
            compare::peers(planner, Some(&self.args.strategy))
        }
    }

    fn add_reports<'o>(
        &'o self,
        outputs: &mut Outputs<'o>,
        before: &'o Graph,
        fused: &'o Fused,
    ) -> Result<()> {
        let Fused { graph: after, plan } = fused;
        let forms = [
            ("report", &self.args.report, Report::html as fn(&_) -> _),
            ("trace", &self.args.trace, Report::trace),
            ("picture", &self.args.picture, Report::svg),
        ];
        forms.into_iter().try_for_each(|(stage, path, form)| {
            let text = move || form(&Report::new(before, after, plan, &self.options));
            outputs.add_text(path.as_deref(), move || self.stages.run(stage, text))
        })
    }

    fn finish(
        &self,
        outputs: Outputs<'_>,
        summaries: &[Summary<'_>],
        notes: &[String],
    ) -> Result<()> {
        let costs = &self.options.costs;
        let estimated = self.input.is_hlo
            || summaries
                .iter()
                .any(|summary| summary.plan.prediction.estimated_times);
        let summary = if self.args.json {
            outputs::json(&json!({
                "link": costs.link.name,
                "device": estimated.then_some(costs.device.name),
                "graphs": summaries.iter().map(Summary::record).collect_vec(),
                "notes": notes,
            }))?
        } else if summaries.is_empty() {
            format!("{NO_COLLECTIVES}{}", note_lines(notes))
        } else {
            let sections = summaries.iter().map(|summary| summary.text(self.args.all));
            link_lines(costs, self.args.options.link.is_none(), estimated)
                + &sections.collect::<String>()
                + &note_lines(notes)
        };
        self.commit(outputs, &summary)
    }

    fn commit(&self, outputs: Outputs<'_>, summary: &str) -> Result<()> {
        self.stages.finish();
        self.stages.run("commit", || {
            outputs.commit(if self.args.quiet { "" } else { summary })
        })
    }
}
