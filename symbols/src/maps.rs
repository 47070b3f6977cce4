//! Which file a process has loaded at which address.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use crate::frame::CodeAddress;

/// The code that a process had loaded at one moment.
#[derive(Clone, Debug, Default)]
pub struct ObjectMap(Vec<(Range<u64>, CodeAddress)>);

impl ObjectMap {
    /// Reads that of a live process.
    pub fn of_process(pid: u32) -> io::Result<Self> {
        let maps = fs::read(format!("/proc/{pid}/maps"))?;
        let mut map = Self::parse(&String::from_utf8_lossy(&maps));
        let mounts = |pid: &str| fs::read_link(format!("/proc/{pid}/ns/mnt")).ok();
        let is_contained = mounts(&pid.to_string()) != mounts("self");
        let executable = format!("/proc/{pid}/exe");
        let identity = |path: &str| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
        for (_, CodeAddress { object, .. }) in &mut map.0 {
            if object.ends_with(" (deleted)") {
                // The program has been rebuilt, and the new file would give wrong lines.
                if fs::read_link(&executable).is_ok_and(|it| it.as_os_str() == &**object) {
                    object.clone_from(&executable);
                }
            } else if is_contained {
                let inside = format!("/proc/{pid}/root{object}");
                if identity(&inside).is_some_and(|it| Some(it) != identity(object)) {
                    *object = inside;
                }
            }
        }
        Ok(map)
    }

    fn parse(maps: &str) -> Self {
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        let mapping = |line| {
            let [range, permissions, offset, _, _, path] =
                Vec::from_iter(str::splitn(line, 6, ' '))[..]
            else {
                return None;
            };
            let (start, end) = range.split_once('-')?;
            let start_of_file = CodeAddress {
                object: path.trim_start().to_owned(),
                offset: number(offset)?,
            };
            (permissions.contains('x') && !start_of_file.object.is_empty())
                .then_some((number(start)?..number(end)?, start_of_file))
        };
        Self(maps.lines().filter_map(mapping).collect())
    }

    /// `None` unless the address holds code from a file.
    pub fn locate(&self, address: u64) -> Option<CodeAddress> {
        let index = self.0.partition_point(|(range, _)| range.end <= address);
        let (range, first) = self.0.get(index)?;
        Some(CodeAddress {
            offset: first.offset + address.checked_sub(range.start)?,
            object: first.object.clone(),
        })
    }

    /// Locates the call that returns to an address, which may itself be on a later line.
    pub fn locate_call(&self, return_address: u64) -> Option<CodeAddress> {
        self.locate(return_address.wrapping_sub(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_from_files_is_located() {
        let map = ObjectMap::parse(
            "1000-2000 r--p 00000000 08:01 7    /a b/app\n\
             2000-3000 r-xp 00001000 08:01 7    /a b/app\n\
             4000-5000 rwxp 00000000 00:00 0 \n",
        );
        let found = map.locate_call(0x3000).unwrap();
        assert_eq!((&*found.object, found.offset), ("/a b/app", 0x1fff));
        assert!([0x1800, 0x3000, 0x4800].map(|it| map.locate(it)) == [None, None, None]);
    }
}
