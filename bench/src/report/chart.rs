//! Groups of horizontal bars, as SVG.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const WIDTH: i32 = 900;
const LABELS: i32 = 430;
const LONGEST_BAR: i32 = WIDTH - LABELS - 60;
const HEADER: i32 = 72;
const BAR: i32 = 14;
const GAP: i32 = 10;
/// Told apart with any kind of colour vision.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(170, 170, 170), RGBColor(230, 159, 0), RGBColor(0, 158, 115)];

pub struct Chart {
    title: &'static str,
    series: Vec<String>,
    /// A label, and a value for each series.
    groups: Vec<(String, Vec<f64>)>,
}

impl Chart {
    pub fn new<'a>(title: &'static str, series: impl IntoIterator<Item = &'a str>) -> Self {
        Self { title, series: series.into_iter().map(str::to_owned).collect(), groups: Vec::new() }
    }

    pub fn add(&mut self, label: &str, values: impl IntoIterator<Item = f64>) {
        self.groups.push((label.to_owned(), values.into_iter().collect()));
    }

    pub fn draw(&self, path: &Path) -> Result<()> {
        let group_height = BAR * self.series.len() as i32 + GAP;
        let height = HEADER + group_height * self.groups.len() as i32;
        let area = SVGBackend::new(path, (WIDTH as u32, height as u32)).into_drawing_area();
        area.fill(&WHITE)?;
        let text = |text: &str, size: i32, align, at| {
            let font = TextStyle::from(("sans-serif", size)).pos(Pos::new(align, VPos::Center));
            area.draw_text(text, &font, at)
        };
        let bar = |series: usize, (x, y): (i32, i32), length: i32, label: &str| {
            let style = COLOURS[series % COLOURS.len()].filled();
            area.draw(&Rectangle::new([(x, y), (x + length, y + BAR - 2)], style))?;
            text(label, 14, HPos::Left, (x + length + 5, y + BAR / 2))
        };

        text(self.title, 21, HPos::Center, (WIDTH / 2, 20))?;
        let legend = WIDTH / 2 - 75 * self.series.len() as i32;
        for (series, name) in self.series.iter().enumerate() {
            bar(series, (legend + 160 * series as i32, 42), BAR, name)?;
        }
        let largest = self.groups.iter().flat_map(|(_, values)| values).fold(1.0, |a, &b| b.max(a));
        for ((label, values), top) in self.groups.iter().zip((HEADER..).step_by(group_height as _))
        {
            text(label, 15, HPos::Right, (LABELS - 8, top + (group_height - GAP) / 2))?;
            for (series, value) in values.iter().enumerate() {
                let length = (value / largest * f64::from(LONGEST_BAR)).ceil() as i32;
                bar(series, (LABELS, top + BAR * series as i32), length, &format!("{value:.1}"))?;
            }
        }
        Ok(area.present()?)
    }
}
