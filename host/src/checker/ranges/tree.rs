//! Stretches by their starts, in a tree whose copies share all that they have not changed.
//!
//! Each band of rows copies a pattern's unit, changes it a little, and compares it with the band
//! before. A treap's shape follows from its keys alone, and an `Rc` of something `Eq` equals itself at
//! once, so none of that visits the shared parts.

use std::{
    cmp::Ordering,
    hash::{BuildHasher, RandomState},
    rc::Rc,
    sync::LazyLock,
};

use super::Stretch;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Tree(Option<Rc<Node>>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Node {
    /// Of all under it. It comes first, so that it tells most unequal trees apart at once.
    digest: u64,
    stretch: Stretch,
    /// The earlier stretches, and the later.
    sides: [Tree; 2],
}

/// One to one. The key is random, so that no model can choose addresses that make a tree deep.
fn scrambled(number: u64) -> u64 {
    static KEY: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));
    let round = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    round(round(round(number ^ *KEY)))
}

impl Node {
    fn start(&self) -> usize {
        self.stretch.range.start
    }

    fn outranks(&self, start: usize) -> bool {
        scrambled(self.start() as u64) > scrambled(start as u64)
    }

    /// Changes a node that no other tree then shares.
    fn edit<T>(node: &mut Rc<Self>, change: impl FnOnce(&mut Self) -> T) -> T {
        let node = Rc::make_mut(node);
        let result = change(node);
        let Stretch { range, pattern } = &node.stretch;
        let unit = pattern.as_ref().map_or(0, |it| it.unit.0.digest());
        let own = scrambled(unit ^ range.start as u64 ^ (range.end as u64).rotate_left(32));
        node.digest = own ^ node.sides[0].digest() ^ node.sides[1].digest();
        result
    }
}

impl Tree {
    fn digest(&self) -> u64 {
        self.0.as_ref().map_or(0, |node| node.digest)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The last stretch that starts by `address`, and the first that starts after it.
    pub(super) fn neighbours(&self, address: usize) -> [Option<&Stretch>; 2] {
        let (mut tree, mut found) = (self, [None; 2]);
        while let Some(node) = &tree.0 {
            let is_later = node.start() > address;
            found[usize::from(is_later)] = Some(&node.stretch);
            tree = &node.sides[usize::from(!is_later)];
        }
        found
    }

    /// It takes the place of any with the same start.
    pub(super) fn insert(&mut self, stretch: Stretch) {
        let start = stretch.range.start;
        match &mut self.0 {
            Some(node) if node.start() == start => Node::edit(node, |node| node.stretch = stretch),
            Some(node) if node.outranks(start) => Node::edit(node, |node| {
                node.sides[usize::from(start > node.start())].insert(stretch);
            }),
            root => {
                let sides = Self(root.take()).split(start);
                let node = Node {
                    digest: 0,
                    stretch,
                    sides,
                };
                Node::edit(root.insert(Rc::new(node)), |_| ());
            }
        }
    }

    pub(super) fn remove(&mut self, start: usize) -> Option<Stretch> {
        let node = self.0.as_mut()?;
        let side = match start.cmp(&node.start()) {
            Ordering::Equal => {
                let Node { stretch, sides, .. } = Rc::unwrap_or_clone(self.0.take()?);
                *self = Self::joined(sides);
                return Some(stretch);
            }
            order => usize::from(order.is_gt()),
        };
        Node::edit(node, |node| node.sides[side].remove(start))
    }

    /// Those that start before `start`, and the rest.
    fn split(mut self, start: usize) -> [Self; 2] {
        let Some(node) = &mut self.0 else {
            return Default::default();
        };
        let cut = usize::from(node.start() < start);
        let mut parts = Node::edit(node, |node| {
            let mut parts = std::mem::take(&mut node.sides[cut]).split(start);
            node.sides[cut] = std::mem::take(&mut parts[1 - cut]);
            parts
        });
        parts[1 - cut] = self;
        parts
    }

    fn joined(parts: [Self; 2]) -> Self {
        let [mut earlier, mut later] = match parts.map(|part| part.0) {
            [Some(earlier), Some(later)] => [earlier, later],
            [earlier, later] => return Self(earlier.or(later)),
        };
        if earlier.outranks(later.start()) {
            Node::edit(
                &mut earlier,
                |Node {
                     sides: [_, inner], ..
                 }| {
                    *inner = Self::joined([std::mem::take(inner), Self(Some(later))]);
                },
            );
            return Self(Some(earlier));
        }
        Node::edit(
            &mut later,
            |Node {
                 sides: [inner, _], ..
             }| {
                *inner = Self::joined([Self(Some(earlier)), std::mem::take(inner)]);
            },
        );
        Self(Some(later))
    }
}
