//! Stands in for HLO until that module exists.
#![allow(dead_code)]
pub mod hlo {
    use crate::{Fused, Options, Strategy, cost::Device, ir::Graph};
    pub struct Module<'a>(&'a str);
    pub struct Computation {
        pub name: String,
        pub runs: u64,
        pub graph: Graph,
    }
    pub struct FusedComputation {
        pub before: Computation,
        pub fused: Fused,
    }
    pub struct FusedModule {
        pub text: String,
        pub computations: Vec<FusedComputation>,
    }
    const NOT_YET: &str = "HLO is not read yet";
    impl Module<'_> {
        pub fn parse(_: &str) -> Result<Module<'_>, &'static str> {
            Err(NOT_YET)
        }
        pub fn computations(&self, _: &Device) -> Result<Vec<Computation>, &'static str> {
            Err(NOT_YET)
        }
        pub fn fuse(&self, _: &dyn Strategy, _: &Options) -> Result<FusedModule, &'static str> {
            Err(NOT_YET)
        }
    }
    pub fn check(_: &Module, _: &Module) -> Result<(), &'static str> {
        Err(NOT_YET)
    }
}
