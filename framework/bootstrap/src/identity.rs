//! A job's name and secret. Our `mpirun` makes them for each world; under other launchers rank 0
//! does.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// What all ranks of a job share. Its text form holds the secret: never show it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Identity {
    /// A random, non-zero, 40-bit name.
    pub job_id: u64,
    /// A random key.
    pub secret: [u8; 32],
}

impl Identity {
    /// Makes a new identity from the kernel's random numbers.
    pub fn random() -> Result<Self> {
        let failed = |error: getrandom::Error| std::io::Error::other(error.to_string());
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(failed)?;
        let job_id = (getrandom::u64().map_err(failed)? >> 24).max(1);
        Ok(Self { job_id, secret })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{}", self.job_id, hex::encode(self.secret))
    }
}

impl FromStr for Identity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (job_id, secret) = text.split_once('-')?;
            Some(Self {
                job_id: u64::from_str_radix(job_id, 16).ok()?,
                secret: hex::FromHex::from_hex(secret).ok()?,
            })
        };
        parse().ok_or_else(|| Error::Protocol("malformed job identity".into()))
    }
}
