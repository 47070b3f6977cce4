//! Chooses the frames that a user is shown, and puts them into words.

use trunkline_symbols::Frame;

const MOST_LINES: usize = 24;
/// A waiting rank is described by this many frames.
const MOST_CALLERS: usize = 3;

/// For example "at exchange (halo.c:31), from main (halo.c:80)". Frames without a line are passed
/// over, except for the innermost.
pub fn callers(mut native: Vec<Frame>, mut python: Vec<Frame>) -> Option<String> {
    native.retain(Frame::is_users);
    python.retain(Frame::is_users);
    if !python.is_empty() {
        native.retain(|frame| !frame.function.is_empty());
        native.truncate(1);
    }
    let frames = native.into_iter().chain(python).enumerate();
    let shown = frames.filter(|(index, frame)| *index == 0 || frame.line.is_some());
    let shown = Vec::from_iter(shown.take(MOST_CALLERS).map(|(_, frame)| frame.to_string()));
    (!shown.is_empty()).then(|| format!("at {}", shown.join(", from ")))
}

/// A line for each of the user's frames, after one for the library in which the stack ends.
pub fn stack(native: &[Frame], python: &[Frame], has_overflowed: bool) -> Vec<String> {
    let mut users = Vec::from_iter(native.iter().chain(python).filter(|it| it.is_users()));
    let recurs = |frame: &Frame, all: &[&Frame]| all.iter().filter(|&&it| it == frame).count() > 1;
    let mut lines = Vec::new();
    // Ranks reach the end of their stacks at different points of one recursion.
    let first_of_cycle = (users.iter().enumerate())
        .filter(|(_, frame)| has_overflowed && recurs(frame, &users))
        .min_by_key(|(_, frame)| *frame);
    match first_of_cycle {
        Some((index, _)) => drop(users.drain(..index)),
        None => lines.extend(library(native)),
    }
    for (index, frame) in users.iter().enumerate() {
        if !users[..index].contains(frame) {
            let note = if recurs(frame, &users) {
                ", recursively"
            } else {
                ""
            };
            lines.push(format!("in {frame:#}{note}"));
        }
    }
    if lines.len() > MOST_LINES {
        lines.splice(MOST_LINES - 5..lines.len() - 4, ["...".to_owned()]);
    }
    if !users.is_empty() && users.iter().all(|frame| frame.line.is_none()) {
        lines.push("(compile with -g to see files and lines)".to_owned());
    }
    lines
}

/// Sums up the frames inside the user's innermost one by the function that the user has called.
fn library(stack: &[Frame]) -> Option<String> {
    let count = stack.iter().take_while(|frame| !frame.is_users()).count();
    let (inner, innermost) = (&stack[..count], stack[..count].first()?);
    let named = || inner.iter().rev().filter(|it| !it.function.is_empty());
    let ours = || named().filter(|it| it.is_mpi() && !it.object.contains("/mpi4py/"));
    if let Some(outermost) = ours().next() {
        let name = ours().find_map(|frame| mpi_function(&frame.function));
        return Some(format!("in {}", name.unwrap_or(outermost.function.clone())));
    }
    let called = named().next().filter(|_| count < stack.len());
    let called = called.filter(|it| !it.object.contains("python"));
    Some(format!("in {}", called.unwrap_or(innermost)))
}

/// The function behind any of the names that its entry points have.
fn mpi_function(symbol: &str) -> Option<String> {
    // An entry point jumps to one of the functions that are nested in it.
    let is_nested = |part: &&str| ["plain", "profiled", "diverted"].contains(part);
    let name = symbol.rsplit("::").find(|it| !is_nested(it))?;
    let name = name.to_lowercase();
    let (_, name) = name.split_once("mpi_")?;
    let name = name.strip_prefix("mpi_").unwrap_or(name);
    let endings = ["_", "_body", "_f08ts", "_f08"];
    let mut name = (endings.iter())
        .fold(name, |it, end| it.trim_end_matches(end))
        .chars();
    Some(format!(
        "MPI_{}{}",
        name.next()?.to_uppercase(),
        name.as_str()
    ))
}
