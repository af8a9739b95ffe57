//! Tells a change from the variation between runs, by Welch's t-test at 95%.

/// Student's t for 1 to 10 degrees of freedom.
const T: [f64; 10] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23];

/// The variance of the mean of some values, and its degrees of freedom.
fn variance_of_mean(values: &[u64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().map(|&it| it as f64).sum::<f64>() / count;
    (values.iter().map(|&it| (it as f64 - mean).powi(2)).sum::<f64>() / (count - 1.0) / count, count - 1.0)
}

/// The largest difference of the two sides' means that chance explains. `None` unless each side has several runs.
pub(super) fn noise(sides: [&[u64]; 2]) -> Option<f64> {
    let [(a, freedom_a), (b, freedom_b)] = sides.iter().all(|it| it.len() > 1).then(|| sides.map(variance_of_mean))?;
    let freedom = ((a + b).powi(2) / (a * a / freedom_a + b * b / freedom_b)).max(1.0);
    Some(T.get(freedom as usize - 1).copied().unwrap_or(1.96 + 2.7 / freedom) * (a + b).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_half_width_of_welchs_interval() {
        // Each side has a variance of 100, so there are 4 degrees of freedom, and t is 2.776.
        let found = noise([&[90, 100, 110], &[190, 200, 210]]).unwrap();
        assert!((found - 2.776 * (200.0f64 / 3.0).sqrt()).abs() < 0.1, "{found}");
        assert_eq!((noise([&[5, 5], &[7, 7]]), noise([&[5], &[7, 8]])), (Some(0.0), None));
    }
}
