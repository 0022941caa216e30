//! A series of samples as the paths of an SVG, 100 wide and 100 high.

use std::fmt::Write;
use std::time::Duration;

/// The time axis is the shortest of these that holds the samples.
const SPANS: [u64; 4] = [60, 120, 300, 900];

/// Samples further apart than this are not joined: nobody was looking in between.
const GAP: Duration = Duration::from_secs(70);

#[derive(Debug, PartialEq)]
pub(super) struct Chart {
    pub line: String,
    pub area: String,
    /// The value at the upper edge.
    pub top: f64,
    /// How far back the left edge is.
    pub minutes: u64,
}

impl Chart {
    /// Each point is a sample's age and its value, oldest first.
    pub fn new(points: &[(Duration, f64)]) -> Self {
        let oldest = points.first().map_or(0, |(age, _)| age.as_secs());
        let span = SPANS.into_iter().find(|span| *span > oldest);
        let span = span.unwrap_or(SPANS[SPANS.len() - 1]);
        let points = &points[points.partition_point(|(age, _)| age.as_secs() >= span)..];
        let top = round_up(points.iter().map(|(_, value)| *value).fold(1.0, f64::max));
        let x = |age: Duration| 100.0 - 100.0 * age.as_secs_f64() / span as f64;

        let (mut line, mut area) = (String::new(), String::new());
        for run in points.chunk_by(|older, newer| older.0.saturating_sub(newer.0) <= GAP) {
            let mut path = String::new();
            for (age, value) in run {
                let _ = write!(path, " {:.1},{:.1}", x(*age), 100.0 - 100.0 * value / top);
            }
            // A step of no length makes a lone sample a dot.
            let _ = write!(line, "M{path}h0");
            let _ = write!(area, "M{:.1},100{path}V100z", x(run[0].0));
        }
        Self {
            line,
            area,
            top,
            minutes: span / 60,
        }
    }
}

/// The next of 1, 2, 5, 10, 20 and so on.
fn round_up(value: f64) -> f64 {
    let unit = 10f64.powf(value.log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|step| step * unit);
    steps.find(|step| *step >= value).unwrap_or(10.0 * unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chart(points: &[(u64, f64)]) -> Chart {
        let points = points
            .iter()
            .map(|&(age, value)| (Duration::from_secs(age), value));
        Chart::new(&points.collect::<Vec<_>>())
    }

    #[test]
    fn the_axes_fit_the_samples() {
        let chart = chart(&[(90, 0.0), (60, 130.0), (0, 50.0)]);
        assert_eq!((chart.minutes, chart.top), (2, 200.0));
        assert_eq!(chart.line, "M 25.0,100.0 50.0,35.0 100.0,75.0h0");
    }

    #[test]
    fn a_time_without_samples_is_a_gap_and_old_ones_are_left_out() {
        let chart = chart(&[(5000, 70.0), (450, 1.0), (0, 0.0)]);
        assert_eq!(chart.line, "M 50.0,0.0h0M 100.0,100.0h0");
    }
}
