//! Views and file pointers. Pointers are kept as places in the view's stream of bytes.

use std::sync::Arc;

use trunkline_datatype::Datatype;
use trunkline_framework::tick;

use super::{AccessMode, File, View};
use crate::raw::Result;

/// What the offset of a seek is relative to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Whence {
    /// The start of the view.
    Start,
    /// The pointer itself.
    Current,
    /// The end of the file.
    End,
}

impl File {
    /// This process's view.
    pub fn view(&self) -> Arc<View> {
        self.state().view.clone()
    }

    /// Changes the view and resets the pointers. No `displacement` means that of the shared
    /// pointer. Collective.
    pub fn set_view(
        &self,
        displacement: Option<i64>,
        etype: &Datatype,
        filetype: &Datatype,
        representation: &str,
    ) -> Result<()> {
        self.comm.begin()?;
        let uses_shared = self.comm.allgather(u8::from(self.shared.is_used()))?;
        let make = || {
            let displacement = match displacement {
                Some(displacement) => displacement,
                None => self.view().byte_offset(self.shared_position()?)?,
            };
            let view = View::new(displacement, etype, filetype, representation)?;
            view.check_order(!self.mode().contains(AccessMode::READ_ONLY))?;
            Ok(Arc::new(view))
        };
        let view = self.comm.agree(make())?;
        if uses_shared.contains(&1) {
            self.set_shared(0)?;
        }
        let mut state = self.state();
        (state.view, state.pointer) = (view, 0);
        Ok(())
    }

    /// The offset of this process's own pointer.
    pub fn position(&self) -> i64 {
        let state = self.state();
        state.view.offset_of(state.pointer)
    }

    /// The offset of the shared pointer.
    pub fn shared_position(&self) -> Result<i64> {
        tick();
        let position = self.move_shared(|position| position)?;
        Ok(self.view().offset_of(position))
    }

    /// Moves this process's own pointer.
    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        self.refuse_if(AccessMode::SEQUENTIAL)?;
        self.state().pointer = self.target(offset, whence, |file| Ok(file.position()))?;
        Ok(())
    }

    /// Moves the shared pointer. Collective.
    pub fn seek_shared(&self, offset: i64, whence: Whence) -> Result<()> {
        self.comm.agree(self.refuse_if(AccessMode::SEQUENTIAL))?;
        self.comm
            .require_same("offset or its origin", [offset, whence as i64])?;
        self.comm.on_root(|| {
            let position = self.target(offset, whence, Self::shared_position)?;
            self.move_shared(|_| position).map(drop)
        })
    }

    fn target(
        &self,
        offset: i64,
        whence: Whence,
        current: fn(&Self) -> Result<i64>,
    ) -> Result<usize> {
        let view = self.view();
        let origin = match whence {
            Whence::Start => 0,
            Whence::Current => current(self)?,
            Whence::End => view.offset_of(view.tiling.len_within(self.size()? as u64)),
        };
        view.position_of(origin.saturating_add(offset))
    }
}
