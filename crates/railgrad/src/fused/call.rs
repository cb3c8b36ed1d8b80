//! One call of a formula: its shapes and dtypes, its forward pass, and the node that runs the backward one.

use super::composed::composed;
use super::tables::{Formula, Given, Gradient, Term};
use crate::args::{Arg, arg, common_dtype, is_past_f32};
use crate::autograd::{Twinned, record_twinned};
use crate::backend::dtype::computing;
use crate::backend::fused::Wanted;
use crate::backend::{Array, Input, Result, Sizes, ensure, shape};
use crate::failure::Outcome;
use crate::trace::span;
use crate::{DType, Scalar, Tensor};
use smallvec::SmallVec;

/// A value for each argument, result or input.
type List<T> = SmallVec<[T; 8]>;

fn has(set: u64, place: usize) -> bool {
    set >> place & 1 == 1
}

/// The arguments in `set`.
fn among<'a>(arguments: &'a [Arg], set: u64) -> impl Iterator<Item = Arg<'a>> {
    let members = arguments.iter().enumerate().filter(move |&(place, _)| has(set, place));
    members.map(|(_, argument)| argument.borrow())
}

/// The set of the tensors that pass `test`.
fn tensors_that(arguments: &[Arg], test: impl Fn(&Tensor) -> bool) -> u64 {
    let passes = |argument: &Arg| argument.tensor().is_some_and(&test);
    arguments.iter().rev().fold(0, |set, argument| set << 1 | u64::from(passes(argument)))
}

fn broadcast(arguments: &[Arg], set: u64) -> Result<Sizes> {
    let mut dims = Sizes::from(&[][..]);
    for argument in among(arguments, set) {
        if !shape::same(&dims, argument.dims()) {
            dims = shape::broadcast(&dims, argument.dims())?;
        }
    }
    Ok(dims)
}

/// The results of `formula`.
#[track_caller]
pub(super) fn call(
    formula: &'static Formula,
    arguments: &[Arg],
    captured: &[Scalar],
) -> Vec<Tensor> {
    span!("fuse", arguments[0]);
    let call = Call::new(formula, arguments, captured).or_panic_in("fuse");
    let Some(float) = call.float.filter(|_| call.is_one_pass) else {
        return call.on_tensors(arguments);
    };
    let outputs = call.forward(arguments, float).or_panic_in("fuse");

    // As on tensors, an argument that no gradient reaches is not on the graph, and nor is such a result.
    let flows = formula.results.iter().fold(0, |set, given| set | given.flows);
    let tensors = arguments.iter().enumerate().filter_map(|(place, argument)| {
        argument.tensor().map(|x| if has(flows, place) { x.clone() } else { x.detach() })
    });
    let mut results = record_twinned("fuse", call, &List::from_iter(tensors), outputs, Vec::new());
    let tracked = tensors_that(arguments, Tensor::requires_grad);
    for (result, given) in results.iter_mut().zip(formula.results) {
        if result.requires_grad() && given.flows & tracked == 0 {
            *result = result.detach();
        }
    }
    results
}

/// All of a call but its tensors.
struct Call {
    formula: &'static Formula,
    /// For each argument, the plain number that it is.
    numbers: List<Option<Scalar>>,
    captured: List<Scalar>,
    /// The shape that all arguments broadcast to.
    dims: Sizes,
    /// The type to compute in, if some tensor is of floats and nothing is complex.
    float: Option<DType>,
    /// That of each result, if it is of floats.
    dtypes: List<DType>,
    is_one_pass: bool,
}

impl Call {
    fn new(formula: &'static Formula, arguments: &[Arg], captured: &[Scalar]) -> Result<Self> {
        for (place, argument) in arguments.iter().enumerate() {
            let dtype = argument.dtype();
            let fits = dtype == DType::Bool || !has(formula.conditions, place);
            ensure!(
                fits,
                DType,
                "argument {place} is a condition and must be bool, but is {dtype}"
            );
        }
        let used = formula.results.iter().fold(0, |set, given| set | given.uses);
        let dims = broadcast(arguments, used)?;
        let numbers = List::from_iter(arguments.iter().map(|argument| match *argument {
            Arg::Number(number) => Some(number),
            _ => None,
        }));
        let literals = formula.terms.iter().filter_map(|term| match term {
            Term::Number(number) => Some(number),
            _ => None,
        });
        let mut all_numbers = numbers.iter().flatten().chain(captured).chain(literals);
        let is_complex = among(arguments, used).any(|argument| argument.dtype().is_complex())
            || captured.iter().any(|number| number.dtype().is_complex());

        let floats = tensors_that(arguments, |x| x.dtype().is_float());
        let common = |set: u64| common_dtype(&List::from_iter(among(arguments, set & floats)));
        let mut float = None;
        let mut dtypes = List::new();
        if used & floats != 0 && !is_complex {
            let whole = common(used)?;
            let is_lifted = all_numbers.any(|&number| is_past_f32(number));
            float = Some(if is_lifted { DType::F64 } else { computing(whole)? });
            for &Given { is_bool, sources, .. } in formula.results {
                let is_own = sources & floats != 0 && sources & floats != used & floats;
                let dtype = if is_own { common(sources)? } else { whole };
                dtypes.push(if is_bool { DType::Bool } else { dtype });
            }
        }

        // A step on integers alone is exact on tensors, and one on bools alone gives a bool.
        let integers = tensors_that(arguments, |x| x.dtype().is_integer());
        let bools = tensors_that(arguments, |x| x.dtype() == DType::Bool);
        let is_in_floats =
            |&set: &u64| set & floats != 0 || set & integers == 0 && (set & bools).count_ones() < 2;
        let mut is_one_pass = formula.meetings.iter().all(is_in_floats);
        for given in formula.results.iter().filter(|given| given.uses != used) {
            is_one_pass &= shape::same(&broadcast(arguments, given.uses)?, &dims);
        }
        Ok(Self { formula, numbers, captured: captured.into(), dims, float, dtypes, is_one_pass })
    }

    /// The inputs that both programs take, with `arrays` for the arguments that are not numbers.
    fn inputs<'a>(&self, mut arrays: impl Iterator<Item = &'a Array>) -> Vec<Input<'a>> {
        let mut inputs = Vec::with_capacity(
            2 * (self.numbers.len() + self.formula.results.len()) + self.captured.len(),
        );
        inputs.extend(self.numbers.iter().map(|number| match *number {
            Some(number) => Input::Scalar(number),
            None => arrays.next().expect("each argument is a number or a tensor").into(),
        }));
        inputs.extend(self.captured.iter().copied().map(Input::Scalar));
        inputs.extend(self.numbers.iter().map(|number| Input::Scalar(number.is_some().into())));
        inputs
    }

    fn forward(&self, arguments: &[Arg], float: DType) -> Result<Vec<Array>> {
        let inputs = self.inputs(arguments.iter().filter_map(Arg::tensor).map(Tensor::array));
        let wanted = self.formula.results.iter().zip(&self.dtypes);
        let wanted =
            wanted.map(|(given, &dtype)| Wanted { output: given.output, dims: &self.dims, dtype });
        self.formula.forward.run(&inputs, &self.dims, float, &List::from_iter(wanted))
    }

    #[track_caller]
    fn on_tensors(&self, arguments: &[Arg]) -> Vec<Tensor> {
        let mut results = composed(self.formula, arguments, &self.captured, self.float);
        for (result, &dtype) in results.iter_mut().zip(&self.dtypes) {
            if result.dtype().is_float() || self.is_one_pass {
                *result = result.to_dtype(dtype);
            }
        }
        results
    }
}

impl Twinned for Call {
    fn gradients(
        &self,
        arrays: &[Array],
        _: Vec<Array>,
        grads: &[Option<Array>],
        needed: &[bool],
    ) -> Result<Vec<Option<Array>>> {
        let Formula { results, gradients, backward, .. } = self.formula;
        let seeded = results.iter().zip(grads).filter(|(_, grad)| grad.is_some());
        let reached = seeded.fold(0, |set, (given, _)| set | given.flows);
        let places = (0..self.numbers.len()).filter(|&place| self.numbers[place].is_none());

        // Arguments with the same gradient, such as the neighbours in a stencil, share one array.
        let mut found = vec![None; arrays.len()];
        let mut wanted = List::<Wanted>::new();
        let mut takers = List::new();
        for (nth, place) in
            places.enumerate().filter(|&(nth, place)| needed[nth] && has(reached, place))
        {
            match gradients[place] {
                Gradient::None => {}
                Gradient::Seed(result) => found[nth].clone_from(&grads[result]),
                Gradient::Output(output) => {
                    let own =
                        Wanted { output, dims: arrays[nth].dims(), dtype: arrays[nth].dtype() };
                    if !wanted.contains(&own) {
                        wanted.push(own);
                    }
                    takers.push((nth, own));
                }
            }
        }

        let mut inputs = self.inputs(arrays.iter());
        inputs.extend(
            grads.iter().map(|grad| grad.as_ref().map_or(Input::Scalar(0.into()), Input::from)),
        );
        inputs.extend(grads.iter().map(|grad| Input::Scalar(grad.is_some().into())));
        let float = self.float.expect("only a pass of floats is recorded");
        let outputs = backward.run(&inputs, &self.dims, float, &wanted)?;
        for (nth, own) in takers {
            found[nth] =
                wanted.iter().position(|other| *other == own).map(|at| outputs[at].clone());
        }
        Ok(found)
    }

    fn composed(&self, tensors: &[Tensor]) -> Vec<Tensor> {
        let mut tensors = tensors.iter();
        let arguments = self.numbers.iter().filter_map(|number| match *number {
            Some(number) => Some(arg(number)),
            None => tensors.next().map(arg),
        });
        self.on_tensors(&List::from_iter(arguments))
    }
}
