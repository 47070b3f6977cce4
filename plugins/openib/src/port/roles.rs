//! Decides which of a process's ports carry its traffic, and which stand by.

use super::Port;
use crate::address::Role;

/// A port is slow if another is at least this many times as fast.
const SLOW_FACTOR: u32 = 4;

/// Gives each port its role, and sorts the ports by that and by name.
pub fn assign_roles(ports: &mut [Port]) {
    let fastest = ports.iter().map(|port| port.rate.bandwidth_mbps()).max();
    let is_slow = |port: &Port| {
        !port.settings.names_ports() && Some(port.rate.bandwidth_mbps() * SLOW_FACTOR) <= fastest
    };
    let has_near = (ports.iter()).any(|port| !is_slow(port) && port.is_near == Some(true));
    for port in &mut *ports {
        if is_slow(port) {
            port.role = Role::Slow;
        } else if has_near && port.settings.prefers_near && port.is_near == Some(false) {
            port.role = Role::Far;
        }
    }
    ports.sort_by(|one, other| (one.role, &one.name).cmp(&(other.role, &other.name)));
    for equals in ports.chunk_by_mut(|one, other| one.role == other.role) {
        (equals.iter_mut().enumerate()).for_each(|(ordinal, port)| port.ordinal = ordinal);
    }
}
