//! Turns a placement into an order of buffers, which stays sound when their sizes change.

use std::{collections::BTreeMap, ops::Range};

use crate::placement::{self, Buffer, Goal, MOST_BYTES};

#[derive(Clone, Copy, Debug)]
pub(super) struct Lifetime {
    pub first: usize,
    pub last: usize,
    pub bytes: u64,
}

/// The buffers from the bottom up, each with the positions in that list of those that it lies
/// directly above at some step. Any other that is alive with it and comes earlier lies under one of
/// those, so the lists stay short.
pub(super) fn stack(buffers: &[Lifetime], goal: Goal) -> Vec<(usize, Vec<usize>)> {
    // Any order is sound, so sizes that no machine could hold need not be exact.
    let largest = MOST_BYTES / buffers.len().max(1) as u64;
    let request = |buffer: &Lifetime| Buffer {
        lifetime: buffer.first as u64..buffer.last as u64 + 1,
        bytes: buffer.bytes.min(largest),
    };
    let requests: Vec<_> = buffers.iter().map(request).collect();
    let mut order: Vec<_> = (0..buffers.len()).collect();
    if let Some(placed) = placement::place(&requests, goal) {
        order.sort_by_key(|&buffer| (placed.offsets[buffer], buffers[buffer].bytes));
    }
    let mut skyline = Skyline::default();
    let lay = |(position, buffer): (usize, usize)| {
        let Lifetime { first, last, .. } = buffers[buffer];
        (buffer, skyline.cover(first..last + 1, position))
    };
    order.into_iter().enumerate().map(lay).collect()
}

/// The offset of each buffer in such a stack. One that would cross a border starts there instead.
pub(super) fn floors(
    buffers: &[Lifetime],
    stacked: &[(usize, Vec<usize>)],
    borders: &[u64],
) -> Vec<u64> {
    let mut floors = vec![0; buffers.len()];
    for (buffer, under) in stacked {
        let under = under.iter().map(|&position| stacked[position].0);
        let lowest = under
            .map(|other| floors[other] + buffers[other].bytes)
            .max();
        let clear = |floor: u64, &border: &u64| match border < floor + buffers[*buffer].bytes {
            true => floor.max(border),
            false => floor,
        };
        floors[*buffer] = borders.iter().fold(lowest.unwrap_or(0), clear);
    }
    floors
}

/// The position of the topmost buffer, from each listed step until the next.
#[derive(Default)]
struct Skyline(BTreeMap<usize, Option<usize>>);

impl Skyline {
    /// Puts a buffer on top, and returns those that were there.
    fn cover(&mut self, steps: Range<usize>, position: usize) -> Vec<usize> {
        for edge in [steps.start, steps.end] {
            let top = self.0.range(..=edge).next_back().and_then(|(_, &top)| top);
            self.0.insert(edge, top);
        }
        let hidden = self.0.extract_if(steps.clone(), |_, _| true);
        let mut under: Vec<_> = hidden.filter_map(|(_, top)| top).collect();
        self.0.insert(steps.start, Some(position));
        under.sort_unstable();
        under.dedup();
        under
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offsets as an image derives them, for any sizes.
    fn settle(stacked: &[(usize, Vec<usize>)], sizes: &[u64]) -> Vec<std::ops::Range<u64>> {
        let mut places = vec![0..0; sizes.len()];
        for (buffer, under) in stacked {
            let start = under
                .iter()
                .map(|&position| places[stacked[position].0].end)
                .max()
                .unwrap_or(0);
            places[*buffer] = start..start + sizes[*buffer];
        }
        places
    }

    #[test]
    fn buffers_alive_together_never_overlap_even_at_other_sizes() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..100 {
            let random = |_| {
                let first = rng.usize(0..20);
                Lifetime {
                    first,
                    last: first + rng.usize(0..6),
                    bytes: rng.u64(0..50),
                }
            };
            let buffers: Vec<_> = (0..30).map(random).collect();
            let sizes: Vec<_> = buffers.iter().map(|_| rng.u64(1..90)).collect();
            let places = settle(&stack(&buffers, Goal::QUICK), &sizes);
            for (a, b) in (0..30).flat_map(|a| (0..a).map(move |b| (a, b))) {
                let apart_in_time =
                    buffers[a].last < buffers[b].first || buffers[b].last < buffers[a].first;
                assert!(
                    apart_in_time
                        || places[a].end <= places[b].start
                        || places[b].end <= places[a].start
                );
            }
        }
    }

    #[test]
    fn floors_keep_buffers_apart_and_within_regions() {
        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..100 {
            let borders = [rng.u64(0..60), rng.u64(60..90), rng.u64(90..200)];
            let random = |first| Lifetime {
                first,
                last: first + rng.usize(0..9),
                bytes: rng.u64(1..50),
            };
            let buffers: Vec<_> = (0..20).map(random).collect();
            let starts = floors(&buffers, &stack(&buffers, Goal::QUICK), &borders);
            let end = |buffer: usize| starts[buffer] + buffers[buffer].bytes;
            for a in 0..20 {
                assert!(borders.iter().all(|&at| at <= starts[a] || end(a) <= at));
                for b in (0..a).filter(|&b| buffers[b].last >= buffers[a].first) {
                    assert!(end(a) <= starts[b] || end(b) <= starts[a]);
                }
            }
        }
    }

    #[test]
    fn the_search_beats_largest_first() {
        // Largest first puts both 3s at the bottom and needs 7.
        let chain = [(0, 1, 3), (1, 2, 2), (2, 3, 2), (3, 4, 3)];
        let buffers = chain.map(|(first, last, bytes)| Lifetime { first, last, bytes });
        let places = settle(
            &stack(&buffers, Goal::QUICK),
            &buffers.map(|buffer| buffer.bytes),
        );
        assert_eq!(places.iter().map(|place| place.end).max(), Some(5));
    }

    #[test]
    fn the_lists_stay_short_when_all_buffers_are_alive_together() {
        const COUNT: usize = 20_000;
        let staggered = |first| Lifetime {
            first,
            last: first + COUNT,
            bytes: 64,
        };
        let buffers: Vec<_> = (0..COUNT).map(staggered).collect();
        let stacked = stack(&buffers, Goal::QUICK);
        assert!(stacked.iter().map(|(_, under)| under.len()).sum::<usize>() <= 3 * COUNT);
        let ends = settle(&stacked, &vec![1; COUNT])
            .into_iter()
            .map(|place| place.end);
        assert_eq!(ends.max(), Some(COUNT as u64));
    }
}
