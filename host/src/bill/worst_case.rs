//! The sizes that hold at all lengths within an image's bounds.

use tightfit_core::{
    Image, Plan, RunError,
    internal::{Origin, RoomRecord, Section},
};

/// The table of sizes with every symbol at its upper bound; `None` if one has none.
pub(crate) fn worst_case_table(image: &Image<'_>) -> Option<Vec<i64>> {
    let mut table: Vec<i64> = image
        .all_symbols()
        .map(|symbol| {
            let any = (symbol.origin == Origin::Internal).then_some(symbol.low);
            symbol.high.or(any)?.try_into().ok()
        })
        .collect::<Option<_>>()?;
    table.resize(image.table_len(), 0);
    // The bounds need not themselves be lengths that the model accepts.
    matches!(
        image.plan_for_symbols(&mut table),
        Ok(_) | Err(RunError::Unsuitable { .. })
    )
    .then_some(table)
}

/// A size for each input, and then for each output.
pub(crate) struct PortBytes {
    sizes: Vec<Result<usize, RunError<'static>>>,
    inputs: usize,
}

impl PortBytes {
    pub(crate) fn at(plan: &Plan<'_>) -> Self {
        let image = plan.image();
        let ports = image.inputs().chain(image.outputs());
        Self {
            sizes: ports.map(|port| plan.bytes(&port)).collect(),
            inputs: image.inputs().count(),
        }
    }

    /// Enough at any lengths, given the plan at the upper bounds.
    pub(crate) fn at_most(largest: &Plan<'_>) -> Self {
        let mut most = Self::at(largest);
        for room in largest.image().list::<RoomRecord>(Section::Room).iter() {
            if let Some(size) = most.sizes.get_mut(room.port as usize) {
                *size = room.bytes.try_into().map_err(|_| RunError::TooLarge);
            }
        }
        most
    }

    /// Ports count from the first input to the last output.
    pub(crate) fn port(&self, port: usize) -> Result<usize, RunError<'static>> {
        self.sizes[port]
    }

    pub(crate) fn output(&self, output: usize) -> Result<usize, RunError<'static>> {
        self.port(self.inputs + output)
    }
}
