//! Finds the caller of a frame of another process, from the tables in `.eh_frame`.

use addr2line::gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, Encoding, EndianSlice, EvaluationResult,
    Expression, Location, NativeEndian, RegisterRule, UnwindContext, UnwindSection, Value,
};
use object::{Object, ObjectSection};

use crate::memory::Memory;
use crate::registers::{COUNTER, FRAME_POINTER, LINK, Registers, STACK_POINTER};

/// The frame that is next on the stack.
pub struct Caller {
    pub registers: Registers,
    /// A signal has interrupted it, so its counter is no return address.
    pub is_interrupted: bool,
}

/// `None` if the file has no table for the address.
pub fn by_table(
    object: &object::File,
    address: u64,
    registers: &Registers,
    memory: &Memory,
) -> Option<Caller> {
    let section = object.section_by_name(".eh_frame")?;
    let tables = EhFrame::new(section.data().ok()?, NativeEndian);
    let index = object.section_by_name(".eh_frame_hdr");
    let bases = BaseAddresses::default()
        .set_eh_frame(section.address())
        .set_eh_frame_hdr(index.as_ref().map_or(0, |it| it.address()));
    let index = index.and_then(|it| {
        let index = EhFrameHdr::new(it.data().ok()?, NativeEndian);
        index.parse(&bases, 8).ok()
    });
    let entry = match index.as_ref().and_then(|it| it.table()) {
        Some(index) => index.fde_for_address(&tables, &bases, address, EhFrame::cie_from_offset),
        None => tables.fde_for_address(&bases, address, EhFrame::cie_from_offset),
    };
    let (entry, mut context) = (entry.ok()?, UnwindContext::new());
    let row = (entry.unwind_info_for_address(&tables, &bases, &mut context, address)).ok()?;

    let compute = |expression: Option<_>, first| {
        let encoding = entry.cie().encoding();
        evaluate(expression?, encoding, first, registers, memory)
    };
    let base = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            (registers.get(register.0)).map(|it| it.wrapping_add_signed(offset))
        }
        CfaRule::Expression(it) => compute(it.get(&tables).ok(), None),
    };
    let mut caller = *registers;
    caller.0[STACK_POINTER] = base;
    for (register, rule) in row.registers() {
        let saved_at = |address: Option<u64>| memory.word(address?, 0);
        let value = match *rule {
            RegisterRule::SameValue => continue,
            RegisterRule::Offset(by) => saved_at(base.map(|it| it.wrapping_add_signed(by))),
            RegisterRule::ValOffset(by) => base.map(|it| it.wrapping_add_signed(by)),
            RegisterRule::Register(other) => registers.get(other.0),
            RegisterRule::Expression(it) => saved_at(compute(it.get(&tables).ok(), base)),
            RegisterRule::ValExpression(it) => compute(it.get(&tables).ok(), base),
            _ => None,
        };
        if let Some(known) = caller.0.get_mut(usize::from(register.0)) {
            *known = value;
        }
    }
    // The highest bits may hold a signature.
    let counter = caller.get(entry.cie().return_address_register().0);
    caller.0[COUNTER] = counter.map(|it| if LINK.is_some() { it << 16 >> 16 } else { it });
    Some(Caller {
        registers: caller,
        is_interrupted: entry.is_signal_trampoline(),
    })
}

/// For a call that has gone astray, or code without tables that has not yet made a frame.
pub fn at_entry(registers: &Registers, memory: &Memory) -> Registers {
    let mut caller = *registers;
    let top = registers.stack_pointer();
    match LINK {
        Some(link) => caller.0[COUNTER] = registers.0[link],
        None => {
            caller.0[COUNTER] = top.and_then(|top| memory.word(top, 0));
            caller.0[STACK_POINTER] = top.map(|top| top.wrapping_add(8));
        }
    }
    caller
}

/// For other code without tables, such as the kernel's clock and what compilers make at run time.
pub fn by_frame_pointer(registers: &Registers, memory: &Memory) -> Registers {
    let (mut caller, frame) = (*registers, registers.0[FRAME_POINTER]);
    caller.0[FRAME_POINTER] = frame.and_then(|it| memory.word(it, 0));
    caller.0[COUNTER] = frame.and_then(|it| memory.word(it, 8));
    caller.0[STACK_POINTER] = frame.map(|it| it.wrapping_add(16));
    caller
}

fn evaluate(
    expression: Expression<EndianSlice<NativeEndian>>,
    encoding: Encoding,
    first: Option<u64>,
    registers: &Registers,
    memory: &Memory,
) -> Option<u64> {
    let mut evaluation = expression.evaluation(encoding);
    evaluation.set_max_iterations(1000);
    if let Some(value) = first {
        evaluation.set_initial_value(value);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, .. } => {
                evaluation.resume_with_memory(Value::Generic(memory.word(address, 0)?))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(registers.get(register.0)?))
            }
            _ => return None,
        };
    }
    match evaluation.result().first()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}
