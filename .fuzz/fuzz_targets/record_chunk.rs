//! A simple or transposed chunk of a record file, with its hashes unchecked.

#![no_main]

use libfuzzer_sys::fuzz_target;
use swath::record::decode_chunk;
use swath_fuzz::accepted;

/// Where the header has the number of records, and their size.
const COUNTS: [std::ops::Range<usize>; 2] = [25..32, 32..40];

fuzz_target!(|chunk: &[u8]| {
    // A few bytes can validly stand for gigabytes of records. Those are too slow to fuzz.
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let is_slow =
        |bytes: &[u8]| (1 << 18..=swath::record::MAX_CHUNK_NBYTES).contains(&number(bytes));
    if COUNTS.into_iter().any(|field| chunk.get(field).is_some_and(is_slow)) {
        return;
    }
    if let Some(records) = accepted(decode_chunk(chunk)) {
        let found = [records.len(), records.iter().map(Vec::len).sum()].map(|count| count as u64);
        assert_eq!(found, COUNTS.map(|field| number(&chunk[field])));
    }
});
