//! Choosing the loops: the cheapest way through the program that stays under a limit.
//!
//! Tensors that cross from one loop to the next are whole, so each loop's memory is independent of
//! the others, and the choice is a shortest path.

use tightfit_core::internal::Band;

use super::{
    Banding,
    chain::{Chain, Footprint},
    survey::Survey,
};

const LONGEST_CHAIN: usize = 96;

/// Roughly how many bands may be looked at, so that compiling stays linear in the steps.
const EFFORT: usize = 40_000_000;

/// The last step of a loop is cut into at most this many bands.
const MOST_BANDS: usize = 1024;

/// The slowest pace of a loop's last step: a row in 64 trips.
const LEAST_ADVANCE: u32 = Band::ROW / 64;

/// A descent lowers its limit by at least one part in this many, so that its choices stay few.
const DESCENT_PARTS: u64 = 50;

/// One way to run the blocks from `start` up to some other.
#[derive(Clone, Copy)]
struct Candidate {
    start: usize,
    /// `None` for a block that runs whole.
    advance: Option<u32>,
    footprint: Footprint,
    cost: f64,
}

/// The loops of a whole program.
#[derive(Clone, Debug, Default)]
pub(in crate::compiler::planner) struct Choice {
    pub bandings: Vec<Banding>,
    /// The most memory in use at once, and the first block of the loop where that is.
    pub peak: u64,
    pub peak_block: usize,
    /// The lowest limit under which it would have been chosen.
    pub limit: u64,
    /// The estimated time, as a multiple of the fastest choice's.
    pub slowdown: f64,
}

pub(in crate::compiler::planner) struct Frontier {
    /// Those that end with each block.
    candidates: Vec<Vec<Candidate>>,
    total_cost: f64,
    /// What the fastest choice adds to that, which is zero or less.
    least_cost: f64,
}

impl Frontier {
    /// Leaves out loops that would on their own slow the program by more than `most_slowdown`.
    pub(in crate::compiler::planner) fn of(survey: &Survey<'_>, most_slowdown: f64) -> Self {
        let rows: usize = survey
            .layers
            .iter()
            .flatten()
            .map(|layer| layer.height.min(MOST_BANDS))
            .sum();
        let longest = (EFFORT / (16 * rows).max(1)).min(LONGEST_CHAIN);
        let most_cost = (most_slowdown - 1.0) * survey.total_cost;
        let ending_with = |time: usize| {
            let mut found = vec![Candidate {
                start: time,
                advance: None,
                footprint: Footprint::apart(survey.alone(time)),
                cost: 0.0,
            }];
            let height = survey.layers[time].as_ref().map_or(0, |layer| layer.height);
            let least = LEAST_ADVANCE.max((height / MOST_BANDS) as u32 * Band::ROW);
            let advances = (0..u32::BITS).map(|power| 1 << power);
            for advance in advances
                .filter(|&advance| advance >= least && ((advance / Band::ROW) as usize) < height)
            {
                let mut chain = Chain::new(survey, time + 1, advance);
                while chain.steps.len() < longest
                    && chain.extend().is_some()
                    && chain.extra_cost() - chain.next_saving() <= most_cost
                {
                    if !chain.dawdles() {
                        let (start, footprint, cost) =
                            (chain.steps.start, chain.footprint(), chain.extra_cost());
                        found.push(Candidate {
                            start,
                            advance: Some(advance),
                            footprint,
                            cost,
                        });
                    }
                }
            }
            found
        };
        let mut frontier = Self {
            candidates: (0..survey.layers.len()).map(ending_with).collect(),
            total_cost: survey.total_cost.max(1.0),
            least_cost: 0.0,
        };
        frontier.least_cost = frontier.shortest_paths(u64::MAX, 0)[survey.layers.len()].0;
        frontier
    }

    /// The lowest limit that can be met.
    fn least_limit(&self, caution: u64) -> u64 {
        let mut least = vec![0];
        for candidates in &self.candidates {
            let peaks = candidates.iter().map(|candidate| {
                candidate
                    .footprint
                    .bytes(caution)
                    .max(least[candidate.start])
            });
            least.push(peaks.min().unwrap_or(0));
        }
        least[self.candidates.len()]
    }

    /// For each number of blocks, the least cost of running them, and the last leg of that.
    fn shortest_paths(&self, limit: u64, caution: u64) -> Vec<(f64, Option<&Candidate>)> {
        let mut best = Vec::with_capacity(self.candidates.len() + 1);
        best.push((0.0, None));
        for candidates in &self.candidates {
            let mut least = (f64::INFINITY, None);
            for candidate in candidates {
                let total = best[candidate.start].0 + candidate.cost;
                if total < least.0 && candidate.footprint.bytes(caution) <= limit {
                    least = (total, Some(candidate));
                }
            }
            best.push(least);
        }
        best
    }

    fn cheapest(&self, limit: u64, caution: u64) -> Option<Choice> {
        let best = self.shortest_paths(limit, caution);
        let mut end = self.candidates.len();
        let mut choice = Choice {
            slowdown: 1.0 + (best[end].0 - self.least_cost) / self.total_cost,
            ..Choice::default()
        };
        while end > 0 && choice.slowdown.is_finite() {
            let Candidate {
                start,
                advance,
                footprint,
                ..
            } = *best[end].1?;
            choice.bandings.extend(advance.map(|advance| Banding {
                steps: start..end,
                advance,
            }));
            choice.limit = choice.limit.max(footprint.bytes(caution));
            if footprint.overlapped >= choice.peak {
                (choice.peak, choice.peak_block) = (footprint.overlapped, start);
            }
            end = start;
        }
        choice.bandings.reverse();
        choice.slowdown.is_finite().then_some(choice)
    }

    /// Ever smaller and slower choices, from the cheapest under `limit` down to the smallest.
    ///
    /// Each overlap moves a result a little below its input, and along a chain of them that adds up
    /// to more than any one loop needs. `caution` leaves room for it.
    pub(in crate::compiler::planner) fn descend(
        &self,
        limit: u64,
        caution: u64,
    ) -> impl Iterator<Item = Choice> {
        let least = self.least_limit(caution);
        std::iter::successors(self.cheapest(limit, caution), move |last| {
            let limit = (last.limit - last.limit / DESCENT_PARTS)
                .saturating_sub(1)
                .max(least);
            self.cheapest(limit, caution).filter(|_| last.limit > least)
        })
    }
}
