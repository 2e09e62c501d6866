//! Disjoint sets.

/// Union-find over `0..count`.
pub struct DisjointSets(Vec<u32>);

impl DisjointSets {
    pub fn new(count: usize) -> DisjointSets {
        DisjointSets((0..count as u32).collect())
    }

    /// The smallest member of the set.
    #[inline(always)]
    pub fn root(&mut self, mut member: u32) -> u32 {
        while self.0[member as usize] != member {
            let grandparent = self.0[self.0[member as usize] as usize];
            self.0[member as usize] = grandparent;
            member = grandparent;
        }
        member
    }

    /// The root of every member.
    pub fn into_roots(mut self) -> Vec<u32> {
        // A parent is never larger than its child, so it is settled first.
        (0..self.0.len()).for_each(|member| self.0[member] = self.0[self.0[member] as usize]);
        self.0
    }

    #[inline(always)]
    pub fn join(&mut self, first: u32, second: u32) {
        let (first, second) = (self.root(first), self.root(second));
        self.0[first.max(second) as usize] = first.min(second);
    }
}
