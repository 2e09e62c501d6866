//! Breadth-first search that costs only what it visits.

use smallvec::SmallVec;

pub(crate) struct Walker {
    /// For each node, the walk that last saw it.
    seen: Vec<u64>,
    walk: u64,
    queue: Vec<u32>,
}

impl Walker {
    pub fn new(nodes: usize) -> Walker {
        Walker { seen: vec![0; nodes], walk: 0, queue: Vec::new() }
    }

    /// The nodes in the order in which they are reached from `starts`, until `is_last` holds for one.
    pub fn walk<I: Iterator<Item = u32>>(
        &mut self,
        starts: &[u32],
        neighbours: impl Fn(u32) -> I,
        mut is_last: impl FnMut(u32) -> bool,
    ) -> &[u32] {
        self.walk += 1;
        self.queue.clear();
        let mut next = 0;
        let mut reach = |node: u32, queue: &mut Vec<u32>| {
            let is_new = std::mem::replace(&mut self.seen[node as usize], self.walk) != self.walk;
            queue.extend(is_new.then_some(node));
            is_new && is_last(node)
        };
        let mut done = starts.iter().any(|&start| reach(start, &mut self.queue));
        while let Some(&node) = self.queue.get(next).filter(|_| !done) {
            done = neighbours(node).any(|other| reach(other, &mut self.queue));
            next += 1;
        }
        &self.queue
    }

    /// Whether a connected set stays so without some nodes, which ascend. Neighbours are within the set.
    pub fn can_spare<I: Iterator<Item = u32>>(&mut self, nodes: &[u32], neighbours: impl Fn(u32) -> I) -> bool {
        let others = |from| neighbours(from).filter(|other| nodes.binary_search(other).is_err());
        let mut around: SmallVec<[u32; 16]> = nodes.iter().copied().flat_map(others).collect();
        around.sort_unstable();
        around.dedup();
        let mut missing = around.len();
        self.walk(&around[..missing.min(1)], others, |reached| {
            missing -= usize::from(around.binary_search(&reached).is_ok());
            missing == 0
        });
        missing == 0
    }
}
