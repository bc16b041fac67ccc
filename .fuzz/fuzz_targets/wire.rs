//! A wire header and its frames, with every checksum made valid so that damage reaches the decoders.
//!
//! The input is the header's length in one byte, the header, and the frames joined.

#![no_main]

use libfuzzer_sys::fuzz_target;
use swath::wire::{Header, Received};
use swath_codec::Checksum;
use swath_fuzz::{accepted, use_one_thread};

const FIXED_LEN: usize = 21;

fn seal(header: &mut [u8], mut frames: &[u8]) -> Option<()> {
    let crc = |bytes: &[u8]| Checksum::Crc32c.of(bytes).to_le_bytes();
    let (body, header_crc) = header.split_last_chunk_mut()?;
    let (entries, label_crc) = body.get_mut(FIXED_LEN..)?.split_last_chunk_mut()?;
    *label_crc = crc(b"");
    for [len, segment_crc] in entries.as_chunks_mut::<4>().0.as_chunks_mut().0 {
        *segment_crc = crc(frames.split_off(..u32::from_le_bytes(*len) as usize).unwrap_or(b""));
    }
    *header_crc = crc(body);
    Some(())
}

fuzz_target!(init: use_one_thread(), |input: &[u8]| {
    let Some((&len, rest)) = input.split_first() else { return };
    let Some((header, frames)) = rest.split_at_checked(len.into()) else { return };
    let mut header = header.to_vec();
    seal(&mut header, frames);
    let Some(header) = accepted(Header::parse(&header, b"")) else { return };
    let Some(received) = accepted(Received::new(header, &[frames])) else { return };
    accepted(received.in_place());
    // Decoding twice, over different bytes, shows any that a decoder left unwritten.
    let [first, second] = [0, 0xff].map(|byte| {
        let mut out = vec![byte; header.nbytes().min(1 << 20)];
        accepted(received.decode_into(&mut out)).map(|()| out)
    });
    assert!(first == second);
});
