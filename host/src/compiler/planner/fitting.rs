//! Meeting a budget and regions, or saying why they cannot be met.

use std::cell::OnceCell;

use tightfit_core::Target;

use super::{
    Arranged, Placed, Planner,
    budget::{Outcome, Search, Variant},
};
use crate::{
    Budget, Result,
    error::{ensure, error},
};

impl Planner<'_> {
    pub(super) fn within_limits(&self) -> Result<Placed> {
        if let Some(name) = self.unbounded {
            return Err(error!(
                Options,
                "a budget holds at all lengths; bound dimension `{name}`, as in --dim {name}=1..512"
            ));
        }
        if self.options.target == Target::Cuda {
            return Ok(self.placed(self.unhurried(&[])));
        }
        let smaller = self.with_least_scratch();
        let last_resort = Attempt::of(&smaller);
        if self.options.budget != Some(Budget::Min)
            && let Some(placed) = Attempt::of(self)
                .fastest()
                .or_else(|| last_resort.fastest())
        {
            return Ok(placed);
        }
        let smallest = last_resort.smallest()?;
        let (needed, step) = (smaller.offer(&smallest).ram_bytes, &smallest.peak_step);
        if let Some(Budget::Bytes(budget)) = self.options.budget {
            ensure!(
                needed <= budget as u64,
                Budget,
                "it needs at least {needed} bytes and the budget is {budget}; the peak is at `{step}`. \
                 Raise the budget, or use smaller shapes"
            );
        }
        Ok(smaller.placed(smallest.arranged))
    }

    /// Where in the arena each region ends; `None` if the first is too small for the rest of the RAM.
    fn region_ends(&self) -> Option<Vec<u64>> {
        let alignment = self.options.target.alignment() as u64;
        let ends = self.options.regions.iter().scan(0u64, |end, &bytes| {
            *end = end
                .saturating_add(bytes as u64 / alignment * alignment)
                .min(1 << 60);
            Some(end.checked_sub(self.beside_arena()))
        });
        ends.collect()
    }
}

/// The searches with one size of scratch. They share the loops, which are slow to list.
struct Attempt<'a> {
    planner: &'a Planner<'a>,
    variants: OnceCell<Option<Vec<Variant<'a>>>>,
}

impl<'a> Attempt<'a> {
    fn of(planner: &'a Planner<'a>) -> Self {
        Self {
            planner,
            variants: OnceCell::new(),
        }
    }

    fn search<'s>(&'s self, ends: &'s [u64]) -> Option<Search<'s>> {
        let variants = self.variants.get_or_init(|| self.planner.variants(false));
        Some(self.planner.search(variants.as_ref()?, ends))
    }

    fn fastest(&self) -> Option<Placed> {
        let planner = self.planner;
        let ends = planner.region_ends()?;
        let limit = match planner.options.budget {
            Some(Budget::Bytes(bytes)) => (bytes as u64).checked_sub(planner.beside_arena())?,
            _ => u64::MAX,
        };
        let capacity = planner.setting(&ends).capacity;
        let fits = |free: &Arranged| free.bytes() <= limit && free.top <= capacity;
        let free = Some(planner.unhurried(&ends)).filter(fits);
        let arranged = free.or_else(|| Some(self.search(&ends)?.fastest(limit)?.arranged))?;
        Some(planner.placed(arranged))
    }

    fn smallest(&self) -> Result<Outcome> {
        let planner = self.planner;
        let (regions, beside) = (&planner.options.regions, planner.beside_arena());
        let ends = planner.region_ends().ok_or_else(|| {
            error!(
                Budget,
                "the first region needs {beside} bytes for the scratch and any window, and has {}; enlarge it",
                regions[0]
            )
        })?;
        let within = |ends| self.search(ends)?.smallest();
        within(&ends).ok_or_else(|| match within(&[]) {
            Some(whole) => error!(
                Budget,
                "it does not fit regions of {regions:?} bytes. In one piece it needs at least {} bytes, \
                 with the peak at `{}`, and no buffer spans two regions; enlarge one",
                planner.offer(&whole).ram_bytes,
                whole.peak_step
            ),
            None => error!(Unsupported, "its tensors are too large to plan within a budget"),
        })
    }
}
