//! A set of worlds, one bit each.

use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, BitXorAssign, Not};

use borsh::{BorshDeserialize, BorshSerialize};

/// Worlds are drawn, stored and queried this many at a time.
pub const BATCH_WORLDS: usize = 1024;
const WORDS: usize = BATCH_WORLDS / 64;

/// The worlds of one batch in which something holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
#[repr(align(64))]
pub struct Mask(pub [u64; WORDS]);

impl Mask {
    pub const NONE: Mask = Mask([0; WORDS]);
    pub const ALL: Mask = Mask([!0; WORDS]);

    #[inline(always)]
    pub fn contains(&self, world: usize) -> bool {
        self.0[world / 64] >> (world % 64) & 1 == 1
    }

    #[inline(always)]
    pub fn insert(&mut self, world: usize) {
        self.0[world / 64] |= 1 << (world % 64);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |any, word| any | word) == 0
    }

    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    /// Visits the worlds in ascending order.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(usize)) {
        let mut occupied = (0..WORDS).fold(0u32, |words, index| words | u32::from(self.0[index] != 0) << index);
        while occupied != 0 {
            let index = occupied.trailing_zeros() as usize;
            let mut word = self.0[index];
            occupied &= occupied - 1;
            while word != 0 {
                visit(index * 64 + word.trailing_zeros() as usize);
                word &= word - 1;
            }
        }
    }
}

impl Not for Mask {
    type Output = Mask;

    #[inline(always)]
    fn not(self) -> Mask {
        self ^ Mask::ALL
    }
}

macro_rules! bitwise {
    ($op:ident, $method:ident, $op_assign:ident, $method_assign:ident) => {
        impl $op_assign for Mask {
            #[inline(always)]
            fn $method_assign(&mut self, other: Mask) {
                for index in 0..WORDS {
                    self.0[index].$method_assign(other.0[index]);
                }
            }
        }

        impl $op for Mask {
            type Output = Mask;

            #[inline(always)]
            fn $method(mut self, other: Mask) -> Mask {
                self.$method_assign(other);
                self
            }
        }
    };
}

bitwise!(BitAnd, bitand, BitAndAssign, bitand_assign);
bitwise!(BitOr, bitor, BitOrAssign, bitor_assign);
bitwise!(BitXor, bitxor, BitXorAssign, bitxor_assign);
