//! Chooses which two terms of an einsum to contract next, from their labels and sizes alone.

use super::MAX_LABELS;

/// A set of labels, a bit for each.
pub(super) type Labels = u128;

/// Up to this many terms, the cheapest of all orders is found. There are 2,700 for six.
const SEARCHED: usize = 6;

/// With more terms, the next pair is chosen among this many, which bounds the cost of a choice.
const CONSIDERED: usize = 64;

pub(super) fn set_of(labels: &[usize]) -> Labels {
    labels.iter().fold(0, |set, label| set | 1 << label)
}

/// The labels that are in at least one, two and three of some sets.
pub(super) fn by_uses(sets: impl Iterator<Item = Labels>) -> [Labels; 3] {
    sets.fold([0; 3], |[once, twice, thrice], set| {
        [once | set, twice | once & set, thrice | twice & set]
    })
}

/// Two terms by their numbers, the lower first, and the labels of their product.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Pair {
    pub terms: [usize; 2],
    pub kept: Labels,
}

/// The size of each label, and the labels of the result.
pub(super) struct Costs<'a> {
    pub sizes: &'a [usize; MAX_LABELS],
    pub output: Labels,
}

impl Costs<'_> {
    /// The next pair of two or more `terms`. Their product replaces them, as the last term.
    pub fn next(&self, terms: &[Labels]) -> Pair {
        let best = (terms.len() <= SEARCHED).then(|| self.cheapest(terms, f64::INFINITY));
        best.flatten().map_or_else(|| self.greedy(terms), |(pair, _)| pair)
    }

    fn numel(&self, labels: Labels) -> f64 {
        let rest = std::iter::successors(Some(labels), |rest| Some(rest & rest.wrapping_sub(1)));
        let sizes = rest
            .take_while(|&rest| rest != 0)
            .map(|rest| self.sizes[rest.trailing_zeros() as usize]);
        sizes.map(|size| size as f64).product()
    }

    fn pairs(&self, terms: &[Labels]) -> impl Iterator<Item = Pair> {
        let [_, twice, thrice] = by_uses(terms.iter().copied().chain([self.output]));
        let numbers = (1..terms.len().min(CONSIDERED)).flat_map(|b| (0..b).map(move |a| [a, b]));
        numbers.map(move |[a, b]| Pair {
            terms: [a, b],
            kept: (terms[a] ^ terms[b]) & twice | terms[a] & terms[b] & thrice,
        })
    }

    /// The first pair and the multiplications of the cheapest order, if it needs fewer than `limit`.
    fn cheapest(&self, terms: &[Labels], mut limit: f64) -> Option<(Pair, f64)> {
        let mut best = None;
        for pair @ Pair { terms: [a, b], kept } in self.pairs(terms) {
            let mut cost = self.numel(terms[a] | terms[b]);
            if terms.len() > 2 && cost < limit {
                let others = (0..terms.len()).filter(|&term| term != a && term != b);
                let rest: Vec<Labels> = others.map(|term| terms[term]).chain([kept]).collect();
                cost += self.cheapest(&rest, limit - cost).map_or(f64::INFINITY, |rest| rest.1);
            }
            if cost < limit {
                (best, limit) = (Some((pair, cost)), cost);
            }
        }
        best
    }

    /// The pair that frees the most memory, of those that share a label if any do.
    fn greedy(&self, terms: &[Labels]) -> Pair {
        let rated = self.pairs(terms).map(|pair| {
            let [a, b] = pair.terms.map(|term| terms[term]);
            (a & b == 0, self.numel(pair.kept) - self.numel(a) - self.numel(b), pair)
        });
        rated.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).expect("two terms or more").2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first pair for a chain of matrices, the nth of which is `sizes[n]` by `sizes[n + 1]`.
    fn first_of_chain(chain: &[usize]) -> [usize; 2] {
        let sizes = std::array::from_fn(|label| chain.get(label).copied().unwrap_or(1));
        let terms: Vec<Labels> = (1..chain.len()).map(|col| set_of(&[col - 1, col])).collect();
        Costs { sizes: &sizes, output: set_of(&[0, terms.len()]) }.next(&terms).terms
    }

    #[test]
    fn a_chain_starts_at_its_thin_end() {
        assert_eq!(first_of_chain(&[100, 100, 100, 2]), [1, 2]);
        assert_eq!(first_of_chain(&[2, 100, 100, 100]), [0, 1]);
    }

    #[test]
    fn the_whole_order_counts_and_not_only_the_next_step() {
        // The second product is the cheaper, 1,800 to 2,000, but leads to 3,600 in all, not 2,900.
        assert_eq!(first_of_chain(&[10, 20, 10, 9]), [0, 1]);
    }

    #[test]
    fn a_long_chain_first_gets_rid_of_its_widest_dim() {
        assert_eq!(first_of_chain(&[9, 9, 9, 9, 9, 500, 9, 9, 9, 9]), [4, 5]);
    }
}
