//! Weights that lie outside the processor's address space.

use core::convert::Infallible;

use embedded_hal::spi::{Operation, SpiDevice};

/// Storage that holds a weight file, as `tightfit compile --weights` writes it.
///
/// [`SpiFlash`] is one. Another might be a partition of some larger store:
///
/// ```
/// use tightfit_core::WeightSource;
///
/// struct Partition<S> {
///     store: S,
///     start: u32,
/// }
///
/// impl<S: WeightSource> WeightSource for Partition<S> {
///     type Error = S::Error;
///
///     fn read(&mut self, offset: u32, into: &mut [u8]) -> Result<(), S::Error> {
///         self.store.read(self.start.saturating_add(offset), into)
///     }
/// }
/// ```
pub trait WeightSource {
    /// Why a read failed.
    type Error;

    /// Fills `into` with the file's bytes from `offset` on.
    fn read(&mut self, offset: u32, into: &mut [u8]) -> Result<(), Self::Error>;
}

/// Stands for no [`WeightSource`]: the weights are part of the image, and are read in place.
#[derive(Clone, Copy, Debug)]
pub enum InImage {}

impl WeightSource for InImage {
    type Error = Infallible;

    fn read(&mut self, _offset: u32, _into: &mut [u8]) -> Result<(), Infallible> {
        match *self {}
    }
}

impl<W: WeightSource> WeightSource for &mut W {
    type Error = W::Error;

    fn read(&mut self, offset: u32, into: &mut [u8]) -> Result<(), W::Error> {
        W::read(self, offset, into)
    }
}

/// A weight file in SPI NOR flash.
///
/// It uses the read command that every such chip has, `0x03`, and past 16 MiB `0x13`. Chips limit
/// the clock for those, commonly to 50 MHz or less.
#[derive(Debug)]
pub struct SpiFlash<S> {
    device: S,
    address: u32,
}

impl<S: SpiDevice> SpiFlash<S> {
    /// The file starts at `address` in the chip. Pass `&mut device` to keep the device.
    pub const fn new(device: S, address: u32) -> Self {
        Self { device, address }
    }
}

impl<S: SpiDevice> WeightSource for SpiFlash<S> {
    type Error = S::Error;

    fn read(&mut self, offset: u32, into: &mut [u8]) -> Result<(), S::Error> {
        const READ: u8 = 0x03;
        const READ_WITH_LONG_ADDRESS: u8 = 0x13;
        let address = self.address.wrapping_add(offset);
        let [top, high, middle, low] = address.to_be_bytes();
        let command: &[u8] = match u64::from(address) + into.len() as u64 <= 1 << 24 {
            true => &[READ, high, middle, low],
            false => &[READ_WITH_LONG_ADDRESS, top, high, middle, low],
        };
        self.device
            .transaction(&mut [Operation::Write(command), Operation::Read(into)])
    }
}
