//! The allocator of offsets: best fit, carving, fences and resizing.

use core::alloc::Layout;
use core::ops::Range;
use core::{array, fmt, mem};

use super::entry::{Entry, Link};
use super::identity::ArenaId;
use super::storage::{Inline, Storage};
use super::stream::{FenceNumber, NO_FENCE, StreamSet};
use super::table::Table;
use super::{ArenaError, ArenaStatistics, Block, Fence, Stream};

/// Hands out ranges of `0..capacity` by aligned best fit, and never touches the memory itself.
///
/// `BLOCKS` is the size of its table, at most 65,535. Each live block and each gap takes an entry,
/// so `2 * n + 1` holds `n` blocks once all fences have passed.
///
/// `STREAMS`, at most 64, counts the streams whose work may still run after a block is freed.
/// With 0 the arena is synchronous: it takes only [`Stream::MAIN`], and never needs a fence.
///
/// Leave `Entries` at its default, which keeps the table inside the arena.
/// The [module's page](super) has an example.
pub struct OffsetArena<
    const BLOCKS: usize,
    const STREAMS: usize = 0,
    Entries = Inline<BLOCKS, STREAMS>,
> {
    id: ArenaId,
    /// The address of offset 0, which alignment is relative to.
    origin: usize,
    statistics: ArenaStatistics,
    next_fences: [FenceNumber; STREAMS],
    table: Table<STREAMS, Entries>,
}

impl<const BLOCKS: usize, const STREAMS: usize, Entries: Storage<STREAMS>>
    OffsetArena<BLOCKS, STREAMS, Entries>
{
    /// An empty arena of `capacity` bytes. The memory behind offset 0 must be as aligned as any
    /// block will be.
    pub fn new(capacity: usize) -> Self {
        Self::at_address(0, capacity)
    }

    pub(super) fn at_address(origin: usize, capacity: usize) -> Self {
        const {
            assert!(
                BLOCKS >= 1 && BLOCKS <= Link::NONE.index(),
                "`BLOCKS` must be from 1 to 65,535"
            );
            assert!(
                STREAMS <= StreamSet::CAPACITY,
                "`STREAMS` must be at most 64"
            );
        }
        let mut arena = Self {
            id: ArenaId::unique(),
            origin,
            statistics: ArenaStatistics::default(),
            next_fences: [NO_FENCE + 1; STREAMS],
            table: Table::new(),
        };
        if capacity > 0 {
            arena.statistics.capacity = capacity;
            arena.table.push_idle(0..capacity);
        }
        arena
    }

    /// A block for use on `stream`, at the bottom of the smallest gap that fits; the lowest such
    /// gap wins a tie. Failing that, it spans neighbouring gaps that wait for different fences.
    ///
    /// An empty block holds one byte, so that it has an address of its own.
    #[inline]
    pub fn allocate(&mut self, layout: Layout, stream: Stream) -> Result<Block, ArenaError> {
        let entry = self.take(held_bytes(layout), layout.align(), 1, stream)?;
        Ok(self.block(entry, layout, stream))
    }

    /// One allocation cut into consecutive blocks, each aligned as it asks: all of them or none.
    /// They are freed one by one, in any order.
    pub fn carve<const PARTS: usize>(
        &mut self,
        parts: [Layout; PARTS],
        stream: Stream,
    ) -> Result<[Block; PARTS], ArenaError> {
        let mut starts = [0; PARTS];
        let mut total = 0_usize;
        for (start, part) in starts.iter_mut().zip(parts) {
            let aligned = total.checked_next_multiple_of(part.align());
            *start = aligned.ok_or(ArenaError::Overflow)?;
            let end = start.checked_add(held_bytes(part));
            total = end.ok_or(ArenaError::Overflow)?;
        }
        let mut rest = match parts.iter().map(Layout::align).max() {
            Some(alignment) => self.take(total, alignment, PARTS, stream)?,
            None => Link::NONE,
        };
        Ok(array::from_fn(|part| {
            let entry = rest;
            if let Some(next_start) = starts.get(part + 1) {
                let end = self.table[entry].start + (next_start - starts[part]);
                rest = self.table.split(entry, end);
            }
            self.block(entry, parts[part], stream)
        }))
    }

    /// Notes that `stream` uses `block` too, so that its reuse waits for that stream as well.
    ///
    /// The caller orders that use after the allocation: the block's own stream may still have
    /// work queued on these bytes from before.
    pub fn record_use(&self, block: &mut Block, stream: Stream) -> Result<(), ArenaError> {
        self.check_owner(block.arena)?;
        Self::check_stream(stream)?;
        block.users.insert(stream);
        Ok(())
    }

    /// Takes `block` back. All work on it must have been queued, but need not have run.
    ///
    /// This fails only for a block of another arena, where it then stays allocated.
    #[inline]
    pub fn free(&mut self, block: Block) -> Result<(), ArenaError> {
        self.check_owner(block.arena)?;
        let mut awaited = [NO_FENCE; STREAMS];
        for stream in (0..STREAMS).filter(|&stream| block.users.contains(stream)) {
            awaited[stream] = self.next_fences[stream];
        }
        self.table.vacate(block.entry, awaited);
        self.statistics.in_use -= block.held.len();
        self.statistics.live_blocks -= 1;
        Ok(())
    }

    /// Marks the present end of `stream`'s queue.
    pub fn fence(&mut self, stream: Stream) -> Result<Fence, ArenaError> {
        Self::check_stream(stream)?;
        let next = self.next_fences.get_mut(stream.index());
        let number = next.map_or(NO_FENCE, |next| mem::replace(next, *next + 1));
        Ok(Fence {
            arena: self.id,
            stream,
            number,
        })
    }

    /// Declares that the work queued before `fence` has finished, which also passes the earlier
    /// fences of its stream.
    pub fn pass(&mut self, fence: Fence) -> Result<(), ArenaError> {
        self.check_owner(fence.arena)?;
        self.table.release(fence.stream, fence.number);
        Ok(())
    }

    /// Moves the top of the range, up or down as far as [`min_capacity`](Self::min_capacity).
    pub fn resize(&mut self, capacity: usize) -> Result<(), ArenaError> {
        let (present, needed) = (self.statistics.capacity, self.min_capacity());
        if capacity < needed {
            return Err(ArenaError::StillInUse {
                asked: capacity,
                needed,
            });
        }
        if needed < present {
            // The idle gap at the top is replaced, so its entry is free for the new one.
            self.table.pop();
        } else if capacity > present {
            self.check_entries(self.table.used() + 1)?;
        }
        if capacity > needed {
            self.table.push_idle(needed..capacity);
        }
        self.statistics.capacity = capacity;
        Ok(())
    }

    /// The end of the last byte that is allocated, or that a stream may still be using.
    pub fn min_capacity(&self) -> usize {
        let top = self.table.idle_top();
        top.map_or(self.statistics.capacity, |top| top.start)
    }

    /// The least capacity, no less than the present one, at which `layout` fits on `stream`.
    ///
    /// After `Ok`, resizing to that or more and then allocating cannot fail. So a caller can ask
    /// first, obtain the memory second, and have nothing to undo.
    pub fn capacity_for(&self, layout: Layout, stream: Stream) -> Result<usize, ArenaError> {
        /// The new gap, the block, and the padding below it.
        const MOST_NEW_ENTRIES: usize = 3;

        Self::check_stream(stream)?;
        self.check_entries(self.table.used() + MOST_NEW_ENTRIES)?;
        let (bytes, capacity) = (held_bytes(layout), self.statistics.capacity);
        if self.best_fit(bytes, layout.align(), stream).is_some() {
            return Ok(capacity);
        }
        let top = self
            .table
            .runs(stream)
            .find(|run| run.bytes.end == capacity);
        let start = top.map_or(capacity, |run| run.bytes.start);
        start
            .checked_add(self.padding(start, layout.align()))
            .and_then(|start| start.checked_add(bytes))
            .ok_or(ArenaError::Overflow)
    }

    /// The free ranges that no stream can still be using, in address order. The memory behind
    /// them may be discarded.
    pub fn idle_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let idle = self.table.iter().filter(|entry| entry.is_idle());
        idle.map(|gap| gap.start..gap.end)
    }

    /// Present use and high-water marks.
    pub fn statistics(&self) -> ArenaStatistics {
        self.statistics
    }

    /// Makes one live entry of `bytes`, with room and statistics for cutting it into `blocks`.
    #[inline]
    fn take(
        &mut self,
        bytes: usize,
        alignment: usize,
        blocks: usize,
        stream: Stream,
    ) -> Result<Link, ArenaError> {
        Self::check_stream(stream)?;
        let Some(first_gap) = self.best_fit(bytes, alignment, stream) else {
            return Err(self.out_of_memory(bytes, stream));
        };
        let bottom = self.table[first_gap].start;
        let start = bottom + self.padding(bottom, alignment);
        let end = start + bytes;
        // At worst a gap becomes two around the blocks, so only a nearly full table needs a count.
        if self.table.used() + blocks + 1 > BLOCKS {
            self.check_entries(self.table.used_after_claim(first_gap, start..end) + blocks - 1)?;
        }

        let statistics = &mut self.statistics;
        statistics.live_blocks += blocks;
        statistics.in_use += bytes;
        statistics.high_water = statistics.high_water.max(statistics.in_use);
        statistics.high_offset = statistics.high_offset.max(end);
        Ok(self.table.claim(first_gap, start..end))
    }

    /// The smallest gap that fits, or else the first gap of the shortest run that does.
    #[inline]
    fn best_fit(&self, bytes: usize, alignment: usize, stream: Stream) -> Option<Link> {
        let fits = |start: usize, size: usize| {
            (size >= bytes) & (size.wrapping_sub(bytes) >= self.padding(start, alignment))
        };
        let suits = |gap: &Entry<STREAMS>| gap.is_usable_by(stream) & fits(gap.start, gap.size());
        self.table.smallest_gap(bytes, suits).or_else(|| {
            let runs = self.table.runs(stream);
            let fitting = runs.filter(|run| fits(run.bytes.start, run.bytes.len()));
            Some(fitting.min_by_key(|run| run.bytes.len())?.first)
        })
    }

    /// The distance from `offset` up to an aligned address. Wrapping keeps the low bits right.
    fn padding(&self, offset: usize, alignment: usize) -> usize {
        self.origin.wrapping_add(offset).wrapping_neg() & (alignment - 1)
    }

    fn block(&self, entry: Link, layout: Layout, stream: Stream) -> Block {
        Block {
            arena: self.id,
            entry,
            held: self.table[entry].start..self.table[entry].end,
            size: layout.size(),
            users: StreamSet::of(stream),
        }
    }

    #[cold]
    fn out_of_memory(&self, asked: usize, stream: Stream) -> ArenaError {
        let lengths = || self.table.runs(stream).map(|run| run.bytes.len());
        let free = self.statistics.capacity - self.statistics.in_use;
        ArenaError::OutOfMemory {
            asked,
            free,
            awaiting_fence: free - lengths().sum::<usize>(),
            largest_gap: lengths().max().unwrap_or(0),
        }
    }

    fn check_entries(&self, needed: usize) -> Result<(), ArenaError> {
        let live_blocks = self.statistics.live_blocks;
        if needed > BLOCKS {
            return Err(ArenaError::TableFull {
                entries: BLOCKS,
                live_blocks,
                gaps: self.table.used() - live_blocks,
            });
        }
        Ok(())
    }

    pub(super) fn check_owner(&self, owner: ArenaId) -> Result<(), ArenaError> {
        if owner != self.id {
            return Err(ArenaError::ForeignHandle);
        }
        Ok(())
    }

    fn check_stream(stream: Stream) -> Result<(), ArenaError> {
        if stream.index() >= STREAMS.max(1) {
            return Err(ArenaError::UnknownStream {
                stream: stream.index(),
                streams: STREAMS,
            });
        }
        Ok(())
    }
}

impl<const BLOCKS: usize, const STREAMS: usize, Entries> fmt::Debug
    for OffsetArena<BLOCKS, STREAMS, Entries>
{
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("OffsetArena")
            .field("statistics", &self.statistics)
            .finish_non_exhaustive()
    }
}

#[inline]
fn held_bytes(layout: Layout) -> usize {
    layout.size().max(1)
}
