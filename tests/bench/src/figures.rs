//! Measurements over several rounds, as a Markdown table of medians.

use std::fmt;

#[derive(Default)]
pub struct Figures(pub Vec<Figure>);

pub struct Figure {
    pub name: String,
    pub unit: &'static str,
    /// The figure that this one is a ratio of, round by round.
    base: Option<String>,
    values: Vec<f64>,
}

impl Figure {
    pub fn spread(&self) -> [f64; 3] {
        spread(self.values.clone())
    }
}

/// The lowest, the median and the highest.
fn spread(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [0.0, 0.5, 1.0].map(|share| percentile(&values, share))
}

pub fn percentile(sorted: &[f64], share: f64) -> f64 {
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

impl Figures {
    pub fn add(&mut self, name: impl ToString, value: f64, unit: &'static str, base: Option<&str>) {
        let name = name.to_string();
        eprintln!("{name}: {} {unit}", rounded(value));
        match self.0.iter_mut().find(|figure| figure.name == name) {
            Some(figure) => figure.values.push(value),
            None => self.0.push(Figure {
                name,
                unit,
                base: base.map(Into::into),
                values: vec![value],
            }),
        }
    }
}

pub fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&least| value < least).count();
    format!("{value:.decimals$}")
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| | Median (range) | Ratio (range) | To |\n|---|---|---|---|"
        )?;
        for figure in &self.0 {
            let [low, median, high] = figure.spread().map(rounded);
            write!(
                f,
                "| {} | {median} {} ({low}–{high}) |",
                figure.name, figure.unit
            )?;
            let base = self
                .0
                .iter()
                .find(|other| Some(&other.name) == figure.base.as_ref());
            match base.filter(|base| base.name != figure.name) {
                Some(base) => {
                    let ratios = figure
                        .values
                        .iter()
                        .zip(&base.values)
                        .map(|(one, base)| one / base);
                    let [low, median, high] = spread(ratios.collect()).map(rounded);
                    writeln!(f, " {median} ({low}–{high}) | {} |", base.name)?;
                }
                None => writeln!(f, " | |")?,
            }
        }
        Ok(())
    }
}
