//! What lasts on the device from one run to the next: carried outputs, and a model's own state.

use tightfit_core::Plan;

use super::{Runner, places::Region};
use crate::{Result, tensor::AlignedBytes};

impl Runner {
    /// Makes room for a carried input or output, and binds it there. Its first `kept` bytes stay.
    /// Ports count from the first input to the last output.
    pub(crate) fn keep(&mut self, plan: &Plan<'_>, port: usize, kept: usize) -> Result<()> {
        let image = plan.image();
        let described = image.inputs().chain(image.outputs()).nth(port);
        let described = described.expect("opening an image checks what it carries");
        let most = (self.layout.largest.as_ref()).map_or(Ok(0), |it| it.ports.port(port))?;
        let bytes = plan.bytes(&described)?.max(most).max(kept);
        self.supply.reserve(&mut self.kept[port], bytes, kept)?;
        self.bound[port] = Some(self.kept[port].address());
        Ok(())
    }

    /// Sets the first bytes of what [`keep`](Self::keep) has made room for.
    pub(crate) fn write_kept(&self, port: usize, bytes: &[u8]) -> Result<()> {
        let to = self.kept_part(port, bytes.len())?.address;
        self.queues.upload(&self.queues.own, bytes, to)
    }

    pub(crate) fn read_kept(&self, port: usize, bytes: &mut [u8]) -> Result<()> {
        self.queues.own.device().bind()?;
        let from = self.kept_part(port, bytes.len())?.address;
        self.queues.download(&self.queues.own, from, bytes)
    }

    pub(crate) fn swap_kept(&mut self, input: usize, output: usize) {
        self.kept.swap(input, output);
    }

    fn kept_part(&self, port: usize, bytes: usize) -> Result<Region> {
        let whole = Region {
            address: self.kept[port].address(),
            bytes: self.kept[port].bytes(),
        };
        Ok(whole.part(0..bytes)?)
    }

    /// Gives the next run the state's first values.
    pub(crate) fn reset(&mut self) {
        self.has_states = false;
    }

    /// Uploads those, unless the state has started. Shapes are fixed, so `arena` never moves.
    pub(super) fn start_states(&mut self, plan: &Plan<'_>, arena: Region) -> Result<()> {
        if self.has_states || !plan.image().is_stateful() {
            return Ok(());
        }
        let mut first = AlignedBytes::zeroed(arena.bytes)?;
        plan.reset(&mut first)?;
        for state in plan.image().states() {
            let slot = plan.tensor(state.current)?;
            let to = arena.part(slot.clone())?.address;
            self.queues.upload(&self.queues.own, &first[slot], to)?;
        }
        self.has_states = true;
        Ok(())
    }
}
