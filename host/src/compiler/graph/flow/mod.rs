//! What happens between a graph's nodes: sizes are measured, branches taken and loops repeated.
//!
//! These *events* are one sequence, in which an `If` or a `While` opens a scope. A node knows only
//! its *stage*, the number of events before it, and is computed within that stage's scope, when an
//! event or an output first needs it. Values leave a scope through *variables*.

mod branches;
mod loops;
mod measures;
mod selections;
mod stacks;
mod symbols;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::RangeInclusive,
    rc::Rc,
};

use tightfit_core::{DType, Target};

pub(crate) use self::{
    loops::{Loop, Trip},
    measures::Sign,
    stacks::{Placing, Row},
};
use super::{Graph, Op, Value};
use crate::{
    Result,
    compiler::{dim::Dim, limits::check_symbols},
    error::ensure,
};

/// A body may be imported several times, which multiplies with every level of nesting.
const MOST_SCOPES: usize = 50_000;

/// The new value of a symbol.
#[derive(Clone, Debug)]
pub(crate) enum Number<T> {
    Size(Dim),
    /// A tensor of one `int64`.
    Read(T),
}

/// `T` is how a tensor is referred to.
#[derive(Clone, Debug)]
pub(crate) enum Junction<T> {
    /// Changes the symbols with these indices, all at once.
    Assign(Vec<(usize, Number<T>)>),
    If(Dim),
    Else,
    EndIf,
    While(Dim),
    EndWhile,
}

impl<T> Junction<T> {
    pub(crate) fn reads(&self) -> impl Iterator<Item = &T> {
        let numbers = match self {
            Self::Assign(numbers) => &numbers[..],
            _ => &[],
        };
        numbers.iter().filter_map(|(_, number)| match number {
            Number::Read(tensor) => Some(tensor),
            Number::Size(_) => None,
        })
    }

    pub(crate) fn opens(&self) -> bool {
        matches!(self, Self::If(_) | Self::While(_))
    }

    pub(crate) fn closes(&self) -> bool {
        matches!(self, Self::EndIf | Self::EndWhile)
    }
}

/// A tensor that is written more than once, or on one of several ways.
#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub name: Rc<str>,
    pub bytes: Dim,
}

/// Puts a value into a variable, densely.
#[derive(Clone, Debug)]
pub(crate) struct Store {
    pub value: Value,
    pub variable: usize,
    /// In elements.
    pub offset: Dim,
    /// Whether the variable stays as it is for as long as the value may be read.
    pub can_hold_it: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Event {
    Junction(Junction<Value>),
    Stores(Vec<Store>),
}

impl Event {
    pub(crate) fn values(&self) -> Vec<Value> {
        match self {
            Self::Junction(junction) => junction.reads().copied().collect(),
            Self::Stores(stores) => stores.iter().map(|store| store.value).collect(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Flow {
    pub events: Vec<Event>,
    /// How many scopes are open after each event.
    depths: Vec<usize>,
    /// The stage that new nodes and conditions get.
    pub stage: usize,
    pub variables: Vec<Variable>,
    /// Sizes that must be zero as a stage begins, each with what that means.
    pub conditions: BTreeMap<usize, Vec<(Dim, String)>>,
    conditions_seen: HashSet<(usize, Dim)>,
    /// What has been measured, with the depth of the scope in which that holds.
    measured: HashMap<(Value, Option<usize>), (Dim, usize)>,
    /// The elements that have been measured anywhere.
    numbers: HashSet<Dim>,
    /// The user's bounds, and the names that they could have been given for.
    pub bounds: BTreeMap<String, RangeInclusive<usize>>,
    pub names: BTreeSet<String>,
    /// What was measured or branched on. The short inputs behind it could be compiled in instead.
    pub measured_values: Vec<Value>,
    pub guesses: branches::Guesses,
    /// The number of the trip of each loop whose body is being imported.
    pub trips: Vec<Dim>,
    scopes_opened: usize,
}

/// A point to go back to, once a scope has shown that it must be imported differently.
struct Mark {
    events: usize,
    conditions: usize,
    variables: usize,
    symbols: usize,
}

impl Flow {
    /// How many scopes are open at `stage`.
    pub(crate) fn depth(&self, stage: usize) -> usize {
        let last = stage.checked_sub(1);
        last.map_or(0, |last| self.depths.get(last).copied().unwrap_or(0))
    }

    pub(crate) fn values(&self) -> Vec<Value> {
        self.events.iter().flat_map(Event::values).collect()
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.events.iter_mut().flat_map(|event| match event {
            Event::Stores(stores) => stores.iter_mut().map(|store| &mut store.value).collect(),
            Event::Junction(Junction::Assign(numbers)) => (numbers.iter_mut())
                .filter_map(|(_, number)| match number {
                    Number::Read(value) => Some(value),
                    Number::Size(_) => None,
                })
                .collect(),
            Event::Junction(_) => Vec::new(),
        })
    }

    /// Whether a condition on `size` has to wait for the present stage.
    pub(super) fn defers(&self, size: &Dim) -> bool {
        self.stage > 0 && (self.depth(self.stage) > 0 || size.depends_on_data())
    }

    pub(super) fn require(&mut self, size: Dim, requirement: String) {
        if self.conditions_seen.insert((self.stage, size.clone())) {
            let conditions = self.conditions.entry(self.stage).or_default();
            conditions.push((size, requirement));
        }
    }

    /// Returns the event's position.
    fn push(&mut self, event: Event) -> usize {
        let mut depth = self.depth(self.stage);
        if let Event::Junction(junction) = &event {
            if junction.closes() || matches!(junction, Junction::Else) {
                self.measured.retain(|_, (_, within)| *within < depth);
            }
            depth = depth + usize::from(junction.opens()) - usize::from(junction.closes());
        }
        self.events.push(event);
        self.depths.push(depth);
        self.stage = self.events.len();
        self.stage - 1
    }

    fn pass(&mut self, junction: Junction<Value>) -> usize {
        self.push(Event::Junction(junction))
    }

    /// Adds to the assignment at `position`.
    fn assign_at(&mut self, position: usize, symbol: usize, number: Number<Value>) {
        if let Event::Junction(Junction::Assign(numbers)) = &mut self.events[position] {
            numbers.push((symbol, number));
        }
    }

    fn store_at(&mut self, position: usize, store: Store) {
        if let Event::Stores(stores) = &mut self.events[position] {
            stores.push(store);
        }
    }
}

impl Store {
    fn whole(value: Value, variable: usize, can_hold_it: bool) -> Self {
        Self {
            value,
            variable,
            offset: Dim::ZERO,
            can_hold_it,
        }
    }
}

impl Graph {
    /// Whether the target can run junctions.
    pub(crate) fn can_measure(&self) -> bool {
        self.target == Target::Host
    }

    /// `what` is something that only a junction could do.
    pub(crate) fn require_junctions(&self, what: &str) -> Result<()> {
        ensure!(
            self.can_measure(),
            Unsupported,
            "{what}, which {} cannot run; compile it for the host",
            self.target
        );
        Ok(())
    }

    /// The values that are read inside a scope and computed outside it. Fusing one into its reader
    /// would compute it again on every trip.
    pub(crate) fn captured(&self, order: &[Value]) -> HashSet<Value> {
        let depth = |value: Value| self.flow.depth(self[value].stage);
        let crossing = |&reader: &Value| {
            let inputs = self[reader].inputs.iter().copied();
            inputs.filter(move |&input| depth(input) < depth(reader))
        };
        order.iter().flat_map(crossing).collect()
    }

    fn open_scope(&mut self, junction: Junction<Value>) -> Result<()> {
        check_symbols(self.symbols.len())?;
        self.flow.scopes_opened += 1;
        ensure!(
            self.flow.scopes_opened <= MOST_SCOPES,
            Unsupported,
            "its branches and loops are too intricate to compile; nest fewer of them"
        );
        self.flow.pass(junction);
        Ok(())
    }

    fn mark(&self) -> Mark {
        let present = self.flow.conditions.get(&self.flow.stage);
        Mark {
            events: self.flow.events.len(),
            conditions: present.map_or(0, Vec::len),
            variables: self.flow.variables.len(),
            symbols: self.symbols.len(),
        }
    }

    /// The nodes made since stay, and nothing refers to them.
    fn go_back(&mut self, mark: &Mark) {
        let flow = &mut self.flow;
        flow.events.truncate(mark.events);
        flow.depths.truncate(mark.events);
        flow.stage = mark.events;
        let mut undone = flow.conditions.split_off(&(mark.events + 1));
        if let Some(present) = flow.conditions.get_mut(&mark.events) {
            undone.insert(mark.events, present.split_off(mark.conditions));
        }
        for (stage, conditions) in undone {
            for (size, _) in conditions {
                flow.conditions_seen.remove(&(stage, size));
            }
        }
        flow.variables.truncate(mark.variables);
        let depth = flow.depth(flow.stage);
        flow.measured.retain(|_, (_, within)| *within <= depth);
        self.symbols.truncate(mark.symbols);
    }

    fn variable(&mut self, dtype: DType, shape: &[Dim]) -> usize {
        self.flow.variables.push(Variable {
            name: self.current_name.clone(),
            bytes: shape.iter().product::<Dim>() * dtype.size() as i64,
        });
        self.flow.variables.len() - 1
    }

    /// The start of a variable, as it is at this stage.
    fn load(&mut self, variable: usize, dtype: DType, shape: Vec<Dim>) -> Result<Value> {
        self.add(Op::Variable(variable), Vec::new(), dtype, shape)
    }
}
