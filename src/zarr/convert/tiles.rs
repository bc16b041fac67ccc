//! Boxes that tile an array, and sets of their numbers.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

use crate::layout::PerAxis;

/// A box of elements.
pub type Region = PerAxis<Range<u64>>;

/// Boxes of one shape that cover `area` from its corner, numbered in C order.
pub struct Tiles<'a> {
    pub area: Region,
    pub tile: &'a [u64],
}

impl<'a> Tiles<'a> {
    pub fn over(shape: &[u64], tile: &'a [u64]) -> Self {
        Self { area: shape.iter().map(|&len| 0..len).collect(), tile }
    }

    pub fn len(&self) -> u64 {
        volume(self.counts())
    }

    /// The elements of a tile, as far as they lie in the area.
    pub fn region(&self, mut number: u64) -> Region {
        let mut region = self.area.clone();
        for ((range, &len), count) in region.iter_mut().zip(self.tile).zip(self.counts()).rev() {
            let start = range.start + number % count * len;
            *range = start..start.saturating_add(len).min(range.end);
            number /= count;
        }
        region
    }

    /// The place of each tile that shares an element with `region`.
    pub fn places(&self, region: &[Range<u64>]) -> impl Iterator<Item = PerAxis<u64>> + use<> {
        let along = |((range, area), &len): ((&Range<u64>, &Range<u64>), &u64)| {
            let (start, end) = (range.start - area.start, range.end.min(area.end) - area.start);
            if start < end { start / len..end.div_ceil(len) } else { 0..0 }
        };
        corners(region.iter().zip(&self.area).zip(self.tile).map(along).collect())
    }

    pub fn number(&self, place: &[u64]) -> u64 {
        place.iter().zip(self.counts()).fold(0, |number, (&at, count)| number * count + at)
    }

    fn counts(&self) -> PerAxis<u64> {
        lengths(&self.area).into_iter().zip(self.tile).map(|(len, &it)| len.div_ceil(it)).collect()
    }
}

/// Every position in `region`, in C order.
pub fn corners(region: Region) -> impl Iterator<Item = PerAxis<u64>> {
    let first = region.iter().map(|range| (!range.is_empty()).then_some(range.start)).collect();
    iter::successors(first, move |last: &PerAxis<u64>| {
        let axis = (0..last.len()).rfind(|&axis| last[axis] + 1 < region[axis].end)?;
        let reset = region[axis + 1..].iter().map(|range| range.start);
        Some(last[..axis].iter().copied().chain([last[axis] + 1]).chain(reset).collect())
    })
}

pub fn lengths(region: &[Range<u64>]) -> PerAxis<u64> {
    region.iter().map(|range| range.end - range.start).collect()
}

pub fn volume(lengths: impl IntoIterator<Item = u64>) -> u64 {
    lengths.into_iter().fold(1, u64::saturating_mul)
}

/// Task numbers, kept as runs, so that a billion neighbours cost no more than one.
#[derive(Debug, Clone, Default)]
pub struct Tasks {
    /// The end of each run, by its start.
    runs: BTreeMap<u64, u64>,
    len: u64,
}

impl Tasks {
    pub fn all(len: u64) -> Self {
        Self { runs: (len > 0).then_some((0, len)).into_iter().collect(), len }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn insert(&mut self, task: u64) {
        let start = match self.run_up_to(task) {
            Some(run) if run.contains(&task) => return,
            Some(run) if run.end == task => run.start,
            _ => task,
        };
        let end = self.runs.remove(&(task + 1)).unwrap_or(task + 1);
        self.runs.insert(start, end);
        self.len += 1;
    }

    pub fn remove(&mut self, task: u64) {
        if let Some(run) = self.run_up_to(task).filter(|run| run.contains(&task)) {
            self.runs.remove(&run.start);
            let rest = [(run.start, task), (task + 1, run.end)];
            self.runs.extend(rest.into_iter().filter(|(start, end)| start < end));
            self.len -= 1;
        }
    }

    /// The runs, dealt in order into at most `count` lists of about as many tasks.
    pub fn split(&self, count: u64) -> Vec<Vec<Range<u64>>> {
        let each = self.len.div_ceil(count.max(1));
        let (mut lists, mut room) = (Vec::<Vec<_>>::new(), 0);
        for mut run in self.runs.iter().map(|(&start, &end)| start..end) {
            while !run.is_empty() {
                if room == 0 {
                    lists.push(Vec::new());
                    room = each;
                }
                let taken = run.start..run.end.min(run.start + room);
                (run.start, room) = (taken.end, room - (taken.end - taken.start));
                lists.last_mut().expect("one was just pushed").push(taken);
            }
        }
        lists
    }

    /// The last run that starts at `task` or before.
    fn run_up_to(&self, task: u64) -> Option<Range<u64>> {
        self.runs.range(..=task).next_back().map(|(&start, &end)| start..end)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_tile_is_found_by_its_own_elements_alone() {
        let tiles = Tiles::over(&[5, 7], &[2, 3]);
        assert_eq!((tiles.len(), &tiles.region(8)[..]), (9, &[4..5, 6..7][..]));
        for number in 0..9 {
            let found = tiles.places(&tiles.region(number)).map(|place| tiles.number(&place));
            assert_eq!(found.collect::<Vec<_>>(), [number]);
        }
        assert_eq!(tiles.places(&[6..8, 0..3]).count(), 0);
        assert_eq!(Tiles::over(&[], &[]).places(&[]).count(), 1);
    }

    proptest! {
        #[test]
        fn tasks_are_a_set(changes in prop::collection::vec((any::<bool>(), 0..30u64), 0..80)) {
            let (mut tasks, mut model) = (Tasks::all(10), BTreeSet::from_iter(0..10));
            for (adds, task) in changes {
                if adds { tasks.insert(task) } else { tasks.remove(task) }
                if adds { model.insert(task) } else { model.remove(&task) };
            }
            let lists = tasks.split(4);
            prop_assert!(lists.len() <= 4 && tasks.len() == model.len() as u64);
            prop_assert!(lists.into_iter().flatten().flatten().eq(model));
        }
    }
}
