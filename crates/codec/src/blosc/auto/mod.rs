//! Writing a frame in the way that its own sample favours.
//!
//! The aim is the fastest frame that is no larger than the whole chunk under zstd at level 3. Where no other is
//! likely to be, as for text, the frame holds just that.

mod choice;
mod survey;

use std::cell::Cell;

use self::choice::{Choice, Method};
use self::survey::Survey;
use super::Shuffle;
use super::encode::write_frame;
use super::header::{Format, Header, MAX_PLANES, MIN_PLANE_LEN};
use crate::zstd::{self, PlaneCoder};
use crate::{Result, Scratch, lz4, reuse, sample};

/// The level to match, and the one for planes that have matches.
const WHOLE_LEVEL: i32 = 3;
const PLANE_LEVEL: i32 = 1;

/// Level 3 looks back 2 MiB, so blocks larger than this gain almost nothing.
const WHOLE_BLOCK_LEN: usize = 16 << 20;

/// Lists with an entry for each plane, kept only for their memory.
#[derive(Default)]
struct Lists {
    planes: Vec<survey::Plane>,
    coders: Vec<Option<PlaneCoder>>,
}

thread_local! {
    static LISTS: reuse::Slot<Lists> = const { Cell::new(None) };
}

pub(super) fn encode(plain: &[u8], typesize: usize, out: &mut Scratch) -> Result<()> {
    if typesize > MAX_PLANES || plain.len() < 2 * MIN_PLANE_LEN * typesize {
        return encode_whole(plain, typesize, out);
    }
    let work = |lists: &mut Lists| {
        let mut survey = Survey::of(plain, typesize, &mut lists.planes)?;
        if survey.has_runs() && survey::repeats_a_slab(plain, zstd::max_runs_len(typesize)) {
            return encode_whole(plain, typesize, out);
        }
        if survey.is_regions() {
            return encode_regions(plain, typesize, out);
        }
        match choose(plain, &mut survey)? {
            Some(choice) => encode_planes(plain, &survey, &choice, &mut lists.coders, out),
            None => encode_whole(plain, typesize, out),
        }
    };
    reuse::with(&LISTS, || Ok(Lists::default()), work)?
}

/// How to code the planes, or `None` to code the chunk whole.
fn choose(plain: &[u8], survey: &mut Survey) -> Result<Option<Choice>> {
    // Repeats from afar can only favour the whole chunk, and among runs they cannot be told from near ones.
    let near = Choice::best(survey);
    if near.is_none() || survey.has_runs() {
        return Ok(near);
    }
    let whole = &mut survey.whole;
    // Short matches among few distinct values keep improving with the window, which neither estimate sees in full.
    let recalling = whole.zstd * (1.0 - whole.recalled.min(0.25));
    whole.zstd = sample::with_far_repeats(plain, survey.planes.len(), whole.zstd)?.min(recalling);
    Ok(near.filter(|near| near.fits(survey)).or_else(|| Choice::best(survey)))
}

fn encode_whole(plain: &[u8], typesize: usize, out: &mut Scratch) -> Result<()> {
    let header = Header::new(Format::Zstd, Shuffle::None, typesize, plain.len(), WHOLE_BLOCK_LEN);
    write_frame(plain, Header { split: false, ..header }, out, |_, src, dst| {
        zstd::compress(src, dst, WHOLE_LEVEL)
    })
}

/// Matches whole items, where planes would each repeat the same edges.
fn encode_regions(plain: &[u8], typesize: usize, out: &mut Scratch) -> Result<()> {
    let header = Header::new(
        Format::Zstd,
        Shuffle::None,
        typesize,
        plain.len(),
        zstd::max_runs_len(typesize),
    );
    write_frame(plain, Header { split: false, ..header }, out, |_, src, dst| {
        zstd::compress_runs(src, typesize, dst)
    })
}

fn encode_planes(
    plain: &[u8],
    survey: &Survey,
    choice: &Choice,
    coders: &mut Vec<Option<PlaneCoder>>,
    out: &mut Scratch,
) -> Result<()> {
    let typesize = survey.planes.len();
    let methods = &choice.methods[..typesize];
    coders.clear();
    coders.extend(methods.iter().zip(survey.planes).map(|(&method, plane)| {
        (method == Method::Huffman).then(|| PlaneCoder::new(plane.histogram.clone()))
    }));
    // Equal blocks leave at most a few items for the last one, which cannot be split.
    let nitems = plain.len() / typesize;
    let plane_len = nitems / (nitems / choice.plane_len).max(1);
    let shuffle = if typesize > 1 { Shuffle::Byte } else { Shuffle::None };
    let mut header =
        Header::new(choice.format, shuffle, typesize, plain.len(), plane_len * typesize);
    header.stored = methods.iter().all(|&method| method == Method::Raw);
    write_frame(plain, header, out, |plane, src, dst| {
        Ok(match methods[plane] {
            Method::Raw if choice.format == Format::Lz4 => None,
            _ if choice.format == Format::Lz4 => lz4::compress(src, dst, 1),
            _ if src.len() != plane_len => zstd::compress(src, dst, PLANE_LEVEL)?,
            Method::Raw => zstd::compress_constant(src, dst),
            Method::Huffman => coders[plane].as_mut().map(|coder| coder.compress(src, dst)),
            Method::Matches if survey.planes[plane].has_runs => zstd::compress_runs(src, 1, dst)?,
            Method::Matches => match zstd::compress_constant(src, dst) {
                None => zstd::compress(src, dst, PLANE_LEVEL)?,
                constant => constant,
            },
        })
    })
}
