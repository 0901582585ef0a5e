//! Draws the first table of the page on performance, and checks that the page's plot is that drawing.

use std::fmt::Write;

const PAGE: &str = include_str!("../../../docs/performance.md");
const PLOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/images/peers.svg");
const LINE: usize = 19;
const BARS_START: f64 = 170.0;
const LONGEST_BAR: f64 = 450.0;

fn cells(row: &str) -> Vec<&str> {
    row.trim_matches('|').split('|').map(str::trim).collect()
}

/// A rate as it is, and a time as its inverse, so that longer is always better.
fn speed(cell: &str) -> f64 {
    let number = |text: &str| text.replace(',', "").parse::<f64>().expect("a figure is a number with its unit");
    cell.strip_suffix("/s").map_or_else(|| 1.0 / number(cell.trim_end_matches(" ms")), number)
}

fn draw() -> Result<String, std::fmt::Error> {
    let table = PAGE.lines().skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    let rows = Vec::from_iter(table.map(cells));
    let (mut shapes, mut y) = (String::new(), 0);
    for row in &rows[2..] {
        y += LINE + 10;
        writeln!(shapes, r#"<text x="12" y="{y}" font-weight="bold">{}</text>"#, row[0].replace('`', ""))?;
        let best = row[1..].iter().map(|cell| speed(cell)).fold(0.0, f64::max);
        for (engine, cell) in rows[0].iter().zip(row).skip(1) {
            y += LINE;
            let (width, top) = ((speed(cell) / best * LONGEST_BAR).max(1.0), y - 12);
            let colour = if engine.starts_with("Dormouse") { "#b45309" } else { "#9ca3af" };
            writeln!(shapes, r#"<text x="{}" y="{y}" text-anchor="end">{engine}</text>"#, BARS_START - 8.0)?;
            writeln!(shapes, r#"<rect x="{BARS_START}" y="{top}" width="{width:.0}" height="15" fill="{colour}"/>"#)?;
            writeln!(shapes, r#"<text x="{:.0}" y="{y}">{cell}</text>"#, BARS_START + width + 6.0)?;
        }
    }
    let size = format!(r#"width="710" height="{}""#, y + LINE);
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect {size} fill=\"white\"/>\n{shapes}</svg>\n"
    ))
}

#[test]
fn the_plot_shows_the_figures_of_the_table() -> anyhow::Result<()> {
    if std::env::var_os("DORMOUSE_WRITE_PLOT").is_some() {
        std::fs::write(PLOT, draw()?)?;
    }
    let is_current = std::fs::read_to_string(PLOT)? == draw()?;
    anyhow::ensure!(is_current, "the table has changed; run this test with DORMOUSE_WRITE_PLOT=yes");
    Ok(())
}
