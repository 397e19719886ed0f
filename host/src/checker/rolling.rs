//! Which rows a rolling buffer holds. Slots that hold the like are tracked together.

use std::ops::Range;

use tightfit_core::internal::{ROW_AXIS, Ring, View};

use super::{
    footprint::{laps, of_first_slot},
    ranges::Ranges,
};

/// Runs of slots, each from the slot given until the next run's.
pub(super) struct Rolling(Vec<(usize, Vec<Tenant>)>);

/// One row in each slot of a run.
#[derive(Clone, PartialEq)]
struct Tenant {
    /// The row less its slot, which may wrap below zero.
    lead: usize,
    /// The bytes from each slot to the next.
    stride: usize,
    /// The addresses that would hold the row in slot 0.
    bytes: Ranges,
}

impl Default for Rolling {
    fn default() -> Self {
        Self(vec![(0, Vec::new())])
    }
}

impl Rolling {
    /// The first of `rows` that is not there. `start` is the address of the view's first element.
    pub(super) fn first_lost(
        &self,
        (view, ring): (&View, Ring),
        start: usize,
        rows: Range<usize>,
    ) -> Option<usize> {
        let (wanted, stride) = (of_first_slot(view, start), stride(view, ring));
        laps(ring, rows).find_map(|(row, slots)| {
            let lead = row.wrapping_sub(slots.start);
            let is_wanted = |tenant: &Tenant| {
                (tenant.lead, tenant.stride) == (lead, stride)
                    && (!wanted.is_exact || tenant.bytes.first_lacking(&wanted.bytes).is_none())
            };
            let runs = &self.0[self.run_of(slots.start)..=self.run_of(slots.end - 1)];
            let (first, _) = runs.iter().find(|(_, held)| !held.iter().any(is_wanted))?;
            Some(row + first.saturating_sub(slots.start))
        })
    }

    pub(super) fn write(&mut self, (view, ring): (&View, Ring), start: usize, rows: Range<usize>) {
        let (bytes, stride) = (of_first_slot(view, start).bytes, stride(view, ring));
        for (row, slots) in laps(ring, rows) {
            let lead = row.wrapping_sub(slots.start);
            let runs = self.cut_at(slots.start)..self.cut_at(slots.end);
            for (_, tenants) in &mut self.0[runs] {
                // A row that was laid out with another stride is taken to be lost.
                tenants.retain_mut(|tenant| {
                    tenant.bytes.remove(&bytes);
                    tenant.stride == stride && !tenant.bytes.is_empty()
                });
                match tenants.iter_mut().find(|tenant| tenant.lead == lead) {
                    Some(tenant) => tenant.bytes.add(&bytes),
                    None => tenants.push(Tenant {
                        lead,
                        stride,
                        bytes: bytes.clone(),
                    }),
                }
            }
        }
        self.0.dedup_by(|(_, next), (_, last)| next == last);
    }

    fn run_of(&self, slot: usize) -> usize {
        self.0.partition_point(|&(first, _)| first <= slot) - 1
    }

    /// Makes a run begin at `slot`, and gives its position.
    fn cut_at(&mut self, slot: usize) -> usize {
        let run = self.run_of(slot);
        if self.0[run].0 == slot {
            return run;
        }
        self.0.insert(run + 1, (slot, self.0[run].1.clone()));
        run + 1
    }
}

fn stride(view: &View, ring: Ring) -> usize {
    match view.has_rows() && ring.slots > 1 {
        true => view.strides[ROW_AXIS].saturating_mul(view.dtype.size()),
        false => 0,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use tightfit_core::DType;

    use super::*;

    /// Some columns of rows that have four bytes.
    fn columns(count: usize) -> View {
        let mut view = View::dense(DType::U8, &[1, 1 << 28, 4]);
        view.dims[2] = count;
        view
    }

    #[test]
    fn it_agrees_with_noting_the_row_of_each_byte() {
        let (mut random, mut whole) = (fastrand::Rng::with_seed(11), 0);
        for _ in 0..200 {
            let ring = Ring {
                slots: random.u16(1..7),
                origin: random.u16(..7),
            };
            let (mut rolling, mut noted) = (Rolling::default(), HashMap::new());
            for _ in 0..60 {
                let (start, first) = (random.usize(..4), random.usize(..8));
                let count = random.usize(1..=4 - start);
                let rows = first..first + random.usize(1..=ring.slots.into());
                let bytes = |row| (start..start + count).map(move |at| (ring.slot(row), at));
                if random.bool() {
                    rolling.write((&columns(count), ring), start, rows.clone());
                    noted.extend(rows.flat_map(|row| bytes(row).map(move |byte| (byte, row))));
                    continue;
                }
                let is_lost = |row: &usize| bytes(*row).any(|byte| noted.get(&byte) != Some(row));
                let lost = rows.clone().find(is_lost);
                assert_eq!(
                    rolling.first_lost((&columns(count), ring), start, rows),
                    lost
                );
                whole += usize::from(lost.is_none());
            }
        }
        assert!(whole > 500, "{whole}");
    }

    #[test]
    fn a_row_is_not_found_through_another_stride() {
        let (ring, mut rolling) = (
            Ring {
                slots: 2,
                origin: 0,
            },
            Rolling::default(),
        );
        rolling.write((&columns(2), ring), 0, 1..2);
        let narrow = View::dense(DType::U8, &[1, 2, 2]);
        assert_eq!(rolling.first_lost((&columns(2), ring), 0, 1..2), None);
        assert_eq!(rolling.first_lost((&narrow, ring), 0, 1..2), Some(1));
    }

    #[test]
    fn the_runs_stay_few_however_many_rows_pass() {
        let ring = Ring {
            slots: u16::MAX,
            origin: 0,
        };
        for band in [1, 50_000] {
            let mut rolling = Rolling::default();
            for rows in (0..4096).map(|trip| trip * band..(trip + 1) * band) {
                rolling.write((&columns(4), ring), 0, rows.clone());
                assert_eq!(rolling.first_lost((&columns(4), ring), 0, rows), None);
                assert!(rolling.0.len() <= 3);
            }
        }
    }
}
