//! `tightfit place`.

mod cells;
mod table;

use std::{fs, path::PathBuf};

use clap::Args;
use tightfit::{
    Error, ErrorKind, Result,
    internal::{Arrangement, Buffer, Goal, MOST_BYTES, place, protect, write_atomically},
};

use self::table::{Table, invalid};
use crate::{print, size::size};

#[derive(Args)]
pub struct Place {
    /// A CSV file with the columns lower, upper and size: each buffer is alive from lower until just before upper
    #[arg(value_name = "BUFFERS.csv")]
    buffers: PathBuf,

    /// Stop as soon as the buffers fit in this, as in 65536, 64K or 1.5MiB [default: seek the least size]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    capacity: Option<usize>,

    /// Where to write the rows, with an offset column added
    #[arg(short, long, value_name = "OUT.csv")]
    output: PathBuf,
}

impl Place {
    pub fn execute(&self) -> Result<()> {
        protect(&[], [&*self.output])?;
        let in_file = |error: Error| error.within(self.buffers.display());
        let contents =
            fs::read(&self.buffers).map_err(|cause| Error::file("read", &self.buffers, &cause))?;
        let table = Table::read(&contents).map_err(in_file)?;
        let capacity = self.capacity.map(|bytes| bytes as u64);
        let placed = arrange(&table.buffers, capacity).map_err(in_file)?;
        write_atomically(&self.output, |file| table.write(&placed.offsets, file))
            .map_err(|cause| Error::file("write", &self.output, &cause))?;
        print(summary(&table.buffers, &placed))
    }
}

fn arrange(buffers: &[Buffer], capacity: Option<u64>) -> Result<Arrangement> {
    let goal = Goal {
        capacity,
        ..Goal::THOROUGH
    };
    let placed = place(buffers, goal).ok_or_else(|| {
        invalid(format_args!(
            "the sizes add up to more than {MOST_BYTES}; give them in a larger unit"
        ))
    })?;
    match capacity {
        Some(capacity) if placed.size > capacity => Err(does_not_fit(&placed, capacity)),
        _ => Ok(placed),
    }
}

fn does_not_fit(placed: &Arrangement, capacity: u64) -> Error {
    let (size, bound) = (placed.size, placed.lower_bound);
    let verdict = if capacity < bound {
        format!("it is proved that no placement fits {capacity} bytes: {bound} are alive at once")
    } else if capacity < placed.least_possible {
        format!(
            "the search proved that no placement fits {capacity} bytes, though the lower bound is {bound}"
        )
    } else {
        format!(
            "no placement in {capacity} bytes was found, though one may exist: the lower bound is {bound}"
        )
    };
    let message =
        format!("{verdict}; the best found takes {size}, so give that as --capacity, or none");
    Error::new(ErrorKind::Budget, message)
}

fn summary(buffers: &[Buffer], placed: &Arrangement) -> String {
    let (count, size, bound) = (buffers.len(), placed.size, placed.lower_bound);
    let verdict = if size == placed.least_possible {
        "the least possible".to_owned()
    } else {
        // Rounded up, so that a gap never shows as none.
        let percent = ((size - bound) as f64 / bound as f64 * 1e4).ceil() / 100.0;
        format!("{percent:.2}% above the lower bound")
    };
    let never_alive = match buffers.iter().filter(|b| b.lifetime.is_empty()).count() {
        0 => String::new(),
        empty => format!(" ({empty} never alive, because upper equals lower)"),
    };
    format!(
        "buffers      {count}{never_alive}\nsize         {size} bytes, {verdict}\nlower bound  {bound} bytes\n"
    )
}
