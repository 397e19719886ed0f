//! Every TFLite fixture gives TFLite Micro's outputs, in exactly its `ram_bytes`.
#![no_std]
#![no_main]

use defmt::unwrap;
use suite::{
    fixture::{ALL, Fixture},
    memory::{guarded, ram_bytes},
};
use tightfit_kernels::{Mcu, runtime::Firmware};

fn verify(fixture: &Fixture, image: &[u8]) {
    defmt::info!("{=str} in {} bytes", fixture.name, ram_bytes(image));
    guarded(ram_bytes(image), |ram| {
        fixture.verify(&mut unwrap!(Firmware::<Mcu>::open(image, ram)));
    });
}

#[defmt_test::tests]
mod tests {
    use suite::chip::ModelChip;
    use tightfit_kernels::runtime::{FirmwareError, SpiFlash};

    use super::*;

    #[test]
    fn with_the_default_plan() {
        defmt::assert!(!ALL.is_empty());
        ALL.iter().for_each(|it| verify(it, it.image));
    }

    #[test]
    fn with_the_smallest_plan() {
        ALL.iter().for_each(|it| verify(it, it.smallest));
    }

    #[test]
    fn with_weights_in_flash() {
        for fixture in ALL {
            let (image, address, contents) = (fixture.flash_image, 0x1000, fixture.weights);
            defmt::info!("{=str} in {} bytes", fixture.name, ram_bytes(image));
            let flash = SpiFlash::new(ModelChip { address, contents }, address);
            guarded(ram_bytes(image), |ram| {
                let model = Firmware::<Mcu, _>::open_with_flash(image, ram, flash);
                fixture.verify(&mut unwrap!(model));
            });
        }
    }

    #[test]
    fn one_byte_fewer_is_refused() {
        for image in ALL.iter().flat_map(|it| [it.image, it.smallest]) {
            let (needed, found) = (ram_bytes(image), ram_bytes(image) - 1);
            let error = guarded(found, |ram| Firmware::<Mcu>::open(image, ram).err());
            let Some(FirmwareError::TooLittleRam {
                needed: named,
                found: given,
                ..
            }) = error
            else {
                defmt::panic!("{}", error)
            };
            defmt::assert_eq!((named, given), (needed, found));
        }
    }
}
