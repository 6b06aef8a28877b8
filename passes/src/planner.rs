//! The way from a graph to a checked rewrite.

use crate::analysis::AllreduceGraph;

use crate::cost::simulator::step_us;
use crate::cost::{CostModel, memory};
use crate::ir::Graph;
use crate::plan::{Optimality, Plan, Prediction, assemble};
use crate::schedule::Schedule;
use crate::{Error, Options, Strategy};

/// Steps that differ by less than this share count as equal.
pub(crate) const TIE: f64 = 0.001;

/// A rewritten and checked graph, and the plan that made it.
#[derive(Clone, Debug)]
pub struct Fused {
    /// The rewritten graph.
    pub graph: Graph,
    /// The plan, in the ids of the input.
    pub plan: Plan,
}

/// Plans, rewrites and checks `graph`.
pub fn fuse(graph: &Graph, strategy: &dyn Strategy, options: &Options) -> Result<Fused, Error> {
    let plan = plan(graph, strategy, options)?;
    Ok(Fused {
        graph: plan.apply(graph)?,
        plan,
    })
}

/// Plans `graph`, and leaves applying the plan to the caller.
pub fn plan(graph: &Graph, strategy: &dyn Strategy, options: &Options) -> Result<Plan, Error> {
    Planner::new(graph, options)?.plan(strategy)
}

/// One graph, analysed once, for trying several strategies on it.
#[derive(Debug)]
pub struct Planner<'g> {
    graph: AllreduceGraph<'g>,
    options: &'g Options,
}

impl<'g> Planner<'g> {
    /// Analyses `graph`, unless an option is out of range.
    pub fn new(graph: &'g Graph, options: &'g Options) -> Result<Self, Error> {
        options.validate()?;
        Ok(Self {
            graph: AllreduceGraph::build(graph, options),
            options,
        })
    }

    /// What strategies see of the graph.
    pub fn allreduce_graph(&self) -> &AllreduceGraph<'g> {
        &self.graph
    }

    /// A simulated step time that no legal plan can beat.
    pub fn lower_bound_us(&self) -> f64 {
        self.graph.transfers().lower_bound_us()
    }

    /// The plan of `strategy`.
    pub fn plan(&self, strategy: &dyn Strategy) -> Result<Plan, Error> {
        let transfers = self.graph.transfers();
        let partition = strategy.partition(&self.graph, self.options)?;
        let best_cuts_us = partition.best_cuts_us();
        let schedule = partition.schedule(transfers, self.options)?;
        let prediction = self.simulate(&schedule);
        // Where the two meet, rounding could leave the bound a hair above the step.
        let bound_us = self.lower_bound_us();
        let bound_us = if bound_us <= prediction.step_us * (1.0 + 1e-9) {
            bound_us.min(prediction.step_us)
        } else {
            bound_us
        };
        let reaches = |goal_us: f64| prediction.step_us <= goal_us * (1.0 + TIE);
        let optimality = match best_cuts_us {
            _ if reaches(bound_us) => Optimality::Optimal,
            Some(cuts_us) if reaches(cuts_us) => Optimality::BestCuts,
            _ => Optimality::Unproven,
        };
        let plan = assemble(
            transfers,
            &schedule,
            self.options,
            strategy.name(),
            prediction,
            bound_us,
        )?;
        Ok(Plan { optimality, ..plan })
    }

    /// Only the prediction of that plan, which is quicker to get.
    pub fn predict(&self, strategy: &dyn Strategy) -> Result<Prediction, Error> {
        let partition = strategy.partition(&self.graph, self.options)?;
        Ok(self.simulate(&partition.schedule(self.graph.transfers(), self.options)?))
    }

    fn simulate(&self, schedule: &Schedule) -> Prediction {
        let transfers = self.graph.transfers();
        Prediction {
            step_us: step_us(&transfers.work, schedule, 1.0),
            compute_us: transfers.compute_us(),
            collectives: schedule.buckets.len(),
            peak_bytes: memory::peak(&transfers.work, schedule),
            memory_limit_bytes: transfers.memory_limit(self.options),
            estimated_times: CostModel::estimates_times_of(transfers.graph()),
        }
    }
}
