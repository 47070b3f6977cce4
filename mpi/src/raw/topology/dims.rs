//! Choosing a balanced grid.

use crate::raw::Result;
use crate::raw::error::fail;

/// Replaces the zeros in `dims` by descending factors, as equal as possible, so that the product
/// is `nodes`.
///
/// ```
/// let mut dims = [0, 2, 0];
/// trunkline::raw::dims_create(144, &mut dims)?;
/// assert_eq!(dims, [9, 2, 8]);
/// # Ok::<(), trunkline::raw::Error>(())
/// ```
pub fn dims_create(nodes: i32, dims: &mut [i32]) -> Result<()> {
    let divide = |rest: i32, &dim: &i32| (dim > 0 && rest % dim == 0).then(|| rest / dim);
    let rest = dims.iter().filter(|&&dim| dim != 0).try_fold(nodes, divide);
    let free = dims.iter().filter(|&&dim| dim == 0).count();
    let factors = rest
        .filter(|&rest| rest > 0)
        .and_then(|rest| factor(rest, free, &divisors(rest)));
    let Some(mut factors) = factors else {
        fail!(
            Dims,
            "{nodes} ranks cannot fill a grid with the dimensions {dims:?}"
        );
    };
    for dim in dims.iter_mut().filter(|dim| **dim == 0) {
        *dim = factors.pop().unwrap_or(1);
    }
    Ok(())
}

/// The divisors above one, ascending.
fn divisors(number: i32) -> Vec<i32> {
    let small = (1..=number.isqrt()).filter(|divisor| number % divisor == 0);
    let mut all: Vec<i32> = small
        .flat_map(|divisor| [divisor, number / divisor])
        .collect();
    all.sort_unstable();
    all.dedup();
    all.split_off(1)
}

/// At most `count` ascending factors from `allowed`, the largest of which is as small as can be.
fn factor(number: i32, count: usize, allowed: &[i32]) -> Option<Vec<i32>> {
    if number == 1 {
        return Some(Vec::new());
    }
    allowed.iter().enumerate().find_map(|(index, &largest)| {
        let reaches = largest.saturating_pow(count.min(31) as u32) >= number;
        if !reaches || number % largest != 0 {
            return None;
        }
        let mut factors = factor(number / largest, count - 1, &allowed[..=index])?;
        factors.push(largest);
        Some(factors)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_grid_is_full_and_descending() {
        for (nodes, count) in (1..400).chain([i32::MAX, 735_134_400]).zip((1..7).cycle()) {
            let mut dims = vec![0; count];
            dims_create(nodes, &mut dims).unwrap();
            assert_eq!(dims.iter().product::<i32>(), nodes);
            assert!(dims.is_sorted_by(|a, b| a >= b), "{dims:?}");
        }
    }

    #[test]
    fn impossible_grids_are_refused() {
        for (nodes, mut dims) in [
            (7, vec![0, 3]),
            (6, vec![3]),
            (0, vec![0]),
            (4, vec![-2, 0]),
        ] {
            assert!(
                dims_create(nodes, &mut dims).is_err(),
                "{nodes} in {dims:?}"
            );
        }
    }
}
