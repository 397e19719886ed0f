//! Taking one of two branches.

use std::collections::{BTreeMap, HashMap};

use super::{Event, Junction, Number, Sign, Store};
use crate::{
    Error, ErrorKind, Result,
    compiler::{
        dim::{Dim, show},
        graph::{Graph, Value},
    },
    error::{ensure, error},
};

/// Imports the branch for a condition that holds, or does not, and gives its results.
pub(crate) type Branch<'b> = dyn FnMut(&mut Graph, bool) -> Result<Vec<Value>> + 'b;

/// A tensor has one number of axes. Where the input shapes choose between branches that disagree
/// on it, the graph is made for one of them.
#[derive(Default)]
pub(crate) struct Guesses {
    /// The lengths of the dimensions in a run, which leave nothing to guess.
    pub witness: BTreeMap<String, usize>,
    /// What to take, in turn; after these, that each condition holds.
    pub planned: Vec<bool>,
    made: Vec<bool>,
    sides: HashMap<Dim, bool>,
}

impl Guesses {
    pub(crate) fn are_needed(&self) -> bool {
        !self.made.is_empty()
    }

    /// What to plan, now that these have led nowhere; `None` if nothing is left to try.
    pub(crate) fn revised(&self) -> Option<Vec<bool>> {
        let last = self.made.iter().rposition(|&holds| holds);
        let earlier = self.made[..last.filter(|_| self.witness.is_empty())?].iter();
        Some(earlier.copied().chain([false]).collect())
    }
}

/// The end of a branch, where its results are stored once those of both are known.
struct End {
    results: Vec<Value>,
    assignment: usize,
    stores: usize,
}

impl Graph {
    /// The results of the branch that `condition` selects. Whatever the compiler can decide leaves
    /// no junction.
    pub(crate) fn choose(
        &mut self,
        condition: Value,
        branch: &mut Branch<'_>,
    ) -> Result<Vec<Value>> {
        let holds = match self.foreseen_truth(condition)? {
            Some(Dim::Known(holds)) => return branch(self, holds != 0),
            foreseen => {
                self.require_junctions("only a run can choose its branch")?;
                let single = self.reshape(condition, Vec::new())?;
                match foreseen {
                    Some(holds) => holds,
                    None => self.measure(single, Sign::Natural)?.expect("it is short")[0].clone(),
                }
            }
        };
        let (name, mark) = (self.current_name.clone(), self.mark());
        let mut ends = Vec::new();
        self.open_scope(Junction::If(holds.clone()))?;
        for (side, junction) in [(true, Junction::Else), (false, Junction::EndIf)] {
            let results = branch(self, side);
            self.current_name = name.clone();
            match results {
                Ok(results) => ends.push(self.end_branch(results)),
                // A branch is only wrong for these shapes if a run takes it.
                Err(cause) if cause.kind() == ErrorKind::Invalid => {
                    self.go_back(&mark);
                    return self.insist(&holds, !side, branch, &cause);
                }
                Err(cause) => return Err(cause),
            }
            self.flow.pass(junction);
        }
        let (first, second) = (&ends[0], &ends[1]);
        ensure!(
            first.results.len() == second.results.len(),
            Invalid,
            "its branches differ in their number of outputs"
        );
        let pairs = || first.results.iter().zip(&second.results);
        if let Some((&a, &b)) = pairs().find(|&(&a, &b)| self.rank(a) != self.rank(b)) {
            let (a, b) = (show(&self[a].shape), show(&self[b].shape));
            self.go_back(&mark);
            return self.guess(&holds, branch, &format!("{a} and {b}"));
        }
        let each =
            |(index, (&a, &b))| self.meet(&format!("{name}.{index}"), [(a, first), (b, second)]);
        (0usize..).zip(pairs()).map(each).collect()
    }

    fn end_branch(&mut self, results: Vec<Value>) -> End {
        End {
            results,
            assignment: self.flow.pass(Junction::Assign(Vec::new())),
            stores: self.flow.push(Event::Stores(Vec::new())),
        }
    }

    /// The one value that stands for a result of each branch.
    fn meet(&mut self, name: &str, sides: [(Value, &End); 2]) -> Result<Value> {
        let [(a, _), (b, _)] = sides;
        if a == b {
            return Ok(a);
        }
        let (dtype, mut shape) = (self.same_type(a, b)?, self.shape(a));
        for (axis, length) in shape.iter_mut().enumerate() {
            let lengths = [a, b].map(|value| self[value].shape[axis].clone());
            if lengths[0] != lengths[1] {
                let symbol;
                (symbol, *length) =
                    self.symbol_for(&format!("{name}.{axis}"), &lengths.each_ref())?;
                for ((_, end), own) in sides.iter().zip(lengths) {
                    (self.flow).assign_at(end.assignment, symbol, Number::Size(own));
                }
            }
        }
        let variable = self.variable(dtype, &shape);
        for (value, end) in sides {
            (self.flow).store_at(end.stores, Store::whole(value, variable, true));
        }
        self.load(variable, dtype, shape)
    }

    /// Takes the branch for `side`, and has each run check that it would have.
    fn insist(
        &mut self,
        holds: &Dim,
        side: bool,
        branch: &mut Branch<'_>,
        reason: &Error,
    ) -> Result<Vec<Value>> {
        let claim = || format!("its condition is {side}, because {reason}");
        self.require_zero(holds - i64::from(side), claim)?;
        branch(self, side)
    }

    fn guess(&mut self, holds: &Dim, branch: &mut Branch<'_>, shapes: &str) -> Result<Vec<Value>> {
        ensure!(
            !holds.depends_on_data(),
            Unsupported,
            "its branches give shapes {shapes}, so a number of axes would depend on data; give them equally many"
        );
        let guesses = &mut self.flow.guesses;
        let witnessed = self.symbols.iter().map(|symbol| {
            let length = guesses.witness.get(&symbol.name);
            length.map_or(0, |&length| length as i64)
        });
        let side = match guesses.sides.get(holds) {
            Some(&side) => side,
            None => {
                let side = match guesses.witness.is_empty() {
                    true => *guesses.planned.get(guesses.made.len()).unwrap_or(&true),
                    false => holds.evaluate(&witnessed.collect::<Vec<_>>()) != Some(0),
                };
                guesses.made.push(side);
                guesses.sides.insert(holds.clone(), side);
                side
            }
        };
        let reason = error!(
            Unsupported,
            "its branches give shapes {shapes}, and an image has one number of axes for each tensor. \
             Compile it with bounds that decide the condition"
        );
        self.insist(holds, side, branch, &reason)
    }
}
