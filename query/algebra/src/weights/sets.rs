//! Compact storage for many sets of worlds.

use borsh::{BorshDeserialize, BorshSerialize};
use marginalia_base::{BATCH_WORLDS, Mask};
use multiversion::multiversion;

use super::Counts;

/// Most values are very rare or nearly sure. Up to this many exceptions, a list is smaller and faster than a mask.
const LONGEST_LIST: usize = 24;

const KIND_SHIFT: u32 = 30;
const EVERY: u32 = 0;
const FEW: u32 = 1;
const ALL_BUT: u32 = 2;
const DENSE: u32 = 3;

#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub struct WorldSets {
    /// A kind, and a place in `lists` or `masks`.
    handles: Vec<u32>,
    /// Each list follows its length.
    lists: Vec<u16>,
    masks: Vec<Mask>,
}

impl WorldSets {
    pub fn len(&self) -> usize {
        self.handles.len()
    }

    pub fn is_empty(&self) -> bool {
        self.handles.is_empty()
    }

    #[inline]
    pub fn push(&mut self, worlds: &Mask) {
        push(self, worlds);
    }

    #[inline]
    pub fn get(&self, index: usize) -> Counts<'_> {
        let handle = self.handles[index];
        let place = (handle & ((1 << KIND_SHIFT) - 1)) as usize;
        let list = || &self.lists[place + 1..][..self.lists[place] as usize];
        match handle >> KIND_SHIFT {
            EVERY => Counts::EVERY_SAMPLE,
            FEW => Counts::Few(list()),
            ALL_BUT => Counts::AllBut(list()),
            _ => Counts::Borrowed(&self.masks[place]),
        }
    }

    /// Whether the set holds every world, so that nothing changed during the batch.
    #[inline]
    pub fn is_full(&self, index: usize) -> bool {
        self.handles[index] >> KIND_SHIFT == EVERY
    }

    pub fn shrink_to_fit(&mut self) {
        self.handles.shrink_to_fit();
        self.lists.shrink_to_fit();
        self.masks.shrink_to_fit();
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.handles) + size_of_val(&*self.lists) + size_of_val(&*self.masks)
    }
}

#[multiversion(targets("x86_64+avx2+popcnt+bmi1"))]
fn push(sets: &mut WorldSets, worlds: &Mask) {
    let count = worlds.count() as usize;
    let (kind, place) = if count == BATCH_WORLDS {
        (EVERY, 0)
    } else if count.min(BATCH_WORLDS - count) > LONGEST_LIST {
        sets.masks.push(*worlds);
        (DENSE, sets.masks.len() - 1)
    } else {
        let (kind, listed) = if count <= LONGEST_LIST { (FEW, *worlds) } else { (ALL_BUT, !*worlds) };
        let place = sets.lists.len();
        sets.lists.push(count.min(BATCH_WORLDS - count) as u16);
        listed.for_each(|world| sets.lists.push(world as u16));
        (kind, place)
    };
    assert!(place < 1 << KIND_SHIFT);
    sets.handles.push(kind << KIND_SHIFT | place as u32);
}
