//! Latency and bandwidth against message size, from the sweep sets.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::cases::size_label;
use crate::library::Vendor;
use crate::results::{Measured, OURS, Setup};

const PANEL: (u32, u32) = (500, 380);

struct Plot {
    file: &'static str,
    axis: &'static str,
    /// The height of a point, from its bytes and microseconds.
    height: fn(f64, f64) -> f64,
    sizes: std::ops::RangeInclusive<usize>,
}

const PLOTS: [Plot; 2] = [
    Plot {
        file: "latency.svg",
        axis: "µs one way, written and read",
        height: |_, microseconds| microseconds,
        sizes: 0..=8 << 10,
    },
    Plot {
        file: "bandwidth.svg",
        axis: "GB/s one way, written and read",
        height: |bytes, microseconds| bytes / microseconds / 1e3,
        sizes: 512..=usize::MAX,
    },
];

/// Writes both plots to `folder`, with a panel for each transport, if sizes were swept.
pub fn draw(results: &[Measured], folder: &Path) -> Result<()> {
    let sweeps: Vec<_> = results.iter().filter(|it| it.set.name == "sweep").collect();
    if sweeps.is_empty() {
        return Ok(());
    }
    for plot in &PLOTS {
        let path = folder.join(plot.file);
        let page =
            SVGBackend::new(&path, (PANEL.0 * sweeps.len() as u32, PANEL.1)).into_drawing_area();
        page.fill(&WHITE)?;
        for (panel, sweep) in page.split_evenly((1, sweeps.len())).iter().zip(&sweeps) {
            plot.panel(panel, sweep)?;
        }
        page.present()?;
    }
    Ok(())
}

impl Plot {
    /// The size's power of two, and the height.
    fn points(&self, sweep: &Measured, setup: Setup) -> Vec<(i32, f64)> {
        let rows = sweep
            .rows()
            .filter(|(case, _)| self.sizes.contains(&case.bytes));
        rows.filter_map(|(case, samples)| {
            let height = (self.height)(case.bytes as f64, samples.median(setup, &case.id)?);
            Some((case.bytes.checked_ilog2()? as i32, height))
        })
        .collect()
    }

    fn panel(&self, area: &DrawingArea<SVGBackend, Shift>, sweep: &Measured) -> Result<()> {
        let lines: Vec<_> = sweep
            .setups()
            .into_iter()
            .map(|who| (who, self.points(sweep, who)))
            .collect();
        let points = || lines.iter().flat_map(|(_, points)| points);
        let powers = || points().map(|&(power, _)| power);
        let (Some(first), Some(last)) = (powers().min(), powers().max()) else {
            return Ok(());
        };
        let top = points().map(|&(_, height)| height).fold(0.0, f64::max);

        let mut chart = ChartBuilder::on(area)
            .caption(sweep.name(), ("sans-serif", 20))
            .margin(12)
            .margin_right(30)
            .x_label_area_size(28)
            .y_label_area_size(56)
            .build_cartesian_2d(first..last, 0.0..top * 1.3)?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .bold_line_style(BLACK.mix(0.1))
            .label_style(("sans-serif", 15))
            .x_labels(8)
            .x_label_formatter(&|&power| size_label(1 << power))
            .y_desc(self.axis)
            .draw()?;
        for (setup, points) in lines {
            let style = colour(setup).stroke_width(if setup == OURS { 3 } else { 2 });
            chart
                .draw_series(LineSeries::new(points, style).point_size(2))?
                .label(setup.label())
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(("sans-serif", 15))
            .draw()?;
        Ok(())
    }
}

/// Colours that stay distinct to colour-blind readers.
fn colour(setup: Setup) -> RGBColor {
    match setup {
        Setup::Library(Vendor::OpenMpi) => RGBColor(0, 114, 178),
        Setup::Library(Vendor::Ucx) => RGBColor(86, 180, 233),
        Setup::Library(Vendor::Mpich) => RGBColor(0, 158, 115),
        Setup::Library(Vendor::Intel) => RGBColor(130, 130, 130),
        _ => RGBColor(213, 94, 0),
    }
}
