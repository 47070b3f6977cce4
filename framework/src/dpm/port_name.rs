//! Writes and reads the name that `MPI_Open_port` gives and `MPI_Comm_connect` takes. Its form is
//! `trunkline/KEY/HOST/TCP-PORT/ADDRESSES/CHECKSUM`.

use super::keys::derive;
use crate::Error;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

const SCHEME: &str = "trunkline";
/// `MPI_MAX_PORT_NAME` of the MPICH ABI, less the terminator.
pub(super) const MAX_LEN: usize = 255;

/// All that a client needs to reach a port. Whoever has it may join the job.
#[derive(Clone, PartialEq, Eq)]
pub struct PortName {
    pub(super) key: u128,
    pub(super) host: u64,
    pub(super) tcp_port: u16,
    pub(super) addresses: Vec<IpAddr>,
}

impl PortName {
    /// The abstract socket at which clients on the port's own host call.
    pub(super) fn local_socket(&self) -> String {
        let token = derive("socket", &self.key.to_le_bytes());
        format!("\0trunkline-port-{}", hex::encode(&token[..16]))
    }

    pub(super) fn shared_key(&self) -> [u8; 32] {
        derive("port", &self.key.to_le_bytes())
    }

    fn parse(body: &str) -> Option<Self> {
        let [SCHEME, key, host, tcp_port, addresses] = body.split('/').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let addresses = addresses.split_terminator(',').map(str::parse);
        Some(Self {
            key: u128::from_str_radix(key, 16).ok()?,
            host: u64::from_str_radix(host, 16).ok()?,
            tcp_port: tcp_port.parse().ok()?,
            addresses: addresses.collect::<Result<_, _>>().ok()?,
        })
    }
}

fn checksum(body: &str) -> String {
    format!("{:08x}", crc32c::crc32c(body.as_bytes()))
}

impl fmt::Display for PortName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses: Vec<_> = self.addresses.iter().map(IpAddr::to_string).collect();
        let body = format!(
            "{SCHEME}/{:032x}/{:016x}/{}/{}",
            self.key,
            self.host,
            self.tcp_port,
            addresses.join(",")
        );
        write!(formatter, "{body}/{}", checksum(&body))
    }
}

impl FromStr for PortName {
    type Err = Error;

    /// Ignores the white space and byte-order mark that a file may add.
    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let refuse = |cause| {
            // The rest may be a key.
            let start: String = text.chars().take(SCHEME.len() + 5).collect();
            Error::new(format!(
                "the port name that starts with {start:?} {cause}; pass all that MPI_Open_port gave"
            ))
        };
        if !text.starts_with(SCHEME) || text.len() > MAX_LEN {
            return Err(refuse("is not one of Trunkline's"));
        }
        (text.rsplit_once('/'))
            .filter(|(body, sum)| checksum(body) == *sum)
            .and_then(|(body, _)| Self::parse(body))
            .ok_or_else(|| refuse("is mistyped or cut short"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reads_back_and_no_damaged_one_does() {
        for addresses in [&[][..], &["10.0.0.1", "fd00::2"]] {
            let name = PortName {
                key: 7 << 100,
                host: 9,
                tcp_port: 4000,
                addresses: addresses.iter().map(|text| text.parse().unwrap()).collect(),
            };
            let text = name.to_string();
            assert!(format!("\u{feff} {text}\r\n").parse() == Ok(name));
            for at in 0..text.len() {
                let other = if &text[at..=at] == "1" { "2" } else { "1" };
                let mistyped = [&text[..at], other, &text[at + 1..]].concat();
                assert!(mistyped.parse::<PortName>().is_err(), "{mistyped}");
                assert!(text[..at].parse::<PortName>().is_err(), "{at}");
            }
        }
    }
}
