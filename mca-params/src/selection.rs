//! Lists that include components (`self,tcp`) or exclude them (`^tcp,openib`).

use crate::value::split_list;

/// Which components of a framework may be used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Selection {
    /// The list is empty: every component.
    #[default]
    All,
    /// Only these.
    Include(Vec<String>),
    /// All but these.
    Exclude(Vec<String>),
}

impl Selection {
    /// Reads a list. `vader` becomes `sm`. The error says what was expected.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let excluded = text.trim_start().strip_prefix('^');
        let mut names = split_list(excluded.unwrap_or(text));
        if names.iter().any(|name| name.contains('^')) {
            return Err("`^` may only begin the list, where it excludes every name: ^tcp,openib");
        }
        for name in names.iter_mut().filter(|name| *name == "vader") {
            *name = "sm".to_owned();
        }
        Ok(match excluded {
            _ if names.is_empty() => Self::All,
            Some(_) => Self::Exclude(names),
            None => Self::Include(names),
        })
    }

    /// Whether the component `name` may be used.
    pub fn allows(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Include(_) => self.requires(name),
            Self::Exclude(names) => !names.iter().any(|excluded| excluded == name),
        }
    }

    /// Whether the user asked for `name` by name, so that failing to load it is an error.
    pub fn requires(&self, name: &str) -> bool {
        self.included().iter().any(|included| included == name)
    }

    /// The components that were asked for by name.
    pub fn included(&self) -> &[String] {
        match self {
            Self::Include(names) => names,
            Self::All | Self::Exclude(_) => &[],
        }
    }
}
