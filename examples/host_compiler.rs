//! A compiler that keeps its own IR: it describes a step to gradfuse, and follows the plan.
//!
//! Run it with `cargo run --example host_compiler`.

use std::error::Error;

use Instruction::{Kernel, SumOverRanks};
use gradfuse::ir::{Graph, GraphBuilder, NodeId, VerifyError};
use gradfuse::partition::Auto;
use gradfuse::{Options, Plan, Step, formats};

/// An instruction of the host. Its result is the register numbered by its place in the program.
enum Instruction {
    /// The registers it reads, the floats it writes and its time in microseconds.
    Kernel(Vec<usize>, u64, f64),
    SumOverRanks(usize),
}

/// The backward pass of six layers that narrow towards the input.
fn backward_pass() -> Vec<Instruction> {
    let mut program = vec![Kernel(vec![], 1 << 16, 40.0)];
    for layer in 0..6 {
        let flow = program.len() - 1;
        program.push(Kernel(vec![flow], 1 << (19 - layer), 40.0));
        program.push(SumOverRanks(flow + 1));
        program.push(Kernel(vec![flow], 1 << 16, 40.0));
    }
    program
}

/// One node for each instruction, so that a node's id is its register. Kernels stay opaque.
fn describe(program: &[Instruction]) -> Result<Graph, VerifyError> {
    let mut b = GraphBuilder::new("backward");
    for (register, instruction) in program.iter().enumerate() {
        let name = format!("r{register}");
        match instruction {
            Kernel(reads, floats, time_us) => {
                let inputs: Vec<_> = reads.iter().copied().map(NodeId::new).collect();
                let ty = format!("f32[{floats}]");
                b.op(name, "kernel", &inputs, &*ty).time_us(*time_us)
            }
            SumOverRanks(read) => b.all_reduce(name, NodeId::new(*read)).output(),
        };
    }
    b.finish()
}

/// The host's code for the plan: its kernels in the plan's order, and one call for each bucket.
fn emit(graph: &Graph, plan: &Plan) {
    for &step in &plan.order {
        match step {
            Step::Node(id) => println!("launch r{}", id.index()),
            Step::Bucket(id) => {
                let (buffer, bucket) = (id.index(), &plan.buckets[id]);
                for member in &bucket.members {
                    let source = graph[member.node].inputs[0].index();
                    println!("  pack r{source} at buffer{buffer} + {}", member.offset);
                }
                println!("  start the sum of buffer{buffer}");
            }
        }
    }
    println!("wait for all buffers");
}

fn main() -> Result<(), Box<dyn Error>> {
    let graph = describe(&backward_pass())?;
    let options = Options::for_link(formats::read_link("200Gbit/s,100us")?);
    // `fuse` has the checker confirm the plan; this host has no use for the rewritten graph.
    let plan = gradfuse::fuse(&graph, &Auto, &options)?.plan;
    emit(&graph, &plan);

    let before_us = gradfuse::cost::simulate(&graph, &options.costs).step_us;
    let (after_us, bound_us) = (plan.prediction.step_us, plan.lower_bound_us);
    println!("simulated: {before_us:.0} us before, {after_us:.0} us now, {bound_us:.0} us at best");
    Ok(())
}
