//! A list of texts that can also be searched. A vocabulary is built while the first token is waited
//! for, and an allocation for each text would take most of that time.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use std::hash::{BuildHasher, RandomState};

/// All of them take under 4 GB, since a file's header does.
pub(super) struct Texts {
    joined: String,
    /// Text `i` is `joined[bounds[i]..bounds[i + 1]]`.
    bounds: Vec<u32>,
    /// The index of the first of each text.
    indices: HashTable<u32>,
    hasher: RandomState,
}

impl Texts {
    pub fn new<'a>(texts: impl ExactSizeIterator<Item = &'a str>) -> Self {
        let mut indices = HashTable::with_capacity(texts.len());
        let mut joined = String::new();
        let mut bounds = vec![0];
        let hasher = RandomState::new();
        for (index, text) in (0..).zip(texts) {
            joined += text;
            bounds.push(joined.len() as u32);
            let at = |&index: &u32| part(&joined, &bounds, index);
            let rehash = |index: &u32| hasher.hash_one(at(index));
            if let Entry::Vacant(entry) =
                indices.entry(hasher.hash_one(text), |old| at(old) == text, rehash)
            {
                entry.insert(index);
            }
        }
        Self { joined, bounds, indices, hasher }
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn get(&self, index: u32) -> &str {
        part(&self.joined, &self.bounds, index)
    }

    pub fn index_of(&self, text: &str) -> Option<u32> {
        self.indices.find(self.hasher.hash_one(text), |&index| self.get(index) == text).copied()
    }

    /// A text that is there twice, and is not empty.
    pub fn repeated(&self) -> Option<&str> {
        let suspects = if self.indices.len() == self.len() { 0 } else { self.len() as u32 };
        let is_repeated =
            |&(index, text): &(u32, &str)| !text.is_empty() && self.index_of(text) != Some(index);
        (0..suspects).map(|index| (index, self.get(index))).find(is_repeated).map(|(_, text)| text)
    }
}

fn part<'a>(joined: &'a str, bounds: &[u32], index: u32) -> &'a str {
    &joined[bounds[index as usize] as usize..bounds[index as usize + 1] as usize]
}
