//! The loops of a formula, and the slots through which they pass their values.

use super::loops::Loop;

/// The most slots of a program.
const MAX_SLOTS: usize = 2048;

/// One loop of a [`Program`].
pub struct Stage {
    /// What it computes.
    pub run: &'static Loop,
    /// The slots of its arguments.
    pub reads: &'static [u16],
    /// The slots of its results.
    pub writes: &'static [u16],
    /// A bit for each output that needs it. It is skipped if none of those is wanted.
    pub serves: u64,
}

/// An element-wise function of any number of inputs and outputs.
///
/// A slot holds a tile of one value. They are numbered in this order: the inputs, the constants, the
/// outputs, and the temporaries.
pub struct Program {
    pub(super) inputs: usize,
    pub(super) constants: &'static [f64],
    pub(super) outputs: usize,
    pub(super) slots: usize,
    pub(super) stages: &'static [Stage],
}

impl Program {
    /// # Panics
    /// Unless, whichever outputs are wanted, each of them is written and no slot is read before it is.
    /// That is what lets a pass leave its memory uninitialised.
    pub const fn new(
        inputs: usize,
        constants: &'static [f64],
        outputs: usize,
        stages: &'static [Stage],
    ) -> Self {
        let given = inputs + constants.len();
        assert!(inputs <= MAX_SLOTS && outputs <= u64::BITS as usize);
        let mut slots = given + outputs;
        // For each slot, the outputs for which some stage so far has written it.
        let mut written = [0u64; MAX_SLOTS];
        let mut rest = stages;
        while let [stage, later @ ..] = rest {
            assert!(stage.reads.len() == stage.run.reads && stage.writes.len() == stage.run.writes);
            let mut reads = stage.reads;
            while let &[slot, ref others @ ..] = reads {
                let slot = slot as usize;
                assert!(slot < given || stage.serves & !written[slot] == 0, "a slot has no value");
                reads = others;
            }
            let mut writes = stage.writes;
            while let &[slot, ref others @ ..] = writes {
                let slot = slot as usize;
                assert!(slot >= given, "an input is overwritten");
                assert!(slot < MAX_SLOTS, "the formula is too long");
                written[slot] |= stage.serves;
                slots = if slot < slots { slots } else { slot + 1 };
                writes = others;
            }
            rest = later;
        }
        let mut output = 0;
        while output < outputs {
            assert!(written[given + output] >> output & 1 == 1, "an output has no value");
            output += 1;
        }
        Self { inputs, constants, outputs, slots, stages }
    }

    pub(super) fn slot_of_output(&self, output: usize) -> usize {
        assert!(output < self.outputs);
        self.inputs + self.constants.len() + output
    }
}
