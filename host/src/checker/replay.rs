//! One replay of a schedule, at particular shapes.

mod junctions;
mod memory;
mod ports;
mod races;
mod steps;

use std::collections::{HashMap, HashSet};

use tightfit_core::{
    Image, Plan,
    internal::{Block, Section, Source},
};

use self::races::Access;
use super::{
    paths::{Path, Stop},
    ranges::Ranges,
    rolling::Rolling,
    tenants::Tenants,
};
use crate::Result;

struct Replay<'a> {
    image: Image<'a>,
    /// The sizes, as the last junction left them.
    table: Vec<i64>,
    names: Vec<&'a str>,
    /// Where in the arena one region ends and the next begins.
    borders: Vec<usize>,
    input_bytes: Vec<usize>,
    output_bytes: Vec<usize>,
    /// The addresses that hold each tensor's own values now.
    held: HashMap<Source, Ranges>,
    /// Those of them that are in the arena, by the outlines of what they hold.
    tenants: Tenants,
    /// Tensors written through a view whose gaps were not tracked.
    blurred: HashSet<Source>,
    /// The rows in each rolling buffer.
    rows: HashMap<Source, Rolling>,
    /// The last step to overwrite part of each tensor.
    overwritten_by: HashMap<Source, &'a str>,
    /// How many rows have been folded into each result that still lacks some.
    folded: HashMap<Source, usize>,
    accesses: Vec<Access<'a>>,
    /// The tensors that outlived the last assignment. A later trip may write them again.
    kept: HashSet<Source>,
    /// Those that have been written while they were kept.
    variables: HashSet<Source>,
}

pub(super) fn replay(path: &Path<'_>) -> Result<()> {
    let first = Plan::new(path.image, &path.table);
    let mut replay = Replay::new(path.image, &first)?;
    replay.begin(&first)?;
    path.walk(|stop, plan| match stop {
        Stop::Steps(block) => replay.block(&block, plan),
        Stop::Assigned(assignment) => replay.assignment(&assignment, plan),
        Stop::LeftLoop => replay.leave_loop(),
    })?;
    replay.finish(&first)
}

impl<'a> Replay<'a> {
    fn new(image: Image<'a>, plan: &Plan<'_>) -> Result<Self> {
        let regions = image.header().region_bytes(image.program());
        let border = |region: usize| {
            regions[region..]
                .iter()
                .try_fold(plan.arena_bytes().ok()?, |end, &bytes| {
                    end.checked_sub(bytes)
                })
        };
        Ok(Self {
            borders: (1..regions.len())
                .filter(|&region| regions[region] > 0)
                .filter_map(border)
                .collect(),
            image,
            table: plan.values().to_vec(),
            kept: HashSet::new(),
            variables: HashSet::new(),
            names: image.list(Section::TensorNames).iter().collect(),
            input_bytes: image
                .inputs()
                .map(|port| plan.bytes(&port))
                .collect::<Result<_, _>>()?,
            output_bytes: image
                .outputs()
                .map(|port| port.slot().map_or_else(|| plan.bytes(&port), |_| Ok(0)))
                .collect::<Result<_, _>>()?,
            held: HashMap::new(),
            tenants: Tenants::default(),
            blurred: HashSet::new(),
            rows: HashMap::new(),
            overwritten_by: HashMap::new(),
            folded: HashMap::new(),
            accesses: Vec::new(),
        })
    }

    fn plan(&self) -> Plan<'_> {
        Plan::new(self.image, &self.table)
    }

    fn block(&mut self, block: &Block<'a>, plan: &Plan<'_>) -> Result<()> {
        let (trips, is_fork) = match *block {
            Block::Loop { trips, .. } => (plan.size(trips)?, false),
            _ => (1, true),
        };
        for trip in 0..trips {
            for (lane, record) in block.steps() {
                self.step(&plan.step(&record)?, trip, is_fork.then_some(lane))?;
            }
        }
        self.accesses.clear();
        Ok(())
    }
}
