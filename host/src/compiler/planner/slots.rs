//! Giving each tensor of a finished schedule its place in the arena.

use super::{
    aligned,
    bands::Overlap,
    in_place, lanes,
    offsets::{self, Lifetime},
    reserved,
    stagger::{Effort, Request, Stagger, is_crowded, top_of},
};
use crate::{
    CompileOptions, OptLevel,
    compiler::{
        dim::Dim,
        program::{Program, Step},
    },
    placement::Goal,
};

/// How much harder placement tries when a budget is at stake.
const BUDGET_EFFORT: u64 = 10;

/// A size that depends on data has a worst case that no real run may come near, as when the square of
/// a count is taken. Beyond this, it is set aside only on request.
const MOST_SET_ASIDE: i64 = 1 << 30;

/// A stretch of the arena, used by one tensor or by several that overwrite each other.
pub(in crate::compiler) struct Slot {
    pub bytes: Dim,
    /// It starts here, or where the highest of those that it lies above ends.
    pub floor: u64,
    /// Slots alive at the same time. Naming them makes one plan right for all shapes.
    pub above: Vec<usize>,
}

pub(in crate::compiler) struct Arranged {
    pub program: Program,
    /// Each comes after those that it lies above.
    pub slots: Vec<Slot>,
    pub slot_of_tensor: Vec<usize>,
    /// The bytes of the arena in each region, the first of them first; empty if there are none.
    pub regions: Vec<u64>,
    /// At the lengths that it was arranged for. With regions, it includes the gaps at their ends.
    pub(super) top: u64,
}

impl Arranged {
    /// The size of the arena.
    pub(super) fn bytes(&self) -> u64 {
        if self.regions.is_empty() {
            self.top
        } else {
            self.regions.iter().sum()
        }
    }
}

/// What an arrangement is made for.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub options: &'a CompileOptions,
    /// Of each symbol.
    pub lengths: &'a [i64],
    /// The offsets at which one region ends and the next begins.
    pub borders: &'a [u64],
    /// Where the last region ends.
    pub capacity: u64,
}

impl Setting<'_> {
    /// The size of a slot in a program with junctions.
    fn changing(&self, bytes: &Dim) -> Dim {
        let (options, worst) = (self.options, bytes.bounds().limit());
        // Until it has been measured, and in a branch that is not taken, it may be less than nothing.
        let natural = bytes.greatest(&Dim::ZERO);
        let follows = bytes.depends_on_data()
            && worst.is_none_or(|worst| worst > MOST_SET_ASIDE)
            && !(options.has_limit() || options.io_in_arena);
        match follows {
            true => aligned(&natural, options.target),
            false => reserved(&natural, options.target),
        }
    }

    pub(super) fn size(&self, bytes: &Dim) -> u64 {
        let size = reserved(bytes, self.options.target).evaluate(self.lengths);
        size.map_or(u64::MAX, |bytes| bytes.max(0) as u64)
            .min(1 << 40)
    }
}

/// `goal` is a size at which to stop looking for a smaller one.
pub(super) fn arrange(
    mut program: Program,
    overlaps: &[Overlap],
    setting: Setting<'_>,
    goal: u64,
) -> Arranged {
    let options = setting.options;
    program.steps_mut().for_each(Step::simplify);
    if options.lanes.is_some() {
        lanes::fork_branches(&mut program);
    }
    let lifetimes = program.lifetimes();
    let groups = in_place::groups(&program, &lifetimes, options.opt_level > OptLevel::None);
    let mut group_of = vec![0; program.tensors.len()];
    for (index, group) in groups.iter().enumerate() {
        group.iter().for_each(|&tensor| group_of[tensor] = index);
    }
    let bytes = |group: usize| &program.tensors[groups[group][0]].bytes;
    let request = |(index, group): (usize, &Vec<usize>)| Request {
        first: lifetimes[group[0]][0],
        last: lifetimes[group[group.len() - 1]][1],
        bytes: setting.size(bytes(index)),
        traffic: 0,
        lets_in: None,
    };
    let mut requests: Vec<_> = groups.iter().enumerate().map(request).collect();
    let is_dynamic = program.is_dynamic();
    let slot = |group: usize, floor: u64, above: Vec<usize>| Slot {
        bytes: match is_dynamic {
            true => setting.changing(bytes(group)),
            false => reserved(bytes(group), options.target),
        },
        floor,
        above,
    };

    let is_plain = setting.borders.is_empty() && overlaps.is_empty();
    let mut floors;
    if is_plain || is_crowded(&requests) {
        let harder = if options.has_limit() {
            BUDGET_EFFORT
        } else {
            1
        };
        let goal = Goal {
            capacity: Some(goal),
            effort: Goal::QUICK.effort * harder,
        };
        let plain = requests.iter().map(
            |&Request {
                 first, last, bytes, ..
             }| Lifetime { first, last, bytes },
        );
        let plain: Vec<_> = plain.collect();
        let stacked = offsets::stack(&plain, goal);
        floors = offsets::floors(&plain, &stacked, setting.borders);
        if setting.borders.is_empty() {
            let (mut slots, mut slot_of_group) = (Vec::new(), vec![0; groups.len()]);
            for (group, above) in stacked {
                slot_of_group[group] = slots.len();
                slots.push(slot(group, 0, above));
            }
            return Arranged {
                program,
                slots,
                slot_of_tensor: group_of.iter().map(|&group| slot_of_group[group]).collect(),
                regions: Vec::new(),
                top: top_of(&requests, &floors),
            };
        }
    } else {
        for Overlap { under, over, gap } in overlaps {
            requests[group_of[under.index()]].lets_in = Some((group_of[over.index()], *gap));
        }
        for operand in program.steps().flat_map(Step::operands) {
            let moved =
                operand.layout.shape().iter().product::<Dim>() * operand.dtype.size() as i64;
            if let Some(id) = operand.tensor() {
                requests[group_of[id.index()]].traffic += setting.size(&moved);
            }
        }
        // A host without a budget compiles as it loads, and has more use for the time than the bytes.
        let is_hurried = !options.has_limit() && !options.target.is_microcontroller();
        let effort = if is_hurried {
            Effort::HURRIED
        } else {
            Effort::THOROUGH
        };
        floors = Stagger::new(&requests, setting.borders).search(goal, effort);
    }
    let top = top_of(&requests, &floors);
    let regions = close_gaps(&requests, &mut floors, setting.borders);
    let slots = floors
        .iter()
        .enumerate()
        .map(|(group, &floor)| slot(group, floor, Vec::new()))
        .collect();
    Arranged {
        program,
        slots,
        slot_of_tensor: group_of,
        regions,
        top,
    }
}

/// Moves each region down to where the last one's buffers end, and returns their sizes.
fn close_gaps(requests: &[Request], offsets: &mut [u64], borders: &[u64]) -> Vec<u64> {
    if borders.is_empty() {
        return Vec::new();
    }
    let locate = |offset: u64| {
        let region = borders.partition_point(|&border| border <= offset);
        (
            region,
            offset - region.checked_sub(1).map_or(0, |last| borders[last]),
        )
    };
    let mut sizes = vec![0; borders.len() + 1];
    for (request, &offset) in requests.iter().zip(&*offsets) {
        let (region, within) = locate(offset);
        sizes[region] = sizes[region].max(within + request.bytes);
    }
    for offset in offsets {
        let (region, within) = locate(*offset);
        *offset = sizes[..region].iter().sum::<u64>() + within;
    }
    sizes
}
