//! The printed table of a module's tensors.

use super::Module;
use super::visit::{Member, walk};
use std::collections::HashMap;

pub(super) fn table(module: &(impl Module + ?Sized)) -> String {
    let mut rows = vec![["name", "dtype", "shape", "values", ""].map(String::from)];
    let (mut first_names, mut learned, mut frozen, mut bytes) = (HashMap::new(), 0, 0, 0);
    walk(module, |name, member| {
        let Some(cell) = member.cell() else { return };
        let form = cell.form();
        let value = form.stand_in();
        let note = if let Some(first) = first_names.get(&cell.id()) {
            format!("tied to {first}")
        } else {
            first_names.insert(cell.id(), name.to_owned());
            bytes += form.nbytes();
            match member {
                Member::Param(param) if param.requires_grad() => {
                    learned += value.numel();
                    String::new()
                }
                Member::Param(_) => {
                    frozen += value.numel();
                    "frozen".into()
                }
                _ => "buffer".into(),
            }
        };
        let dtype = form.format().map_or(value.dtype().to_string(), |format| format.to_string());
        let shape = value.shape().to_string();
        rows.push([name.to_owned(), dtype, shape, grouped(value.numel()), note]);
    });
    let [a, b, c, d] = [0, 1, 2, 3]
        .map(|column| rows.iter().fold(0, |width, row| row[column].chars().count().max(width)));
    let lines = rows.iter().map(|[name, dtype, shape, values, note]| {
        format!("{name:a$}  {dtype:b$}  {shape:c$}  {values:>d$}  {note}").trim_end().to_owned()
    });
    let [all, learned, bytes] = [learned + frozen, learned, bytes].map(grouped);
    let total = format!("{all} parameters, {learned} of them learned; {bytes} bytes in all");
    lines.chain([total]).collect::<Vec<_>>().join("\n")
}

/// `number` with commas between its thousands.
fn grouped(number: usize) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}
