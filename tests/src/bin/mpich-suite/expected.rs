//! The runs that must fail. In `expected.txt`, each paragraph is a reason, as a comment, and the
//! names of the runs that fail for it. One whose result is a race starts with `sometimes`.

const LIST: &str = include_str!("expected.txt");

pub fn names() -> impl Iterator<Item = &'static str> {
    (LIST.lines())
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| line.trim_start_matches("sometimes "))
}

pub fn may_fail(name: &str) -> bool {
    names().any(|listed| listed == name)
}

pub fn must_fail(name: &str) -> bool {
    LIST.lines().any(|line| line == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_runs_are_listed_and_each_has_a_reason() {
        assert!(names().count() <= 45);
        for paragraph in LIST.split("\n\n") {
            assert!(paragraph.starts_with("# "), "{paragraph}");
        }
    }
}
