//! One executable or library: its addresses, its symbols and its debugging information.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use addr2line::{Loader, gimli};
use memmap2::Mmap;
use object::{Object, ObjectSegment};

use crate::frame::{Frame, is_runtime_file};

/// Where distributions install separate debugging information.
const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// The names of C++ templates are cut after this many characters.
const LONGEST_NAME: usize = 160;

pub struct ObjectFile {
    path: String,
    bytes: Mmap,
    loader: OnceCell<Option<Loader>>,
}

fn map(path: &Path) -> Option<Mmap> {
    // Opening a device or a pipe could block.
    let file = path.is_file().then(|| File::open(path).ok())??;
    // SAFETY: linkers replace their files rather than change them.
    unsafe { Mmap::map(&file) }.ok()
}

impl ObjectFile {
    pub fn open(path: &str) -> Option<Self> {
        Some(Self {
            path: path.to_owned(),
            bytes: map(path.as_ref())?,
            loader: OnceCell::new(),
        })
    }

    pub fn parse(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.bytes).ok()
    }

    /// The address that the linker gave to a byte of the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.parse()?.segments().find_map(|segment| {
            let (start, length) = segment.file_range();
            let within = offset.checked_sub(start).filter(|&it| it < length)?;
            segment.address().checked_add(within)
        })
    }

    /// The functions at an address, from the innermost of those that were inlined.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let unknown = Frame {
            object: self.path.clone(),
            address,
            ..Frame::default()
        };
        let Some(loader) = self.loader.get_or_init(|| self.load()) else {
            return vec![unknown];
        };
        let symbol = || demangle(loader.find_symbol(address).unwrap_or_default(), None);
        let (mut found, mut frames) = (loader.find_frames(address).ok(), Vec::new());
        while let Some(Ok(Some(frame))) = found.as_mut().map(|it| it.next()) {
            let name = (frame.function.as_ref())
                .and_then(|it| Some(demangle(&it.raw_name().ok()?, it.language)));
            let place = frame.location.as_ref();
            frames.push(Frame {
                function: name.unwrap_or_else(symbol),
                file: place.and_then(|it| it.file).map(str::to_owned),
                line: place.and_then(|it| it.line),
                ..unknown.clone()
            });
        }
        if frames.is_empty() {
            let function = symbol();
            frames.push(Frame {
                function,
                ..unknown
            });
        }
        frames
    }

    fn load(&self) -> Option<Loader> {
        // The C library's takes long to unpack, and its lines are not the user's concern.
        let separate = (!is_runtime_file(&self.path)).then(|| self.debug_file());
        let path = separate.flatten().unwrap_or(self.path.clone().into());
        let shared = shared_debug_file(&path);
        Loader::new_with_sup(path, shared).ok()
    }

    /// The file to which the debugging information has been moved, where gdb would look for it.
    fn debug_file(&self) -> Option<PathBuf> {
        let object = self.parse().filter(|it| !it.has_debug_symbols())?;
        let id = object.build_id().ok()?;
        let mut candidates = Vec::from_iter(id.and_then(by_build_id));
        if let Ok(Some((name, _))) = object.gnu_debuglink() {
            let (folder, name) = (Path::new(&self.path).parent()?, OsStr::from_bytes(name));
            let installed = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").ok()?);
            let folders = [folder.to_owned(), folder.join(".debug"), installed];
            candidates.extend(folders.map(|folder| folder.join(name)));
        }
        // One from another build would give wrong lines.
        let fits = |bytes: Mmap| {
            object::File::parse(&*bytes)
                .is_ok_and(|it| it.has_debug_symbols() && it.build_id() == Ok(id))
        };
        (candidates.into_iter()).find(|path| map(path).is_some_and(fits))
    }
}

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    let rest = hex::encode(rest);
    Some(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug").into())
}

/// The file into which `dwz` has put what several have in common.
fn shared_debug_file(path: &Path) -> Option<PathBuf> {
    let bytes = map(path)?;
    let object = object::File::parse(&*bytes).ok()?;
    let (name, id) = object.gnu_debugaltlink().ok()??;
    let named = path.parent()?.join(OsStr::from_bytes(name));
    ([named].into_iter().chain(by_build_id(id))).find(|path| path.is_file())
}

fn demangle(symbol: &str, language: Option<gimli::DwLang>) -> String {
    let is_fortran = language
        .and_then(|it| it.static_string())
        .is_some_and(|it| it.contains("Fortran"));
    let in_module = (symbol.strip_prefix("__")).and_then(|it| it.split_once("_MOD_"));
    let name = match (symbol, in_module) {
        ("MAIN__", _) => "main program".to_owned(),
        // The C library has several names for it.
        ("cfree", _) => "free".to_owned(),
        (_, Some((module, procedure))) => format!("{module}::{procedure}"),
        _ if is_fortran => symbol.strip_suffix('_').unwrap_or(symbol).to_owned(),
        _ => addr2line::demangle_auto(symbol.into(), language).into_owned(),
    };
    match name.char_indices().nth(LONGEST_NAME) {
        Some((cut, _)) => format!("{}...)", &name[..cut]),
        None => name,
    }
}
