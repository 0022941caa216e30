//! A bar for each rate, with its range.

use crate::figures::{Figures, rounded};
use crate::work::RATE;

const LABELS: f64 = 150.0;
const BARS: f64 = 440.0;

pub fn draw(title: &str, figures: &Figures) -> String {
    let rates: Vec<_> = figures
        .0
        .iter()
        .filter(|figure| figure.unit == RATE)
        .collect();
    let longest = rates
        .iter()
        .map(|figure| figure.spread()[2])
        .fold(1.0, f64::max);
    let bars = rates.iter().enumerate().map(|(row, figure)| {
        let [low, median, high] = figure.spread().map(|rate| LABELS + rate / longest * BARS);
        let (y, name, rate) = (56 + row * 32, &figure.name, rounded(figure.spread()[1]));
        let colour = if name == "outbox" {
            "#1f6feb"
        } else {
            "#afb8c1"
        };
        format!(
            r##"<text x="{:.0}" y="{y}" text-anchor="end">{name}</text>
<path d="M{LABELS} {y}H{median:.0}" stroke="{colour}" stroke-width="22"/>
<path d="M{low:.0} {y}H{high:.0}" stroke="#24292f"/>
<text x="{:.0}" y="{y}">{rate}</text>
"##,
            LABELS - 8.0,
            high + 8.0,
        )
    });
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{}" font-family="sans-serif" font-size="14">
<style>text {{ dominant-baseline: middle }}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="20" font-weight="bold">{title}, in events a second</text>
{}</svg>
"##,
        52 + rates.len() * 32,
        bars.collect::<String>(),
    )
}
