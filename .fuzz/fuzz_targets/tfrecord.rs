//! A TFRecord stream. If the first byte is odd, the first length is given a valid checksum.

#![no_main]

use libfuzzer_sys::fuzz_target;
use swath::record::TfRecords;
use swath_codec::Checksum;
use swath_fuzz::accepted;

fuzz_target!(|input: &[u8]| {
    let Some((mode, stream)) = input.split_first() else { return };
    let mut stream = stream.to_vec();
    if mode % 2 == 1 && stream.len() >= 12 {
        let masked = Checksum::Crc32c.of(&stream[..8]).rotate_right(15).wrapping_add(0xa282_ead8);
        stream[8..12].copy_from_slice(&masked.to_le_bytes());
    }
    if let Some(records) = accepted(TfRecords::new(&stream[..]).collect::<Result<Vec<_>, _>>()) {
        assert_eq!(records.iter().map(|record| 16 + record.len()).sum::<usize>(), stream.len());
    }
});
