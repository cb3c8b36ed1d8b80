//! One step of all of an optimizer's parameters, or of none.

use super::engine::Engine;
use super::group::{Setting, Settings};
use super::method::Method;
use super::muon;
use super::slot::{History, Slot};
use super::sparse::Excerpt;
use crate::Tensor;
use crate::autograd::Held;
use crate::backend::optim::{Grad, Rule, State, Update, step};
use crate::backend::{Result, ensure};
use crate::nn::{Param, write_all};

/// A parameter that is about to take a step.
struct Active<'a> {
    param: &'a Param,
    history: &'a mut History,
    /// Where the step needs another history, that one. It takes over only if all goes well.
    next: Option<History>,
    grad: Grad,
    /// The rows that take the step, where the others stay as they are.
    excerpt: Option<Box<Excerpt>>,
    /// The state for a rule that has none.
    no_state: State,
    plan: &'a Plan,
}

/// A group's next step.
struct Plan {
    method: Method,
    settings: Settings,
    state_in_use: [bool; 3],
}

impl Engine {
    /// Steps every parameter that has a gradient, or else none.
    #[track_caller]
    pub fn step(&mut self) -> Result<()> {
        let method = self.method;
        let plans = self.groups.iter().map(|group| {
            let settings = self.next_settings(group)?;
            Ok(Plan { method, state_in_use: method.state_in_use(&settings)?, settings })
        });
        let plans = plans.collect::<Result<smallvec::SmallVec<[_; 2]>>>()?;
        let mut active = Vec::with_capacity(self.slots().count());
        for (group, plan) in self.groups.iter_mut().zip(&plans) {
            for Slot { param, history } in &mut group.slots {
                active.extend(gradient(method, param)?.map(|grad| Active {
                    param,
                    history,
                    next: None,
                    grad,
                    excerpt: None,
                    no_state: State::default(),
                    plan,
                }));
            }
        }

        let mut values = write_all(active.iter().map(|active| &*active.param.0));
        let mut updates = Vec::with_capacity(active.len());
        let mut rules = Rules::default();
        for (active, value) in active.iter_mut().zip(&mut values) {
            updates.push(active.update(value, &mut rules)?);
        }
        step(&mut updates)?;

        for (Active { history, next, excerpt, .. }, value) in active.into_iter().zip(&mut values) {
            if let Some(next) = next {
                *history = next;
            }
            if let Some(excerpt) = excerpt {
                excerpt.put_back(value, history);
            }
            history.steps = history.next_step();
        }
        self.steps += 1;
        Ok(())
    }
}

/// The gradient of a learned parameter, in a form that `method` takes.
#[track_caller]
fn gradient(method: Method, param: &Param) -> Result<Option<Grad>> {
    let (grad, is_sparse) = param.with_grad(|held, is_learned| -> Result<_> {
        let grad = match held {
            _ if !is_learned => None,
            Held::Rows(rows) if method != Method::Muon => {
                Some(Grad::Rows(rows.coalesced()?.clone()))
            }
            _ => held.dense()?.map(|grad| Grad::Whole(grad.into_array())),
        };
        Ok((grad, held.is_sparse()))
    })?;
    ensure!(
        method != Method::SparseAdam || is_sparse || grad.is_none(),
        Value,
        "the gradient of {param:?} is dense. Use that table only in embeddings with `sparse(true)`, \
         and without `create_graph`; or else give it to an `Adam`"
    );
    Ok(grad)
}

impl<'a> Active<'a> {
    /// Does all that precedes the kernel, and changes no value.
    #[track_caller]
    fn update<'b>(
        &'b mut self,
        mut value: &'b mut Tensor,
        rules: &mut Rules<'a>,
    ) -> Result<Update<'b>> {
        let Plan { method, settings, state_in_use } = self.plan;
        let mut grad = self.grad.clone();
        let rows = match &self.grad {
            Grad::Rows(rows) if method.spares_other_rows(settings) => Some(rows),
            _ => None,
        };
        // An excerpt looks at the master values of its own rows.
        if !self.history.fits(*state_in_use, value)
            || rows.is_none() && !self.history.has_current_master(value)
        {
            let initial = method.initial_state(settings);
            self.next = Some(self.history.made_ready(*state_in_use, initial, value)?);
        }
        if *method == Method::Muon {
            muon::check_matrix(value.dims())?;
            // Its velocity is replaced ahead of the kernel.
            self.next.get_or_insert_with(|| self.history.clone());
        }
        let mut history = self.next.as_mut().unwrap_or(self.history);
        let (mut rule, mut weight_decay) = rules.of(self.plan, history.next_step());
        if let Some(rows) = rows {
            let excerpt = Box::new(Excerpt::take(rows.clone(), value, history)?);
            let excerpt = &mut **self.excerpt.insert(excerpt);
            grad = Grad::Whole(excerpt.grad.values.clone());
            value = &mut excerpt.value;
            history = &mut excerpt.history;
        }
        let mut state = &mut history.state;
        if let (Method::Muon, Grad::Whole(grad), Rule::Sgd(rule)) = (method, &mut grad, &mut rule) {
            let velocity = state[0].as_mut().expect("the history is ready");
            *grad = muon::direction(settings, Tensor::from_array(grad.clone()), velocity);
            // The decay goes by the rate before it is scaled.
            let scale = muon::scale(settings, value.dims());
            rule.lr *= scale;
            weight_decay /= scale;
            state = &mut self.no_state;
        }
        Ok(Update {
            param: value.array_mut(),
            master: history.master.as_mut(),
            grad,
            state,
            maximize: settings.is_set(Setting::Maximize),
            weight_decay,
            rule,
        })
    }
}

/// Remembers the last rule, since the parameters of a group nearly always have the same.
#[derive(Default)]
struct Rules<'a> {
    last: Option<(&'a Plan, u64, (Rule, f64))>,
}

impl<'a> Rules<'a> {
    fn of(&mut self, plan: &'a Plan, step: u64) -> (Rule, f64) {
        self.last.take_if(|(known, at, _)| !std::ptr::eq(*known, plan) || *at != step);
        self.last.get_or_insert_with(|| (plan, step, plan.method.rule(&plan.settings, step))).2
    }
}
