//! How data is represented in a file.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use trunkline_datatype::{Buffer, Datatype, Predefined};
use trunkline_framework::RuntimeLocal;

use crate::raw::mutex::lock;
use crate::raw::{Class, Error, Result};

/// So many elements of a datatype at an address.
#[derive(Debug, Clone, Copy)]
pub struct Elements<'a> {
    /// The address; null for `MPI_BOTTOM`.
    pub base: *mut u8,
    /// The number of elements.
    pub count: usize,
    /// Their type.
    pub datatype: &'a Datatype,
}

impl Elements<'_> {
    /// The same memory as a packed stream.
    #[inline(always)]
    pub fn buffer(self) -> Buffer {
        Buffer::typed(self.base, self.count, self.datatype)
    }
}

/// A data representation defined by the program.
pub trait Converter: Send + Sync {
    /// The bytes that one element of `named` takes in a file.
    fn size_in_file(&self, named: Predefined) -> Result<usize>;

    /// Converts the first `items` basic elements of `data` from `file`. Returns false, having
    /// done nothing, if reading needs no conversion.
    ///
    /// # Safety
    /// `data` must be writable.
    unsafe fn read(&self, data: Elements, items: usize, file: &mut [u8]) -> Result<bool>;

    /// Converts the first `items` basic elements of `data` into `file`. Returns false, having
    /// done nothing, if writing needs no conversion.
    ///
    /// # Safety
    /// `data` must be readable.
    unsafe fn write(&self, data: Elements, items: usize, file: &mut [u8]) -> Result<bool>;
}

#[derive(Clone)]
pub(super) enum Representation {
    Native,
    External32,
    User(Arc<dyn Converter>),
}

type Converters = BTreeMap<String, Arc<dyn Converter>>;

static REGISTERED: RuntimeLocal<Mutex<Converters>> = RuntimeLocal::new(Mutex::default);

/// Makes `name` usable as the representation of a view, on this process.
pub fn register_representation(name: &str, converter: Arc<dyn Converter>) -> Result<()> {
    let mut registered = lock(REGISTERED.get());
    if Representation::predefined(name).is_some() || registered.contains_key(name) {
        let message =
            format!("the data representation {name:?} exists already; choose another name");
        return Err(Error::new(Class::DupDatarep, message));
    }
    registered.insert(name.to_owned(), converter);
    Ok(())
}

impl Representation {
    fn predefined(name: &str) -> Option<Self> {
        match &*name.to_ascii_lowercase() {
            "native" | "internal" => Some(Self::Native),
            "external32" => Some(Self::External32),
            _ => None,
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        let registered = || lock(REGISTERED.get()).get(name).cloned().map(Self::User);
        Self::predefined(name).or_else(registered).ok_or_else(|| {
            let message = format!(
                "the data representation {name:?} is unknown; use native, internal, external32 or a registered one"
            );
            Error::new(Class::UnsupportedDatarep, message)
        })
    }

    /// `datatype` as it lies in the file: the same constructors over elements of the file's sizes.
    pub fn in_file(&self, datatype: &Datatype) -> Result<Datatype> {
        if let Self::Native = self {
            return Ok(datatype.clone());
        }
        if let Some((constructor, types)) = datatype.contents().filter(|(made, _)| !made.is_f90()) {
            let types: Result<_> = types.iter().map(|of| self.in_file(of)).collect();
            return Ok(Datatype::new(constructor.clone(), types?, false)?);
        }
        let size = match (self, datatype.uniform()) {
            _ if datatype.size() == 0 => return Ok(datatype.clone()),
            (Self::User(converter), Some(named)) => converter.size_in_file(named)?,
            _ => datatype.external32_size(),
        };
        Ok(Datatype::contiguous(size, &Datatype::BYTE)?)
    }

    /// Fills `file` with the representation of `data`.
    ///
    /// # Safety
    /// `data` must be readable.
    pub unsafe fn encode(&self, data: Elements, file: &mut [u8]) -> Result<()> {
        let buffer = data.buffer();
        // SAFETY: the caller's promise, and `file` is a slice of its own.
        unsafe {
            match self {
                Self::External32 => data.datatype.encode_external32(&buffer.to_vec(), file),
                Self::User(converter)
                    if converter.write(data, items(data, buffer.len()), file)? => {}
                _ => buffer.copy_to(&Buffer::of_mut(file)),
            }
        }
        Ok(())
    }

    /// Stores what `file` represents in `data`, and returns its packed size in memory.
    ///
    /// # Safety
    /// `data` must be writable, and `file` no longer than its representation.
    pub unsafe fn decode(&self, file: &mut [u8], data: Elements) -> Result<usize> {
        let (buffer, datatype) = (data.buffer(), data.datatype);
        if let Self::External32 = self {
            let mut packed = vec![0; datatype.bytes_of_external32(file.len())];
            datatype.decode_external32(file, &mut packed);
            // SAFETY: the caller's promise.
            unsafe { buffer.unpack(0, &packed) };
            return Ok(packed.len());
        }
        let whole = file.len().checked_div(self.in_file(datatype)?.size());
        let bytes = whole.unwrap_or(0) * datatype.size();
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::User(converter) if converter.read(data, items(data, bytes), file)? => {}
                _ => Buffer::of_mut(file).copy_to(&buffer),
            }
        }
        Ok(bytes)
    }
}

/// The basic elements in `bytes` of whole elements of `data`.
fn items(data: Elements, bytes: usize) -> usize {
    data.datatype.elements_in(bytes).unwrap_or(0)
}
