//! Line charts as SVG.

use plotters::prelude::*;
use runtime::Timings;

const SIZE: (u32, u32) = (440, 230);
const LEGEND_ROW: u32 = 18;
/// Told apart by people with any kind of colour vision (Okabe and Ito).
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(60, 60, 60),
    RGBColor(160, 150, 40),
];
const INK: RGBColor = RGBColor(70, 76, 86);

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Line,
    /// A line with a dot at each point.
    Dotted,
    /// A vertical rule at each point's x.
    Rules,
}

pub struct Series {
    pub name: String,
    pub style: Style,
    /// A y that is not a number breaks the line.
    pub points: Vec<(f64, f64)>,
}

impl Series {
    pub fn new(name: &str, style: Style, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { name: name.into(), style, points: points.into_iter().collect() }
    }

    /// The share of durations up to each, on an axis of [`Axis::Duration`].
    pub fn distribution(name: &str, timings: &Timings) -> Self {
        let point = |step: u8| {
            Some(((timings.quantile(f64::from(step) / 200.0)?.max(1) as f64).log10(), f64::from(step) / 200.0))
        };
        Self::new(name, Style::Line, (0..=200).filter_map(point))
    }
}

#[derive(Clone, Copy)]
pub enum Axis {
    Number,
    /// Days since 1970.
    Date,
    /// The decimal logarithm of microseconds.
    Duration,
}

pub fn duration(microseconds: f64) -> String {
    let (unit, name) =
        [(1e6, "s"), (1e3, "ms")].into_iter().find(|(unit, _)| microseconds >= 0.9995 * unit).unwrap_or((1.0, "µs"));
    let count = microseconds / unit;
    format!("{} {name}", if count < 10.0 { (10.0 * count).round() / 10.0 } else { count.round() })
}

/// Adding zero takes the sign from a negative zero.
fn number(value: &f64) -> String {
    ((value * 1e6).round() / 1e6 + 0.0).to_string()
}

pub fn date(day: f64) -> jiff::Timestamp {
    flow::Time((day * 86_400e6) as i64).timestamp()
}

fn range(values: impl Iterator<Item = f64>) -> std::ops::Range<f64> {
    match values
        .filter(|value| value.is_finite())
        .fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
    {
        (low, high) if low < high => low - (high - low) / 50.0..high + (high - low) / 50.0,
        (low, high) if low == high => low - 1.0..high + 1.0,
        _ => 0.0..1.0,
    }
}

/// `titles` are those of the x and y axes.
pub fn chart(axis: Axis, titles: [&str; 2], series: &[Series]) -> String {
    let (mut svg, points) = (String::new(), || series.iter().flat_map(|series| &series.points));
    let (x, y) = (range(points().map(|point| point.0)), range(points().map(|point| point.1).chain([0.0])));
    let (font, shown) = (("sans-serif", 15).into_font().color(&INK), || {
        (0..).zip(series).filter(|(_, series)| !series.points.is_empty())
    });
    let mut draw = || -> Result<(), Box<dyn std::error::Error>> {
        let legend_rows = (shown().count() as u32).div_ceil(4);
        let root = SVGBackend::with_string(&mut svg, (SIZE.0, SIZE.1 + LEGEND_ROW * legend_rows)).into_drawing_area();
        let (plot, legend) = root.split_vertically(SIZE.1);
        let below = if titles[0].is_empty() { 24 } else { 40 };
        let mut builder = ChartBuilder::on(&plot);
        builder.margin(6).margin_right(22).x_label_area_size(below).y_label_area_size(52);
        let mut chart = builder.build_cartesian_2d(x.clone(), y.clone())?;
        let label = |value: &f64| match axis {
            Axis::Number => number(value),
            Axis::Date => {
                date(*value).strftime(if x.end - x.start < 4.0 { "%-d %b %H:%M" } else { "%-d %b" }).to_string()
            }
            Axis::Duration => duration(10f64.powf(*value)),
        };
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(6)
            .y_labels(6)
            .max_light_lines(0)
            .bold_line_style(RGBColor(232, 234, 238))
            .axis_style(RGBColor(190, 194, 202));
        mesh.label_style(font.clone())
            .x_label_formatter(&label)
            .y_label_formatter(&number)
            .x_desc(titles[0])
            .y_desc(titles[1])
            .draw()?;
        for (place, (at, Series { name, style, points })) in (0..).zip(shown()) {
            let colour = COLOURS[at % COLOURS.len()];
            if *style == Style::Rules {
                chart.draw_series(
                    points.iter().map(|(x, _)| PathElement::new([(*x, y.start), (*x, y.end)], colour.mix(0.7))),
                )?;
            } else {
                for part in points.split(|point| point.1.is_nan()) {
                    chart.draw_series(LineSeries::new(part.iter().copied(), colour.stroke_width(2)))?;
                    let dots = part.iter().filter(|_| *style == Style::Dotted || part.len() == 1);
                    chart.draw_series(dots.map(|point| Circle::new(*point, 3, colour.filled())))?;
                }
            }
            let (left, top) = (52 + 96 * (place % 4), 2 + LEGEND_ROW as i32 * (place / 4));
            let corners = if *style == Style::Rules {
                [(left + 8, top), (left + 10, top + 12)]
            } else {
                [(left, top + 4), (left + 12, top + 8)]
            };
            legend.draw(&Rectangle::new(corners, colour.filled()))?;
            legend.draw_text(name, &font, (left + 17, top + 1))?;
        }
        Ok(root.present()?)
    };
    draw().expect("drawing into a string cannot fail");
    svg
}
