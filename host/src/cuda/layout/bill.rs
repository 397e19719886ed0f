//! The device's part of a bill.

use tightfit_core::Plan;

use super::{Action, GRANULE, Layout, Route, Side, aligned, own_bytes, rounded, sum};
use crate::{Result, bill::PortBytes};

/// The memory that a GPU needs for one session, with inputs and outputs in the host's memory.
///
/// The driver rounds the resident weights, and the rest, each up to its granularity.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceBill {
    /// The next two together.
    pub total_bytes: usize,
    /// The weights that stay on the device. All sessions share them.
    pub resident_bytes: usize,
    /// What each session adds: inputs, outputs, activations, scratch and windows.
    pub session_bytes: usize,
    /// The kernels' and cuBLAS's working memory.
    pub scratch_bytes: usize,
    /// The two windows through which the other weights pass.
    pub window_bytes: usize,
    /// The weights that each run copies through them.
    pub streamed_bytes: usize,
    /// What else each run copies: inputs, outputs, and the operands of steps on the CPU.
    pub copied_bytes: usize,
    /// The steps that run on the CPU.
    pub cpu_steps: Vec<CpuStep>,
}

/// A step that has no kernel for the GPU, or whose weights stay on the host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CpuStep {
    /// Its position in the schedule, from 0.
    pub step: usize,
    /// The name of the model's node that it came from.
    pub name: String,
    /// What it does, such as `top-k`.
    pub kind: &'static str,
}

impl DeviceBill {
    /// The total with both parts rounded up to 2 MiB, the usual granularity. A budget covers this.
    pub fn rounded_bytes(&self) -> usize {
        sum([self.resident_bytes, self.session_bytes].map(|bytes| rounded(bytes, GRANULE)))
    }

    pub(crate) fn of(plan: &Plan<'_>, ports: &PortBytes) -> Result<Self> {
        let (layout, mut route) = (Layout::of(plan.image())?, Route::default());
        let residence = &layout.residence;
        let (image, inputs) = (plan.image(), plan.image().inputs().count());
        let carried: Vec<_> = (image.carried())
            .flat_map(|carry| [carry.input as usize, inputs + carry.output as usize])
            .collect();
        route.make(plan, &layout, |port| match carried.contains(&port) {
            true => Side::Device,
            false => Side::Host,
        })?;
        let scratch_bytes = aligned(layout.scratch_bytes(&route));
        let window_bytes = sum([residence.window_bytes; 2]);
        let most = layout.largest.as_ref().map_or(ports, |it| &it.ports);
        let own = own_bytes(plan, ports, most, scratch_bytes)?;
        let mut bill = Self {
            total_bytes: sum([residence.bytes, own, window_bytes]),
            resident_bytes: residence.bytes,
            session_bytes: sum([own, window_bytes]),
            scratch_bytes,
            window_bytes,
            streamed_bytes: 0,
            copied_bytes: 0,
            cpu_steps: Vec::new(),
        };
        let blocks: Vec<_> = plan.image().blocks().collect();
        let steps = |block: usize| blocks[block].steps().map(|(_, record)| plan.step(&record));
        for action in &route.actions {
            match *action {
                Action::Copy { bytes, .. } => bill.copied_bytes = sum([bill.copied_bytes, bytes]),
                Action::Stream(block) => {
                    for step in steps(block) {
                        let inputs = step?.inputs;
                        let streamed = inputs.iter().filter_map(|it| residence.streamed(it));
                        let bytes = sum(streamed.map(|bytes| bytes.len()));
                        bill.streamed_bytes = sum([bill.streamed_bytes, bytes]);
                    }
                }
                Action::Compute(block) => {
                    for step in steps(block) {
                        let step = step?;
                        bill.cpu_steps.push(CpuStep {
                            step: step.number,
                            name: step.name.to_owned(),
                            kind: step.primitive.rules().name(),
                        });
                    }
                }
                _ => {}
            }
        }
        Ok(bill)
    }
}
