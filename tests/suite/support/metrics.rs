//! Reading a scrape. A series that is absent counts as 0, so names are checked against the reference page instead.

const REFERENCE: &str = include_str!("../../../docs/metrics.md");

/// The sum of the series of `epochgate_NAME` that have all these labels.
pub fn sum(scrape: &str, name: &str, labels: &[(&str, &str)]) -> f64 {
    assert_documented(name, labels);
    assert!(
        scrape.contains("epochgate_build_info"),
        "not a scrape: {scrape}"
    );
    let series = scrape
        .lines()
        .filter_map(|line| line.strip_prefix("epochgate_")?.strip_prefix(name));
    let wanted = |rest: &&str| {
        rest.starts_with(['{', ' '])
            && labels
                .iter()
                .all(|(label, value)| rest.contains(&format!("{label}=\"{value}\"")))
    };
    series
        .filter(wanted)
        .map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

fn assert_documented(name: &str, labels: &[(&str, &str)]) {
    let start = format!("| `epochgate_{name}` |");
    let row = REFERENCE.lines().find_map(|line| line.strip_prefix(&start));
    let row = row.unwrap_or_else(|| panic!("there is no metric {name}"));
    // Such as "`peer`; `result`: `ok`, `failed`".
    let cell = row.split('|').next().unwrap();
    for (label, value) in labels {
        let (_, values) = cell
            .split(';')
            .map(|part| part.split_once(':').unwrap_or((part, "")))
            .find(|(names, _)| names.contains(&format!("`{label}`")))
            .unwrap_or_else(|| panic!("{name} has no label {label}"));
        assert!(
            values.is_empty() || values.contains(&format!("`{value}`")),
            "the {label} of {name} is never {value}"
        );
    }
}
