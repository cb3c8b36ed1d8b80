//! The table of operators in `docs/onnx.md`, which is generated from those that there are.

#[test]
fn the_table_of_operators_is_current() {
    let mut table = String::from("| family | operators |\n|---|---|\n");
    for family in railgrad_onnx::operators() {
        table += &format!("| {} | {} |\n", family.name, family.operators.join(", "));
    }
    let page = include_str!("../../../docs/onnx.md");
    assert!(page.ends_with(&table), "end docs/onnx.md with this:\n\n{table}");
}
