//! Trading time for memory: which order and which loops a program gets.

use std::rc::Rc;

use super::{
    bands::{self, Banding, Choice, Frontier, Prices, Survey},
    order,
    slots::{Arranged, Setting, arrange},
};
use crate::compiler::program::Program;

/// Without a budget, savings are taken up to this estimated slowdown, which timing cannot tell
/// from none.
const FREE: f64 = 1.01;

/// Placement may leave gaps between overlapping buffers. Without a budget, a host's arena is promised
/// to be at its lower bound, so loops are given up if their gaps exceed one part in this many.
const HOST_SLACK: u64 = 50;

/// How many choices are arranged before one is given up for. Placement may not meet a choice's
/// peak, and a slightly larger choice may then end up smaller.
const ATTEMPTS: usize = 4;

/// See [`Frontier::descend`].
const CAUTIONS: [u64; 4] = [0, 1, 3, 9];

pub(super) struct Outcome {
    pub arranged: Arranged,
    pub slowdown: f64,
    /// The step with which the most memory comes to be in use.
    pub peak_step: Rc<str>,
}

/// One order of the steps, and the loops that it allows.
pub(super) struct Variant<'a> {
    survey: Survey<'a>,
    frontier: Frontier,
}

pub(super) struct Search<'a> {
    pub setting: Setting<'a>,
    pub variants: &'a [Variant<'a>],
}

/// The program as it is and, before it, in an order with a lower peak if there is one.
pub(super) fn orders(program: Program, setting: Setting<'_>) -> Vec<Program> {
    let bytes: Vec<_> = program
        .tensors
        .iter()
        .map(|tensor| setting.size(&tensor.bytes))
        .collect();
    order::with_lower_peak(&program, &bytes)
        .into_iter()
        .chain([program])
        .collect()
}

impl<'a> Variant<'a> {
    /// `None` if the sizes are out of range. With `is_free` it has only the loops that cost no speed.
    pub(super) fn of(program: &'a Program, prices: Prices, is_free: bool) -> Option<Self> {
        let survey = Survey::of(program, prices)?;
        let frontier = Frontier::of(&survey, if is_free { FREE } else { f64::INFINITY });
        Some(Self { survey, frontier })
    }
}

impl<'a> Search<'a> {
    /// With these loops in the first order, whatever they cost.
    pub(super) fn forced(&self, bandings: &[Banding]) -> Option<Outcome> {
        let choice = Choice {
            bandings: bandings.to_vec(),
            ..Choice::default()
        };
        self.realise(self.variants.last()?, &choice, 0)
    }

    /// The smallest that is no slower.
    pub(super) fn free(&self) -> Option<Outcome> {
        let whole = self
            .variants
            .iter()
            .flat_map(|variant| Some((variant, variant.frontier.descend(u64::MAX, 0).next()?)));
        let banded = self.descents(u64::MAX).filter_map(|(variant, choices)| {
            Some((
                variant,
                choices
                    .take_while(|choice| choice.slowdown <= FREE)
                    .last()?,
            ))
        });
        // What overflows the first region is left with its busiest buffers there, if the rest fits.
        let (first, capacity) = (self.setting.borders.first(), self.setting.capacity);
        let goal = |peak| {
            if first.is_some_and(|&first| peak > first) {
                capacity
            } else {
                peak
            }
        };
        let is_host = !self.setting.options.target.is_microcontroller();
        let is_tight = |choice: &Choice, bytes: u64| {
            !is_host
                || choice.bandings.is_empty()
                || bytes <= choice.peak + choice.peak / HOST_SLACK
        };
        self.least(whole.chain(banded).collect(), goal, is_tight)
    }

    /// The fastest found whose arena is at most `limit`.
    pub(super) fn fastest(&self, limit: u64) -> Option<Outcome> {
        let limit = limit.min(self.setting.capacity);
        let with_variant =
            |(variant, choices)| std::iter::repeat(variant).zip(choices).take(ATTEMPTS);
        let mut choices: Vec<(_, Choice)> = self.descents(limit).flat_map(with_variant).collect();
        choices.sort_by(|(_, a), (_, b)| a.slowdown.total_cmp(&b.slowdown));
        choices.dedup_by(|a, b| is_same(a, b));
        let mut outcomes = choices
            .iter()
            .filter_map(|(variant, choice)| self.realise(variant, choice, limit));
        outcomes.find(|outcome| outcome.arranged.bytes() <= limit)
    }

    pub(super) fn smallest(&self) -> Option<Outcome> {
        let last_few = self.descents(u64::MAX).flat_map(|(variant, choices)| {
            let choices: Vec<_> = choices.collect();
            std::iter::repeat(variant)
                .zip(choices.into_iter().rev())
                .take(ATTEMPTS)
        });
        self.least(last_few.collect(), |peak| peak, |_, _| true)
    }

    /// Some outcomes between the fastest and the smallest, about a fifth apart in size.
    pub(super) fn samples(&self) -> Vec<Outcome> {
        let first = self.fastest(u64::MAX >> 2);
        std::iter::successors(first, |last| {
            self.fastest((last.arranged.bytes() * 4 / 5).checked_sub(1)?)
        })
        .collect()
    }

    fn descents(
        &self,
        limit: u64,
    ) -> impl Iterator<Item = (&Variant<'a>, impl Iterator<Item = Choice>)> {
        let each = move |variant| CAUTIONS.map(|caution| (variant, caution));
        self.variants
            .iter()
            .flat_map(each)
            .map(move |(variant, caution): (&Variant<'a>, _)| {
                (variant, variant.frontier.descend(limit, caution))
            })
    }

    /// Arranges the most promising first, and no more once none can be smaller.
    fn least(
        &self,
        mut choices: Vec<(&Variant<'a>, Choice)>,
        goal: impl Fn(u64) -> u64,
        will_do: impl Fn(&Choice, u64) -> bool,
    ) -> Option<Outcome> {
        choices
            .sort_by(|(_, a), (_, b)| a.peak.cmp(&b.peak).then(a.slowdown.total_cmp(&b.slowdown)));
        choices.dedup_by(|a, b| is_same(a, b));
        let mut best: Option<Outcome> = None;
        for (variant, choice) in &choices {
            if best
                .as_ref()
                .is_some_and(|best| best.arranged.bytes() <= choice.peak)
            {
                break;
            }
            let outcomes = best.into_iter().chain(
                self.realise(variant, choice, goal(choice.peak))
                    .filter(|outcome| will_do(choice, outcome.arranged.bytes())),
            );
            best = outcomes.min_by_key(|outcome| outcome.arranged.bytes());
        }
        best
    }

    /// `None` if it does not fit the regions.
    fn realise(&self, variant: &Variant<'_>, choice: &Choice, goal: u64) -> Option<Outcome> {
        let (program, overlaps) = bands::apply(&variant.survey, &choice.bandings)?;
        let arranged = arrange(program, &overlaps, self.setting, goal);
        (arranged.top <= self.setting.capacity).then(|| Outcome {
            arranged,
            slowdown: choice.slowdown,
            peak_step: variant.survey.name(choice.peak_block),
        })
    }
}

fn is_same(a: &(&Variant<'_>, Choice), b: &(&Variant<'_>, Choice)) -> bool {
    std::ptr::addr_eq(a.0, b.0) && a.1.bandings == b.1.bandings
}
