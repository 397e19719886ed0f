//! Offsets for buffers that may lie partly over each other, or must keep inside regions.
//!
//! Buffers are dropped one by one into the lowest place that will have them, and the order of
//! dropping is improved by a seeded local search.

use std::cmp::Reverse;

/// How long the search goes on.
#[derive(Clone, Copy)]
pub(super) struct Effort {
    /// Roughly how many pairs of buffers it may look at.
    pairs: usize,
    /// It leaves an order after this many moves for each buffer have gained nothing.
    patience: usize,
}

impl Effort {
    pub(super) const THOROUGH: Self = Self {
        pairs: 3_000_000,
        patience: usize::MAX,
    };
    pub(super) const HURRIED: Self = Self {
        pairs: Self::THOROUGH.pairs / 16,
        patience: 8,
    };
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub first: usize,
    pub last: usize,
    pub bytes: u64,
    /// The bytes that steps move to and from it.
    pub traffic: u64,
    /// A buffer that may start this many bytes after this one does, and not only after its end.
    pub lets_in: Option<(usize, u64)>,
}

pub(super) struct Stagger<'a> {
    requests: &'a [Request],
    neighbours: Vec<Vec<usize>>,
    /// The offsets at which one region ends and the next begins.
    borders: &'a [u64],
}

/// An order of dropping, and where it leaves each buffer.
#[derive(Default)]
struct Pile {
    order: Vec<usize>,
    /// Each buffer's position in the order.
    ranks: Vec<usize>,
    offsets: Vec<u64>,
    /// Those that may no longer rest where they would fall.
    is_loose: Vec<bool>,
    /// Kept for its memory: the highest offset that passes under each, and the lowest that clears it.
    obstacles: Vec<(i64, u64)>,
}

/// The pairs of buffers that are alive together, and the most that are worth listing: beyond that,
/// the list would grow as the square of the steps.
pub(in crate::compiler) fn crowding(lifetimes: impl Iterator<Item = [usize; 2]>) -> [usize; 2] {
    const PAIRS_PER_BUFFER: usize = 64;
    let mut lifetimes: Vec<_> = lifetimes.collect();
    lifetimes.sort_unstable();
    let born_during = |(index, &[_, last]): (usize, &[usize; 2])| {
        lifetimes[index + 1..].partition_point(|&[first, _]| first <= last)
    };
    let pairs = lifetimes.iter().enumerate().map(born_during);
    let most = Effort::THOROUGH.pairs + PAIRS_PER_BUFFER * lifetimes.len();
    [pairs.fold(0, usize::saturating_add), most]
}

pub(super) fn is_crowded(requests: &[Request]) -> bool {
    let [pairs, most] = crowding(requests.iter().map(|request| [request.first, request.last]));
    pairs > most
}

/// Where the highest buffer ends.
pub(super) fn top_of(requests: &[Request], offsets: &[u64]) -> u64 {
    ends(requests, offsets).max().unwrap_or(0)
}

fn ends(requests: &[Request], offsets: &[u64]) -> impl Iterator<Item = u64> {
    let pairs = requests.iter().zip(offsets);
    pairs.map(|(request, offset)| offset + request.bytes)
}

impl<'a> Stagger<'a> {
    pub(super) fn new(requests: &'a [Request], borders: &'a [u64]) -> Self {
        let mut by_start: Vec<_> = (0..requests.len()).collect();
        by_start.sort_by_key(|&buffer| requests[buffer].first);
        let (mut neighbours, mut alive) = (vec![Vec::new(); requests.len()], Vec::<usize>::new());
        for buffer in by_start {
            alive.retain(|&other| requests[other].last >= requests[buffer].first);
            alive
                .iter()
                .for_each(|&other| neighbours[other].push(buffer));
            neighbours[buffer].clone_from(&alive);
            alive.push(buffer);
        }
        Self {
            requests,
            neighbours,
            borders,
        }
    }

    /// The lowest arrangement found, stopping at the first that ends by `goal`. With regions it
    /// starts from the one that has the busiest bytes lowest.
    pub(super) fn search(&self, goal: u64, effort: Effort) -> Vec<u64> {
        let sorted = |key: &dyn Fn(&Request) -> (u64, u64)| {
            let mut order: Vec<_> = (0..self.requests.len()).collect();
            order.sort_by_key(|&buffer| Reverse(key(&self.requests[buffer])));
            order
        };
        let busiest = sorted(&|request| {
            (
                request.traffic.saturating_mul(16) / request.bytes.max(1),
                request.bytes,
            )
        });
        // What a loop writes goes under what it reads, so later buffers want to be lower.
        let latest = sorted(&|request| (request.last as u64, request.bytes));
        let largest = sorted(&|request| (request.bytes, request.last as u64));
        let starts: Vec<_> = (!self.borders.is_empty())
            .then_some(busiest)
            .into_iter()
            .chain([latest, largest])
            .collect();
        let pairs = self.requests.len() + self.neighbours.iter().map(Vec::len).sum::<usize>();
        let rounds = effort.pairs / pairs.max(1) / starts.len();
        let patience = effort.patience.saturating_mul(self.requests.len());
        let mut best = self.drop_in(starts[0].clone()).offsets;
        for order in starts {
            self.improve(order, [rounds, patience], goal, &mut best);
        }
        best
    }

    /// Moves buffers near those that stick out, and keeps each move that is no worse.
    fn improve(
        &self,
        order: Vec<usize>,
        [rounds, patience]: [usize; 2],
        goal: u64,
        best: &mut Vec<u64>,
    ) {
        let (mut pile, mut tried) = (self.drop_in(order), Pile::default());
        let (mut random, mut last_gain) = (fastrand::Rng::with_seed(0), 0);
        for round in 0..=rounds {
            let least = top_of(self.requests, best);
            if least <= goal || round - last_gain > patience {
                return;
            }
            if top_of(self.requests, &pile.offsets) < least {
                best.clone_from(&pile.offsets);
                continue;
            }
            // `u32`, so that the sequence is the same on 32-bit hosts.
            let mut below = |count: usize| random.u32(..count as u32) as usize;
            let high = || {
                let ends = ends(self.requests, &pile.offsets).enumerate();
                ends.filter_map(|(buffer, end)| (end > goal).then_some(buffer))
            };
            let Some(mut moved) = high().nth(below(high().count())) else {
                return;
            };
            for _ in 0..below(4) {
                let others = &self.neighbours[moved];
                moved = others
                    .get(below(others.len().max(1)))
                    .copied()
                    .unwrap_or(moved);
            }
            let allowed = ends(self.requests, &pile.offsets).map(|end| end.saturating_sub(goal));
            let mut allowed: u64 = allowed.sum();
            let is_no_worse = |end: u64| {
                let rest = allowed.checked_sub(end.saturating_sub(goal));
                rest.inspect(|&rest| allowed = rest).is_some()
            };
            self.shuffle(&pile, [moved, below(pile.order.len())], &mut tried);
            if self.settle(&mut tried).all(is_no_worse) {
                std::mem::swap(&mut pile, &mut tried);
                last_gain = if allowed > 0 { round } else { last_gain };
            }
        }
    }

    /// How far above the start of `under` that of `over` must be.
    fn clearance(&self, under: usize, over: usize) -> u64 {
        match self.requests[under].lets_in {
            Some((other, gap)) if other == over => gap,
            _ => self.requests[under].bytes,
        }
    }

    fn drop_in(&self, order: Vec<usize>) -> Pile {
        let mut pile = Pile {
            ranks: vec![0; order.len()],
            offsets: vec![0; order.len()],
            is_loose: vec![true; order.len()],
            order,
            obstacles: Vec::new(),
        };
        for (rank, &buffer) in pile.order.iter().enumerate() {
            pile.ranks[buffer] = rank;
        }
        self.settle(&mut pile).for_each(drop);
        pile
    }

    /// Makes `varied` a copy of `pile` with buffer `moved` at position `to`, which is yet to settle.
    fn shuffle(&self, pile: &Pile, [moved, to]: [usize; 2], varied: &mut Pile) {
        varied.order.clone_from(&pile.order);
        varied.ranks.clone_from(&pile.ranks);
        varied.offsets.clone_from(&pile.offsets);
        varied.is_loose.clone_from(&pile.is_loose);
        let from = pile.ranks[moved];
        varied.order.remove(from);
        varied.order.insert(to, moved);
        let passed = from.min(to)..=from.max(to);
        for rank in passed.clone() {
            varied.ranks[varied.order[rank]] = rank;
        }
        for &other in &self.neighbours[moved] {
            if passed.contains(&pile.ranks[other]) {
                (varied.is_loose[other], varied.is_loose[moved]) = (true, true);
            }
        }
    }

    /// Drops again the loose buffers and those that they disturb, and gives the end of each in order.
    fn settle(&self, pile: &mut Pile) -> impl Iterator<Item = u64> {
        (0..pile.order.len()).map(|rank| {
            let buffer = pile.order[rank];
            if std::mem::take(&mut pile.is_loose[buffer]) {
                let offset = self.lowest_place(pile, buffer);
                if std::mem::replace(&mut pile.offsets[buffer], offset) != offset {
                    for &other in &self.neighbours[buffer] {
                        pile.is_loose[other] |= pile.ranks[other] > rank;
                    }
                }
            }
            pile.offsets[buffer] + self.requests[buffer].bytes
        })
    }

    fn lowest_place(&self, pile: &mut Pile, buffer: usize) -> u64 {
        let (bytes, obstacles) = (self.requests[buffer].bytes as i64, &mut pile.obstacles);
        obstacles.clear();
        let borders = self.borders.iter();
        obstacles.extend(borders.map(|&border| (border as i64 - bytes, border)));
        for &other in &self.neighbours[buffer] {
            if pile.ranks[other] < pile.ranks[buffer] {
                let start = pile.offsets[other];
                obstacles.push((
                    start as i64 - self.clearance(buffer, other) as i64,
                    start + self.clearance(other, buffer),
                ));
            }
        }
        obstacles.sort_unstable();
        let pass = |offset: u64, &(under, over): &(i64, u64)| {
            if offset as i64 <= under {
                offset
            } else {
                offset.max(over)
            }
        };
        obstacles.iter().fold(0, pass)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(first: usize, last: usize, bytes: u64, lets_in: Option<(usize, u64)>) -> Request {
        Request {
            first,
            last,
            bytes,
            traffic: 0,
            lets_in,
        }
    }

    #[test]
    fn a_chain_of_overlaps_needs_one_buffer_and_its_gaps() {
        let requests = [
            request(0, 0, 100, None),
            request(0, 1, 100, Some((0, 8))),
            request(1, 2, 100, Some((1, 8))),
        ];
        assert_eq!(
            Stagger::new(&requests, &[]).search(0, Effort::THOROUGH),
            [16, 8, 0]
        );
    }

    #[test]
    fn moving_one_buffer_gives_what_dropping_them_all_would() {
        let mut rng = fastrand::Rng::with_seed(3);
        let random = |buffer: usize| {
            let (first, bytes) = (rng.usize(..20), rng.u64(1..90));
            let lets_in = buffer.checked_sub(1).map(|other| (other, rng.u64(..bytes)));
            request(first, first + rng.usize(..6), bytes, lets_in)
        };
        let requests: Vec<_> = (0..30).map(random).collect();
        let stagger = Stagger::new(&requests, &[100, 250]);
        let (mut pile, mut varied) = (stagger.drop_in((0..30).collect()), Pile::default());
        for _ in 0..500 {
            stagger.shuffle(&pile, [rng.usize(..30), rng.usize(..30)], &mut varied);
            stagger.settle(&mut varied).for_each(drop);
            assert_eq!(
                varied.offsets,
                stagger.drop_in(varied.order.clone()).offsets
            );
            std::mem::swap(&mut pile, &mut varied);
        }
    }

    #[test]
    fn the_busiest_go_first_and_none_crosses_a_border() {
        let busy = Request {
            traffic: 900,
            ..request(0, 0, 30, None)
        };
        let requests = [request(0, 0, 80, None), busy, request(0, 0, 20, None)];
        assert_eq!(
            Stagger::new(&requests, &[60]).search(200, Effort::THOROUGH),
            [60, 0, 30]
        );
    }
}
