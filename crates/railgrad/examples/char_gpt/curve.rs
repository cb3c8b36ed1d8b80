//! The loss curve as an SVG.

const WIDTH: f32 = 640.0;
const HEIGHT: f32 = 360.0;
const MARGIN: f32 = 48.0;

/// Draws the loss of each step, over a grid of whole losses from 0.
pub fn svg(losses: &[f32]) -> String {
    let top = losses.iter().copied().fold(1.0, f32::max).ceil().min(20.0);
    let (right, bottom) = (WIDTH - MARGIN, HEIGHT - MARGIN);
    let x = |step: usize| MARGIN + (right - MARGIN) * (step + 1) as f32 / losses.len() as f32;
    let y = |loss: f32| bottom - (bottom - MARGIN) * loss.min(top) / top;

    let mut grid = String::new();
    for loss in 0..=top as u8 {
        let (y, left) = (y(loss.into()), MARGIN - 8.0);
        grid += &format!(r#"<path d="M{MARGIN} {y}H{right}" stroke="lightgray"/>"#);
        grid += &format!(r#"<text x="{left}" y="{y}" dy="4" text-anchor="end">{loss}</text>"#);
    }
    let points: Vec<_> = losses
        .iter()
        .enumerate()
        .map(|(step, &loss)| format!("{:.1},{:.1}", x(step), y(loss)))
        .collect();
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="{MARGIN}" y="28">training loss</text>
<text x="{right}" y="{bottom}" dy="22" text-anchor="end">step {steps}</text>
{grid}
<polyline points="{points}" fill="none" stroke="steelblue"/>
</svg>
"#,
        steps = losses.len(),
        points = points.join(" "),
    )
}
