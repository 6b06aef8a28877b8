//! Generates graphs with no shape at all: any op on any earlier values.
//!
//! A graph is a list of recipes that pick their inputs by relative position, so every shorter or
//! simpler list is a valid graph too, and a failure shrinks to a few nodes.

use gradfuse_passes::ir::{
    CommKind, DType, Effect, Graph, GraphBuilder, Node, NodeId, Op, TensorType, Type, Value,
};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};

#[derive(Clone, Copy, Debug)]
enum Kind {
    Compute,
    Given(&'static str),
    View,
    TupleOp,
    Comm(CommKind),
    Fused(CommKind),
    /// The last collective once more.
    Repeat,
}

/// Legal, but seldom seen.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Quirk {
    EmptyTensor,
    Untimed,
    /// Even a parameter or a collective.
    Timed,
    /// Even a collective.
    View,
    /// Even an input.
    Barrier,
    BarrierOnItems,
    ReadsAnyValueWhole,
    MixesDtypes,
    Loss,
    NamedLikeABucket,
}

impl Quirk {
    const ALL: &[Self] = &[
        Self::EmptyTensor,
        Self::Untimed,
        Self::Timed,
        Self::View,
        Self::Barrier,
        Self::BarrierOnItems,
        Self::ReadsAnyValueWhole,
        Self::MixesDtypes,
        Self::Loss,
        Self::NamedLikeABucket,
    ];
}

const RULES: &[(&str, &str)] = &[
    ("group", "pairs"),
    ("reduce", "max"),
    ("reduce", "sum"),
    ("key", "x"),
];

#[derive(Clone, Debug)]
struct Recipe {
    kind: Kind,
    quirk: Option<Quirk>,
    inputs: Vec<Index>,
    after: Option<Index>,
    effect: Option<Effect>,
    rule: Option<(&'static str, &'static str)>,
    dtype: DType,
    log_rows: u32,
    time_us: u8,
    /// Picks the fusion id, the weight of a push or pull, and which items are taken.
    choice: u8,
    is_output: bool,
}

/// Graphs of up to `recipes` ops, not counting tuple items.
pub fn tangle(recipes: usize) -> impl Strategy<Value = Graph> {
    vec(recipe(), 1..=recipes).prop_map(|recipes| {
        let mut tangle = Tangle::default();
        tangle.push(Node::new("x", Op::Input, tensor(DType::F32, 64)), None);
        recipes.iter().for_each(|recipe| tangle.add(recipe));
        tangle.builder.finish().unwrap()
    })
}

fn kind() -> impl Strategy<Value = Kind> {
    let comm = prop_oneof![
        4 => Just(CommKind::AllReduce),
        2 => Just(CommKind::AllGather),
        1 => Just(CommKind::ReduceScatter),
        1 => Just(CommKind::PullWeight),
        1 => Just(CommKind::PushWeight),
    ];
    prop_oneof![
        8 => Just(Kind::Compute),
        9 => comm.clone().prop_map(Kind::Comm),
        2 => select(&["Parameter", "Parameter", "Input", "Constant"]).prop_map(Kind::Given),
        1 => Just(Kind::View),
        1 => Just(Kind::TupleOp),
        2 => comm.prop_map(Kind::Fused),
        2 => Just(Kind::Repeat),
    ]
}

prop_compose! {
    fn recipe()(
        kind in kind(),
        quirk in weighted(0.15, select(Quirk::ALL)),
        inputs in vec(any::<Index>(), 1..=3),
        after in weighted(0.12, any::<Index>()),
        effect in weighted(0.08, select(&[Effect::Random, Effect::Barrier])),
        rule in weighted(0.15, select(RULES)),
        dtype in select(&[DType::F32, DType::F32, DType::F32, DType::Bf16]),
        (log_rows, time_us, choice) in (2..12u32, 0..100u8, 0..16u8),
        is_output in any::<bool>(),
    ) -> Recipe {
        Recipe { kind, quirk, inputs, after, effect, rule, dtype, log_rows, time_us, choice, is_output }
    }
}

fn tensor(dtype: DType, rows: u64) -> Type {
    TensorType::new(dtype, &[rows, 3]).unwrap().into()
}

#[derive(Default)]
struct Tangle {
    builder: GraphBuilder,
    all: Vec<NodeId>,
    tensors: Vec<(NodeId, TensorType)>,
    last_collective: Option<Node>,
}

impl Tangle {
    fn add(&mut self, recipe: &Recipe) {
        let mut node = self.node(recipe);
        if node.comm().is_some() && !node.is_fused() {
            self.last_collective = Some(node.clone());
        }
        node.name = format!("n{}", self.all.len()).into();
        node.after
            .extend(recipe.after.map(|leader| *leader.get(&self.all)));
        node.effect = recipe
            .effect
            .filter(|_| !node.inputs.is_empty())
            .unwrap_or_default();
        match recipe.quirk {
            Some(Quirk::Untimed) => node.time_us = None,
            Some(Quirk::Timed) => node.time_us = Some(recipe.time_us.into()),
            Some(Quirk::View) => node.view = !node.inputs.is_empty(),
            Some(Quirk::Barrier) => node.effect = Effect::Barrier,
            Some(Quirk::ReadsAnyValueWhole) if matches!(node.op, Op::Opaque(_)) => {
                node.inputs[0] = *recipe.inputs[0].get(&self.all);
            }
            Some(Quirk::NamedLikeABucket) => {
                node.name = format!("bucket.{}", self.all.len()).into()
            }
            _ => {}
        }
        let parts = node.ty.as_tuple().map_or(0, <[Type]>::len);
        let id = self.push(node, recipe.quirk);
        if recipe.is_output && (parts == 0 || recipe.choice == 15) {
            self.builder.output(id);
        }
        // Now and then an item is missing, taken twice, or has an ordering edge.
        let items =
            usize::from(recipe.choice == 14)..parts + usize::from(recipe.choice == 13 && parts > 0);
        for index in items.map(|index| index % parts) {
            let ty = self.builder.type_of(id).parts()[index].clone();
            let mut item = Node::new(
                format!("n{}", self.all.len()),
                Op::TupleGetItem(index as u32),
                ty,
            );
            item.inputs.push(id);
            if recipe.quirk == Some(Quirk::BarrierOnItems) {
                item.effect = Effect::Barrier;
            }
            item.after
                .extend((recipe.choice == 12).then(|| *recipe.inputs[0].get(&self.all)));
            let item = self.push(item, recipe.quirk);
            if recipe.is_output {
                self.builder.output(item);
            }
        }
    }

    fn node(&self, recipe: &Recipe) -> Node {
        let rows = u64::from(recipe.quirk != Some(Quirk::EmptyTensor)) << recipe.log_rows;
        let ty = tensor(recipe.dtype, rows);
        // Counted from the end, so that shrinking keeps neighbours together.
        let pick =
            |index: &Index| &self.tensors[self.tensors.len() - 1 - index.index(self.tensors.len())];
        let picked: Vec<_> = recipe.inputs.iter().map(pick).collect();
        let compute = |op: &str, ty| Node {
            inputs: picked.iter().map(|(id, _)| *id).collect(),
            time_us: Some(recipe.time_us.into()),
            ..Node::new("", Op::from_name(op), ty)
        };
        match (recipe.kind, &self.last_collective) {
            (Kind::Repeat, Some(last)) => last.clone(),
            (Kind::Compute | Kind::Repeat, _) => compute("op", ty),
            (Kind::Given(op), _) => Node::new("", Op::from_name(op), ty),
            (Kind::View, _) => Node {
                view: true,
                ..compute("reshape", ty)
            },
            (Kind::TupleOp, _) => compute("split", Type::tuple([ty, tensor(DType::F32, 4)])),
            (Kind::Comm(kind), _) => collective(kind, &picked[..1], false, recipe),
            (Kind::Fused(kind), _) => collective(kind, &picked, true, recipe),
        }
    }

    fn push(&mut self, node: Node, quirk: Option<Quirk>) -> NodeId {
        let tensor = node.ty.as_tensor().cloned();
        let added = self.builder.push(node);
        let id = if quirk == Some(Quirk::Loss) {
            added.loss().id()
        } else {
            added.id()
        };
        self.all.push(id);
        self.tensors.extend(tensor.map(|tensor| (id, tensor)));
        id
    }
}

fn collective(
    kind: CommKind,
    operands: &[&(NodeId, TensorType)],
    fused: bool,
    recipe: &Recipe,
) -> Node {
    let rows = |ty: &TensorType| ty.dims()[0];
    let alike = operands.iter().filter(|(_, ty)| {
        ty.dtype() == operands[0].1.dtype() || recipe.quirk == Some(Quirk::MixesDtypes)
    });
    let divides = alike.clone().all(|(_, ty)| rows(ty).is_multiple_of(2));
    let kind = if kind == CommKind::ReduceScatter && !divides {
        CommKind::AllReduce
    } else {
        kind
    };
    let mut results = alike.clone().map(|(_, ty)| match kind {
        CommKind::AllGather => tensor(ty.dtype(), rows(ty) * 2),
        CommKind::ReduceScatter => tensor(ty.dtype(), rows(ty) / 2),
        CommKind::PushWeight if recipe.choice > 7 => Type::unit(),
        _ => ty.clone().into(),
    });
    let ty = if fused {
        Type::tuple(results)
    } else {
        results.next().unwrap()
    };
    let mut node = Node {
        inputs: alike.map(|(id, _)| *id).collect(),
        ..Node::new("", Op::Comm(kind), ty)
    };
    node.attrs = recipe.rule.into_iter().collect();
    node.attrs.set("fusion", recipe.choice % 3);
    if kind.is_server_op() {
        let indices =
            (0..node.inputs.len()).map(|operand| usize::from(recipe.choice % 2) + operand);
        let names = indices.clone().map(|index| format!("w{index}"));
        if fused {
            node.attrs.set("names", Value::from_iter(names));
            node.attrs.set("indices", Value::from_iter(indices));
        } else {
            node.attrs.set("name", names.collect::<String>());
            node.attrs.set("index", recipe.choice % 2);
        }
    }
    node
}
