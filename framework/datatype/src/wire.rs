//! A datatype as bytes, for the target of a one-sided operation.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::datatype::Repr;
use crate::{Constructor, Datatype, Error, Layout, Predefined, Result};

/// One type, which may refer to earlier steps by position. The last step is the result.
#[derive(Serialize, Deserialize)]
enum Step {
    Named(Predefined),
    Derived(Constructor, Vec<usize>),
}

/// Appends the steps that make `datatype`. A type used many times is written once.
fn record(
    datatype: &Datatype,
    steps: &mut Vec<Step>,
    seen: &mut HashMap<*const Layout, usize>,
) -> usize {
    // Each definition has a layout of its own, which its aliases share.
    let identity = Arc::as_ptr(datatype.layout());
    if let Some(&position) = seen.get(&identity) {
        return position;
    }
    let step = match &datatype.0 {
        Repr::Named(named) => Step::Named(*named),
        Repr::Derived(derived) => {
            let definition = &derived.definition;
            let types = definition.types.iter().map(|of| record(of, steps, seen));
            Step::Derived(definition.constructor.clone(), types.collect())
        }
    };
    seen.insert(identity, steps.len());
    steps.push(step);
    steps.len() - 1
}

impl Datatype {
    /// A description from which another process can rebuild this type.
    pub fn serialize(&self) -> Vec<u8> {
        let bytes = match self.as_predefined() {
            Some(named) => postcard::to_allocvec(&[Step::Named(named)][..]),
            None => {
                let mut steps = Vec::new();
                record(self, &mut steps, &mut HashMap::new());
                postcard::to_allocvec(&steps)
            }
        };
        bytes.expect("steps hold only numbers and sequences")
    }

    /// Rebuilds a committed type from the start of `bytes`, and returns the bytes that follow it.
    pub fn deserialize(bytes: &[u8]) -> Result<(Self, &[u8])> {
        // Most are one step that names a type, which needs no memory.
        if let [1, step @ ..] = bytes
            && let Ok((Step::Named(named), rest)) = postcard::take_from_bytes(step)
        {
            return Ok((named.into(), rest));
        }
        let (steps, rest): (Vec<Step>, _) =
            postcard::take_from_bytes(bytes).map_err(|_| Error::Malformed)?;
        let mut built: Vec<Self> = Vec::with_capacity(steps.len());
        for step in steps {
            built.push(match step {
                Step::Named(named) => named.into(),
                Step::Derived(constructor, types) => {
                    let types: Option<_> = types.iter().map(|&at| built.get(at).cloned()).collect();
                    Self::new(constructor, types.ok_or(Error::Malformed)?, false)?
                }
            });
        }
        let datatype = built.pop().ok_or(Error::Malformed)?;
        datatype.commit();
        Ok((datatype, rest))
    }
}
