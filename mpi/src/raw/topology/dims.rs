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
        .and_then(|rest| balance(rest, free));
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

/// The divisors, ascending.
fn divisors(number: i32) -> Vec<i32> {
    let small = (1..=number.isqrt()).filter(|divisor| number % divisor == 0);
    let mut all: Vec<i32> = small
        .flat_map(|divisor| [divisor, number / divisor])
        .collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// The `count` ascending factors whose ends are closest, and of those the ones whose small factors
/// are largest, as MPICH chooses them. Leading ones may be missing.
fn balance(number: i32, count: usize) -> Option<Vec<i32>> {
    let mut best = None;
    // An `i32` has at most 30 factors above one.
    let count = count.min(31) as u32;
    search(number, count, &divisors(number), &mut Vec::new(), &mut best);
    best
}

fn spread(factors: &[i32]) -> i32 {
    (factors.last()).map_or(0, |largest| largest - factors[0])
}

/// Extends `chosen` by `count` factors of `number` from `allowed`, in each way that may beat `best`.
fn search(
    number: i32,
    count: u32,
    allowed: &[i32],
    chosen: &mut Vec<i32>,
    best: &mut Option<Vec<i32>>,
) {
    if count == 0 {
        if number == 1 {
            *best = Some(chosen.clone());
        }
        return;
    }
    let power = |base: i32, exponent| i64::from(base).saturating_pow(exponent);
    let small = allowed.partition_point(|&factor| power(factor, count) <= number.into());
    for (index, &factor) in allowed[..small].iter().enumerate().rev() {
        let (least, rest) = (*chosen.first().unwrap_or(&factor), number / factor);
        let most = best.as_deref().map_or(i32::MAX, |best| spread(best) - 1);
        let most = most.saturating_add(least);
        if power(most, count - 1) < rest.into() {
            break;
        }
        if factor <= most && number % factor == 0 {
            chosen.push(factor);
            search(rest, count - 1, &allowed[index..], chosen, best);
            chosen.pop();
        }
    }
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
    fn the_longest_and_shortest_sides_are_close() {
        for (nodes, expected) in [(34_425, [51, 27, 25]), (5040, [21, 16, 15]), (7, [7, 1, 1])] {
            let mut dims = [0; 3];
            dims_create(nodes, &mut dims).unwrap();
            assert_eq!(dims, expected);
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
