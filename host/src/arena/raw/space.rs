//! Keeps core's allocator and the pages behind it in step as the arena grows and shrinks.

use std::alloc::Layout;
use std::io;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tightfit_core::ALIGNMENT;
use tightfit_core::arena::{self, Block, OffsetArena, Stream};

use super::entries::HeapEntries;
use super::reservation::Reservation;
use crate::{ArenaError, ArenaStatistics};

/// The most that core allows: enough for 32,000 allocations with a gap beside each.
const TABLE_ENTRIES: usize = 65_535;

/// Leaves room for a thousand arenas in a 47-bit address space, and for a few in a 32-bit one.
const DEFAULT_RESERVATION: usize = 1 << if usize::BITS >= 64 { 36 } else { 28 };

/// The limit of an arena that was given none.
const LARGEST_LIMIT: usize = isize::MAX as usize / ALIGNMENT * ALIGNMENT;

#[derive(Clone)]
pub(in crate::arena) struct SharedSpace(Arc<Mutex<Space>>);

impl SharedSpace {
    pub(in crate::arena) fn new(limit: Option<usize>) -> Self {
        Self(Arc::new(Mutex::new(Space {
            offsets: OffsetArena::new(0),
            reservation: None,
            limit: limit.map(|bytes| bytes.min(LARGEST_LIMIT).next_multiple_of(ALIGNMENT)),
        })))
    }

    /// No caller's code runs under the lock, so a panic elsewhere leaves nothing half done.
    #[inline]
    pub(in crate::arena) fn lock(&self) -> MutexGuard<'_, Space> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(in crate::arena) struct Space {
    /// Its capacity never exceeds what is committed.
    offsets: OffsetArena<TABLE_ENTRIES, 0, HeapEntries<0>>,
    /// Replaced or dropped only while no block is live.
    reservation: Option<Reservation>,
    limit: Option<usize>,
}

impl Space {
    /// A block of at least `bytes`, and its address.
    #[inline]
    pub(super) fn allocate(&mut self, bytes: usize) -> Result<(Block, NonNull<u8>), ArenaError> {
        let layout = Layout::from_size_align(bytes, ALIGNMENT)
            .map_err(|_| self.out_of_memory(bytes))?
            .pad_to_align();
        let block = match self.offsets.allocate(layout, Stream::MAIN) {
            Ok(block) => block,
            Err(_) => self.grow_and_allocate(layout, bytes)?,
        };
        let reservation = self.reservation.as_ref();
        let reservation = reservation.expect("only a reservation gives capacity");
        let address = reservation.address(block.offset());
        Ok((block, address))
    }

    /// # Safety
    /// Nothing refers to the block's memory any more.
    #[inline]
    pub(super) unsafe fn free(&mut self, block: Block) {
        let freed = self.offsets.free(block);
        debug_assert!(freed.is_ok(), "an allocation returns to its own arena");
    }

    pub(in crate::arena) fn shrink(&mut self) {
        let needed = self.offsets.min_capacity();
        if self.offsets.resize(needed).is_err() {
            return;
        }
        if needed == 0 {
            self.reservation = None;
        } else if let Some(reservation) = &mut self.reservation {
            // SAFETY: no block reaches past `needed`, and none can until the arena grows again.
            unsafe { reservation.decommit_above(needed) };
            for range in self.offsets.idle_ranges() {
                // SAFETY: no block lies in an idle range.
                unsafe { reservation.discard(range) };
            }
        }
    }

    pub(in crate::arena) fn statistics(&self) -> ArenaStatistics {
        let statistics = self.offsets.statistics();
        ArenaStatistics {
            in_use: statistics.in_use,
            high_water: statistics.high_water,
            committed: self.reservation.as_ref().map_or(0, Reservation::committed),
        }
    }

    /// Everything that can fail comes before the books change.
    #[cold]
    fn grow_and_allocate(&mut self, layout: Layout, asked: usize) -> Result<Block, ArenaError> {
        let needed = self.offsets.capacity_for(layout, Stream::MAIN);
        let needed = needed.map_err(|error| self.explain(error, asked))?;
        if needed > self.ceiling() {
            // No limit of the caller's is to blame if the system gave fewer addresses than were wanted.
            let wanted = self.limit.unwrap_or(DEFAULT_RESERVATION);
            return Err(match needed <= wanted {
                true => ArenaError::System {
                    asked,
                    source: io::ErrorKind::OutOfMemory.into(),
                },
                false => self.out_of_memory(asked),
            });
        }
        let committed = self.commit(needed);
        let committed = committed.map_err(|source| ArenaError::System { asked, source })?;
        self.offsets
            .resize(committed.min(self.limit()))
            .and_then(|()| self.offsets.allocate(layout, Stream::MAIN))
            .map_err(|error| self.explain(error, asked))
    }

    /// Commits at least `needed` bytes, which is within the ceiling, and says how many it has.
    fn commit(&mut self, needed: usize) -> io::Result<usize> {
        let pinned = self.is_pinned();
        if let Some(reservation) = &mut self.reservation
            && (pinned || needed <= reservation.reserved())
        {
            reservation.commit(needed)?;
            return Ok(reservation.committed());
        }
        let roomy = DEFAULT_RESERVATION.max(needed.saturating_mul(2));
        let mut reservation = Reservation::new(needed, self.limit.unwrap_or(roomy))?;
        reservation.commit(needed)?;
        Ok(self.reservation.insert(reservation).committed())
    }

    /// Whether any pointer into the reservation exists.
    fn is_pinned(&self) -> bool {
        self.offsets.statistics().live_blocks > 0
    }

    fn limit(&self) -> usize {
        self.limit.unwrap_or(LARGEST_LIMIT)
    }

    /// How far the arena can grow now. An empty one can move to a larger reservation.
    fn ceiling(&self) -> usize {
        match &self.reservation {
            Some(reservation) if self.is_pinned() => self.limit().min(reservation.reserved()),
            _ => self.limit(),
        }
    }

    fn explain(&self, error: arena::ArenaError, asked: usize) -> ArenaError {
        match error {
            arena::ArenaError::TableFull {
                entries,
                live_blocks: live,
                ..
            } => ArenaError::TooManyAllocations { live, entries },
            _ => self.out_of_memory(asked),
        }
    }

    /// Counts the room left to grow into as free.
    #[cold]
    fn out_of_memory(&self, asked: usize) -> ArenaError {
        let limit = self.ceiling();
        let top_gap = limit - self.offsets.min_capacity();
        let gaps = self.offsets.idle_ranges().map(|range| range.len());
        ArenaError::OutOfMemory {
            asked,
            free: limit - self.offsets.statistics().in_use,
            largest_gap: gaps.fold(top_gap, usize::max),
            limit,
        }
    }
}
