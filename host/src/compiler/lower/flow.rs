//! A graph's events: where each value is computed among them, and the blocks that they become.

use std::collections::{HashMap, HashSet};

use tightfit_core::internal::TensorId;

use super::Lowering;
use crate::compiler::{
    graph::{Event, Graph, Junction, Number, Store, Value},
    program::{Block, Buffer, Operand, Tensor},
};

/// How far the events have been lowered.
#[derive(Default)]
pub(super) struct Progress {
    /// The event before which each value is computed; empty if there are none.
    stages: HashMap<Value, usize>,
    stage: usize,
    variables: Vec<TensorId>,
    /// The stores, by event and position, whose values are computed in their places.
    in_place: HashSet<(usize, usize)>,
}

/// As late as possible, but within its own scope. `order` has inputs before their readers.
fn stages(graph: &Graph, order: &[Value]) -> HashMap<Value, usize> {
    let (events, mut stages) = (&graph.flow.events, HashMap::new());
    // The events that opened the scopes around each stage, outermost first.
    let mut openers = vec![Vec::new()];
    for (position, event) in events.iter().enumerate() {
        let mut open = openers[position].clone();
        match event {
            Event::Junction(junction) if junction.opens() => open.push(position),
            Event::Junction(junction) if junction.closes() => _ = open.pop(),
            _ => {}
        }
        openers.push(open);
        for value in event.values() {
            stages.entry(value).or_insert(position);
        }
    }
    for &value in order.iter().rev() {
        let (node, needed) = (&graph[value], *stages.get(&value).unwrap_or(&events.len()));
        let opener = openers[needed].get(graph.flow.depth(node.stage));
        let stage = match node.is_constant {
            true => 0,
            false => *opener.unwrap_or(&needed),
        };
        stages.insert(value, stage);
        for &input in &node.inputs {
            let earliest = stages.entry(input).or_insert(stage);
            *earliest = stage.min(*earliest);
        }
    }
    stages
}

impl<'a> Lowering<'a> {
    fn events(&self) -> &'a [Event] {
        match self.settings.computes_constants {
            true => &[],
            false => &self.graph.flow.events,
        }
    }

    /// Everything that the events and `roots` need, in the order in which it is computed.
    pub(super) fn schedule(&mut self, roots: &[Value]) -> Vec<Value> {
        let needed = self.events().iter().flat_map(Event::values);
        let needed: Vec<_> = needed.chain(roots.iter().copied()).collect();
        let mut order = self.graph.in_order(&needed, |node| self.is_weight(node));
        if self.events().is_empty() {
            return order;
        }
        self.progress.stages = stages(self.graph, &order);
        order.sort_by_key(|&value| self.stage_of(value));
        for variable in &self.graph.flow.variables {
            (self.progress.variables).push(TensorId(self.program.tensors.len() as u32));
            self.program.tensors.push(Tensor {
                name: variable.name.clone(),
                bytes: variable.bytes.clone(),
            });
        }
        order
    }

    pub(super) fn stage_of(&self, value: Value) -> usize {
        self.progress.stages.get(&value).copied().unwrap_or(0)
    }

    pub(super) fn last_stage(&self) -> usize {
        self.events().len()
    }

    /// Whether steps that are added now run whenever `value` is computed.
    pub(super) fn is_in_scope_of(&self, value: Value) -> bool {
        let flow = &self.graph.flow;
        self.events().is_empty()
            || flow.depth(self.stage_of(value)) == flow.depth(self.progress.stage)
    }

    pub(super) fn variable(&self, variable: usize, value: Value) -> Operand {
        self.dense(Buffer::Tensor(self.progress.variables[variable]), value)
    }

    fn place_of(&self, store: &Store) -> Operand {
        let mut place = self.variable(store.variable, store.value);
        place.layout.offset = store.offset.clone();
        place
    }

    /// Asks for stored values to be computed in their variables.
    pub(super) fn offer_variables(&mut self) {
        for (stage, event) in self.events().iter().enumerate() {
            let Event::Stores(stores) = event else {
                continue;
            };
            for (position, store) in stores.iter().enumerate() {
                if store.can_hold_it && self.offer(store.value, self.place_of(store), stage) {
                    self.progress.in_place.insert((stage, position));
                }
            }
        }
    }

    /// Lowers the events before `stage`.
    pub(super) fn reach(&mut self, stage: usize) {
        while self.progress.stage < stage {
            let passed = self.progress.stage;
            let mut numbers = Vec::new();
            match &self.events()[passed] {
                Event::Stores(stores) => {
                    for (position, store) in stores.iter().enumerate() {
                        if !self.progress.in_place.contains(&(passed, position)) {
                            self.copy(store.value, self.place_of(store));
                        }
                    }
                }
                Event::Junction(Junction::Assign(assigned)) => {
                    let lower = |(symbol, number): &(usize, Number<Value>)| match number {
                        Number::Size(size) => (*symbol, Number::Size(size.clone())),
                        Number::Read(value) => {
                            let mut element = self.operands[value].clone();
                            element.layout.push_unit_axis();
                            (*symbol, Number::Read(element))
                        }
                    };
                    numbers = assigned.iter().map(lower).collect();
                }
                Event::Junction(Junction::If(holds)) => self.steer(Junction::If(holds.clone())),
                Event::Junction(Junction::Else) => self.steer(Junction::Else),
                Event::Junction(Junction::EndIf) => self.steer(Junction::EndIf),
                Event::Junction(Junction::While(holds)) => {
                    self.steer(Junction::While(holds.clone()));
                }
                Event::Junction(Junction::EndWhile) => self.steer(Junction::EndWhile),
            }
            self.progress.stage += 1;
            let conditions = self.graph.flow.conditions.get(&self.progress.stage);
            let conditions = conditions.cloned().unwrap_or_default();
            if !numbers.is_empty() || !conditions.is_empty() {
                (self.program.blocks).push(Block::Junction(Junction::Assign(numbers), conditions));
            }
        }
    }

    fn steer(&mut self, junction: Junction<Operand>) {
        (self.program.blocks).push(Block::Junction(junction, Vec::new()));
    }
}
