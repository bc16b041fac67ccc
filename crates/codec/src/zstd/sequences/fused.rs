#![expect(unsafe_code, reason = "test")]
use std::mem::offset_of;
use super::decode::Decoder;
use super::batch::{Batch, Coded};
use super::tables::Tables;

#[inline(always)]
pub(super) unsafe fn run<const LITERALS: usize, const MATCH: usize>(ws: *mut Decoder, states: &mut [usize; 3], left: &mut usize, to: &mut *mut u8, literal: &mut *const u8, at: usize) -> usize {
    let mut at = at.wrapping_sub(64);
    let [l, o, m] = states;
    unsafe { std::arch::asm!(
        ".p2align 6",
        "2:",
        "mov {x:e}, [{ws} + {l}*8 + {TL}]",
        "mov {t:e}, [{ws} + {o}*8 + {TO}]",
        "mov {n:e}, {left:e}",
        "or {n:e}, 56",
        "sub {n:e}, {x:e}",
        "add {t:e}, [{ws} + {m}*8 + {TM}]",
        "sub {n:e}, {t:e}",
        "add {x:e}, {t:e}",
        "cmp {x:l}, 56",
        "ja 3f",
        // write
        "mov {t:e}, [{ws} + {i}*4 + {LL}]",
        "mov {w:e}, [{ws} + {i}*4 + {RE}]",
        "neg {w}",
        "add {w}, {t}",
        "add {w}, {to}",
        "cmp {w}, [{ws} + {START}]",
        "jl 3f",
        ".if {LITERALS} == 16", "vmovdqu xmm0, [{lit}]", "vmovdqu [{to}], xmm0", ".else", "vmovdqu ymm0, [{lit}]", "vmovdqu [{to}], ymm0", ".endif",
        "add {lit}, {t}",
        "add {to}, {t}",
        ".if {MATCH} == 16", "vmovdqu xmm0, [{w}]", "vmovdqu [{to}], xmm0", ".elseif {MATCH} == 64", "vmovdqu64 zmm0, [{w}]", "vmovdqu64 [{to}], zmm0", ".else", "vmovdqu64 zmm0, [{w}]", "vmovdqu64 zmm1, [{w}+64]", "vmovdqu64 [{to}], zmm0", "vmovdqu64 [{to}+64], zmm1", ".endif",
        "mov {t:e}, [{ws} + {i}*4 + {ML}]",
        "add {to}, {t}",
        // read
        "mov {w}, {left}",
        "shr {w}, 3",
        "shrx {w}, [{w}], {n}",
        "mov [{ws} + {i}*4 + {CODES}], {x:e}",
        "movzx {x:e}, {x:l}",
        "sub {left}, {x}",
        "movzx {n:e}, byte ptr [{ws} + {o}*8 + {TO} + 6]",
        "movzx {o:e}, word ptr [{ws} + {o}*8 + {TO} + 4]",
        "bzhi {t}, {w}, {n}",
        "add {o}, {t}",
        "movzx {x:e}, byte ptr [{ws} + {m}*8 + {TM} + 6]",
        "movzx {m:e}, word ptr [{ws} + {m}*8 + {TM} + 4]",
        "shrx {t}, {w}, {n}",
        "bzhi {t}, {t}, {x}",
        "add {m}, {t}",
        "add {n:e}, {x:e}",
        "shrx {w}, {w}, {n}",
        "movzx {x:e}, byte ptr [{ws} + {l}*8 + {TL} + 6]",
        "movzx {l:e}, word ptr [{ws} + {l}*8 + {TL} + 4]",
        "bzhi {t}, {w}, {x}",
        "add {l}, {t}",
        "shrx {w}, {w}, {x}",
        "mov [{ws} + {i}*8 + {FURTHER}], {w}",
        "inc {i}",
        "jnz 2b",
        "3:",
        ws = in(reg) ws, l = inout(reg) *l, o = inout(reg) *o, m = inout(reg) *m, left = inout(reg) *left, to = inout(reg) *to, lit = inout(reg) *literal, i = inout(reg) at,
        x = out(reg) _, t = out(reg) _, n = out(reg) _, w = out(reg) _, out("xmm0") _, out("xmm1") _,
        TL = const offset_of!(Decoder, tables) + offset_of!(Tables, entries),
        TO = const offset_of!(Decoder, tables) + offset_of!(Tables, entries) + 4096,
        TM = const offset_of!(Decoder, tables) + offset_of!(Tables, entries) + 8192,
        LL = const offset_of!(Decoder, batch) + offset_of!(Batch, literal_lens) + 256,
        ML = const offset_of!(Decoder, batch) + offset_of!(Batch, match_lens) + 256,
        RE = const offset_of!(Decoder, batch) + offset_of!(Batch, reaches) + 256,
        START = const offset_of!(Decoder, batch) + offset_of!(Batch, start),
        CODES = const offset_of!(Decoder, coded) + offset_of!(Coded, codes) + 256,
        FURTHER = const offset_of!(Decoder, coded) + offset_of!(Coded, further) + 512,
        LITERALS = const LITERALS, MATCH = const MATCH,
        options(nostack)) };
    at.wrapping_add(64)
}
