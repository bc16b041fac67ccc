//! Finite state entropy coding (RFC 8878, section 4.1).

use std::hint::select_unpredictable;

use super::bits::{self, Writer};

const MIN_LOG: u32 = 5;
const MAX_SYMBOLS: usize = 53;
const MAX_STATES: usize = 512;

/// Each symbol's share of `1 << log` states, of which there are at most `N`.
pub(super) struct Distribution<const N: usize> {
    pub(super) log: u32,
    shares: [u16; MAX_SYMBOLS],
    /// A bit for each symbol whose share is "less than one". It has one state, among the last.
    rare: u64,
}

/// What a decoder does in a state: it gives `symbol`, and moves to `base` plus the next `nbits` bits.
#[derive(Clone, Copy, Default)]
pub(super) struct State {
    pub(super) symbol: u8,
    pub(super) nbits: u8,
    pub(super) base: u16,
}

impl<const N: usize> Distribution<N> {
    /// Fits `counts`, which has at least two entries and is not all zeros.
    pub(super) fn fit(counts: &[u32]) -> Self {
        let total: u32 = counts.iter().sum();
        let used = counts.iter().filter(|&&count| count > 0).count();
        let log = total.ilog2().saturating_sub(2).max(used.ilog2() + 2).clamp(MIN_LOG, N.ilog2());
        let scale = (1 << log) as f32 / total as f32;
        let mut shares = [0; MAX_SYMBOLS];
        for (share, &count) in shares.iter_mut().zip(counts) {
            *share = ((count as f32 * scale + 0.5) as u16).max(u16::from(count > 0));
        }
        if used == 1 {
            // A stream's end is found by running out of bits, so every symbol must cost some.
            shares[usize::from(counts[0] > 0)] = 1;
        }
        let mut excess = shares.iter().map(|&share| i32::from(share)).sum::<i32>() - (1 << log);
        while let Some(largest) = shares[..counts.len()].iter_mut().max().filter(|_| excess != 0) {
            let change = excess.min((i32::from(*largest) + 3) / 4);
            *largest = (i32::from(*largest) - change) as u16;
            excess -= change;
        }
        Self { log, shares, rare: 0 }
    }

    /// One symbol, which takes no bits.
    pub(super) fn constant(symbol: u8) -> Self {
        Self {
            log: 0,
            shares: std::array::from_fn(|other| (other == usize::from(symbol)).into()),
            rare: 0,
        }
    }

    /// One that the format predefines, where a share of 0 stands for "less than one".
    pub(super) fn predefined(log: u32, given: &[u8]) -> Self {
        let shares =
            std::array::from_fn(|symbol| given.get(symbol).map_or(0, |&share| share.max(1).into()));
        Self {
            log,
            shares,
            rare: given.iter().rfold(0, |rare, &share| rare << 1 | u64::from(share == 0)),
        }
    }

    /// Writes the description of what [`fit`](Self::fit) gave, and returns its size.
    pub(super) fn write(&self, dst: &mut [u8]) -> usize {
        let mut out = Writer::new(dst);
        out.put((self.log - MIN_LOG).into(), 4);
        let (mut left, mut symbol) = (1 << self.log, 0);
        while left > 0 {
            let share = usize::from(self.shares[symbol]);
            let (nbits, short) = field(left);
            match share + 1 {
                value if value < short => out.put(value as u64, nbits - 1),
                value if value < 1 << (nbits - 1) => out.put(value as u64, nbits),
                value => out.put((value + short) as u64, nbits),
            }
            (left, symbol) = (left - share, symbol + 1);
            if share == 0 {
                let zeros = self.shares[symbol..].iter().take_while(|&&share| share == 0).count();
                (0..zeros / 3).for_each(|_| out.put(3, 2));
                out.put(zeros as u64 % 3, 2);
                symbol += zeros;
            }
        }
        out.len()
    }

    /// Takes a description of at most `nsymbols` from the start of `src`. `None` if it is invalid.
    #[inline(always)]
    pub(super) fn read(src: &mut &[u8], nsymbols: usize) -> Option<Self> {
        let log = Some(bits::peek(src, 0, 4) as u32 + MIN_LOG).filter(|&log| log <= N.ilog2())?;
        let mut shares = [0; MAX_SYMBOLS];
        let (mut at, mut left, mut symbol, mut rare) = (4, 1_usize << log, 0, 0);
        while left > 0 {
            let (nbits, short) = field(left);
            let (low, top) =
                (bits::peek(src, at, nbits - 1), bits::peek(src, at + nbits as usize - 1, 1));
            let value = select_unpredictable(
                (low < short) | (top == 0),
                low,
                (low + (1 << (nbits - 1))) - short,
            );
            at += nbits as usize - usize::from(low < short);
            let share = value.abs_diff(1);
            *shares[..nsymbols].get_mut(symbol)? = share as u16;
            rare |= u64::from(value == 0) << symbol;
            (left, symbol) = (left.checked_sub(share)?, symbol + 1);
            let mut zeros = if share == 0 { 3 } else { 0 };
            while zeros == 3 {
                zeros = bits::peek(src, at, 2);
                (at, symbol) = (at + 2, symbol + zeros);
            }
        }
        src.split_off(..at.div_ceil(8)).map(|_| Self { log, shares, rare })
    }

    /// Calls `visit` with each state of the decoder and its number.
    #[inline(always)]
    pub(super) fn for_each_state(&self, mut visit: impl FnMut(usize, State)) {
        let mut next = self.shares;
        for (index, &symbol) in self.spread()[..1 << self.log].iter().enumerate() {
            let rank = &mut next[usize::from(symbol)];
            let nbits = self.log - (*rank | 1).ilog2();
            visit(
                index,
                State { symbol, nbits: nbits as u8, base: (*rank << nbits) - (1 << self.log) },
            );
            *rank += 1;
        }
    }

    pub(super) fn encoder(&self) -> Encoder<N> {
        let mut encoder = Encoder { log: self.log, rules: [Rule::default(); 64], states: [0; N] };
        let (mut next, mut first) = ([0; MAX_SYMBOLS], 0);
        for (symbol, &share) in self.shares.iter().enumerate().filter(|&(_, &share)| share > 0) {
            let (share, most) = (u32::from(share), self.log - share.ilog2());
            let to_nbits = (most << 16).wrapping_sub(share << most);
            encoder.rules[symbol] =
                Rule { to_nbits, to_index: u32::wrapping_sub(first, share), first };
            next[symbol] = first as usize;
            first += share;
        }
        for (state, &symbol) in self.spread()[..1 << self.log].iter().enumerate() {
            encoder.states[next[usize::from(symbol)]] = state as u16 + (1 << self.log);
            next[usize::from(symbol)] += 1;
        }
        encoder
    }

    /// The symbol of each state.
    #[inline(always)]
    fn spread(&self) -> [u8; N] {
        let size = 1 << self.log;
        let (mut symbols, mut ordinary) = ([0; N], size);
        // The symbols in order, each as often as its share. Writing eight at a time spares a branch for most.
        let (mut ordered, mut len) = ([0; MAX_STATES + 8], 0);
        for (symbol, &share) in (0..).zip(&self.shares) {
            if self.rare >> symbol & 1 != 0 {
                ordinary -= 1;
                symbols[ordinary] = symbol;
                continue;
            }
            ordered[len..len + 8].fill(symbol);
            for more in (8..usize::from(share)).step_by(8) {
                ordered[len + more..len + more + 8].fill(symbol);
            }
            len += usize::from(share);
            if len == ordinary {
                break;
            }
        }
        if ordinary == size {
            for (step, &symbol) in ordered[..size].iter().enumerate() {
                symbols[(step * (size / 2 + size / 8 + 3)) & (size - 1) & (N - 1)] = symbol;
            }
            return symbols;
        }
        let places = (0..size)
            .map(|step| (step * (size / 2 + size / 8 + 3)) & (size - 1))
            .filter(|&at| at < ordinary);
        places.zip(&ordered).for_each(|(at, &symbol)| symbols[at % N] = symbol);
        symbols
    }
}

/// The width of a share's field when `left` states are unassigned, and how many small values take a bit less.
fn field(left: usize) -> (u32, usize) {
    let nbits = (left + 1).ilog2() + 1;
    (nbits, (1 << nbits) - 2 - left)
}

/// Codes symbols from the last to the first. Its states are the decoder's plus their number.
pub(super) struct Encoder<const N: usize> {
    log: u32,
    rules: [Rule; 64],
    /// Grouped by symbol.
    states: [u16; N],
}

#[derive(Clone, Copy, Default)]
struct Rule {
    to_nbits: u32,
    to_index: u32,
    first: u32,
}

impl<const N: usize> Encoder<N> {
    /// A state for the last symbol, from which a decoder would read at least one more bit.
    pub(super) fn start(&self, symbol: u8) -> u32 {
        self.states[self.rules[usize::from(symbol)].first as usize].into()
    }

    /// Moves to a state of `symbol`, and returns the bits that lead back and their number.
    #[inline(always)]
    pub(super) fn step(&self, state: &mut u32, symbol: u8) -> (u64, u32) {
        let rule = self.rules[usize::from(symbol) % 64];
        let nbits = state.wrapping_add(rule.to_nbits) >> 16;
        let low = *state & ((1 << nbits) - 1);
        *state = self.states[(*state >> nbits).wrapping_add(rule.to_index) as usize % N].into();
        (low.into(), nbits)
    }

    /// Writes the state in which the decoder starts.
    #[inline(always)]
    pub(super) fn finish(&self, state: u32, out: &mut Writer) {
        out.put((state - (1 << self.log)).into(), self.log);
    }
}
