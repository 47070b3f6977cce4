//! Chooses the provider, its adapter, and the best endpoint that they offer.

use crate::offers::{self, Hints, Offer};
use crate::providers;
use crate::sys::{Library, Version};
use std::collections::BTreeSet;
use std::env;
use trunkline_bindings::locality::is_near;
use trunkline_plugin_sdk::{Error, Result};

/// The newest interface whose headers the bindings match, and those to fall back on for a provider
/// that is older than the library. EFA leaves its RDMA off below 1.18.
const VERSIONS: [Version; 3] = [Version::new(2, 1), Version::new(1, 18), Version::new(1, 9)];
/// A full queue delays what follows, so the deepest of these that the provider has is taken.
const QUEUE_SIZES: [usize; 3] = [1 << 16, 1 << 13, 1 << 11];

/// What the user and the host allow.
pub struct Wishes<'a> {
    /// Providers, or layers of them; any if it is empty.
    pub providers: &'a [String],
    pub domains: &'a [String],
    /// The providers for the host's devices.
    pub hardware: &'a [&'a str],
    /// Whether a provider without such a device will do.
    pub allows_software: bool,
    /// Whether the source must travel as completion data, or must not.
    pub is_directed: Option<bool>,
    pub single_host: bool,
    /// The rank's place among those of its host.
    pub local_rank: usize,
}

pub struct Choice {
    pub offer: Offer,
    pub release: Version,
    pub provider_reason: &'static str,
    pub domain_reason: String,
}

pub fn choose(library: &'static Library, wishes: &Wishes<'_>) -> Result<Choice> {
    // SAFETY: the function has no conditions.
    let release = Version(unsafe { (library.fi_version)() });
    let (hints, offers) = first_provider(library, release, wishes)?;
    let provider_reason = match wishes.hardware.contains(&offers[0].provider.as_str()) {
        true => "this host has its adapter",
        false if wishes.providers.is_empty() => "it is libfabric's first that fits",
        false => "mtl_ofi_provider_include names it",
    };
    let (offer, domain_reason) = choose_domain(offers, wishes)?;
    let is_directed =
        wishes.is_directed != Some(false) && !providers::misorders_directed(&offer.provider);
    let offer = improve(library, hints, offer, is_directed);
    if wishes.is_directed == Some(true) && !offer.is_directed {
        return Err(Error::declined(format!(
            "ofi_tag_full needs completion data and directed receives that keep MPI's order, which \
             {} lacks; leave mtl_ofi_tag_mode unset",
            offer.provider
        )));
    }
    Ok(Choice {
        offer,
        release,
        provider_reason,
        domain_reason,
    })
}

/// The offers of the best provider, of which there is at least one, and the hints that they meet.
fn first_provider(
    library: &'static Library,
    release: Version,
    wishes: &Wishes<'_>,
) -> Result<(Hints, Vec<Offer>)> {
    if release < VERSIONS[2] {
        return Err(Error::declined(format!(
            "libfabric is release {release}; install {} or later",
            VERSIONS[2]
        )));
    }
    let is_hardware = |provider: &str| wishes.hardware.contains(&provider);
    let is_allowed = |provider: &str| {
        let is_named = |name: &String| providers::is_named(provider, name);
        (wishes.providers.is_empty() || wishes.providers.iter().any(is_named))
            && (wishes.allows_software || is_hardware(provider))
    };
    let is_faulty = |provider: &str| providers::fault(provider, release).is_some();
    let mut usable = BTreeSet::new();
    for version in BTreeSet::from(VERSIONS.map(|it| it.min(release)))
        .into_iter()
        .rev()
    {
        let hints = Hints {
            version,
            reaches_other_hosts: !wishes.single_host,
            is_directed: false,
            registers: true,
            receives: 0,
            sends: 0,
        };
        let mut offers = offers::list(library, hints, None);
        let names = offers.iter().map(|it| it.provider.clone());
        usable.extend(names.filter(|name| !is_faulty(name)));
        offers.retain(|offer| is_allowed(&offer.provider));
        let rank = |it: &&Offer| (is_faulty(&it.provider), !is_hardware(&it.provider));
        if let Some(best) = offers.iter().min_by_key(rank) {
            let provider = best.provider.clone();
            offers.retain(|offer| offer.provider == provider);
            return Ok((hints, offers));
        }
    }
    let wanted = match wishes.allows_software {
        true => "that mtl_ofi_provider_include allows",
        false => "for this host's adapter",
    };
    Err(Error::declined(format!(
        "libfabric {release} has no provider {wanted}; those that work here are {usable:?}"
    )))
}

/// The offer for the adapter that this rank is to use, and the reason.
fn choose_domain(mut offers: Vec<Offer>, wishes: &Wishes<'_>) -> Result<(Offer, String)> {
    let provider = offers[0].provider.clone();
    // The workload manager has made a service for the job on these adapters only.
    let granted = env::var("SLINGSHOT_DEVICES")
        .ok()
        .filter(|_| provider == "cxi");
    let granted = Vec::from_iter(
        granted
            .iter()
            .flat_map(|it| it.split(','))
            .map(str::to_owned),
    );
    for (setting, names) in [
        ("SLINGSHOT_DEVICES", granted.as_slice()),
        ("mtl_ofi_domain_include", wishes.domains),
    ] {
        let present = BTreeSet::from_iter(offers.iter().map(|it| it.domain.clone()));
        offers.retain(|offer| names.is_empty() || names.contains(&offer.domain));
        if offers.is_empty() {
            return Err(Error::declined(format!(
                "{setting} is {}, and the domains of {provider} are {present:?}; name one of those",
                names.join(",")
            )));
        }
    }
    if wishes.domains.is_empty() && providers::picks_adapter(&provider) {
        return Ok((
            offers.swap_remove(0),
            "the provider picks the adapter".into(),
        ));
    }
    let is_loopback = |offer: &Offer| offer.domain == "lo";
    if offers
        .iter()
        .any(|it| is_loopback(it) == wishes.single_host)
    {
        offers.retain(|it| is_loopback(it) == wishes.single_host);
    }
    // Adapters on another network may not reach the peers that stay on the first.
    let (fabric, mut seen) = (offers[0].fabric.clone(), BTreeSet::new());
    offers.retain(|offer| offer.fabric == fabric && seen.insert(offer.domain.clone()));
    let adapters = offers.len();
    let (near, far): (Vec<_>, Vec<_>) = (offers.into_iter())
        .partition(|offer| offer.device.as_deref().and_then(is_near) == Some(true));
    let reason = match (near.len(), adapters) {
        (_, 1) if near.iter().chain(&far).any(is_loopback) => "the job is on one host".into(),
        (_, 1) => "it is the first on offer".into(),
        (1, _) => format!("it is the nearest of {adapters} adapters"),
        (0, _) => format!("ranks take turns at {adapters} adapters"),
        (near, _) => format!("ranks take turns at the nearest {near} of {adapters} adapters"),
    };
    let mut equals = if near.is_empty() { far } else { near };
    Ok((
        equals.swap_remove(turn(wishes.local_rank, equals.len())),
        reason,
    ))
}

/// Which of so many equal adapters a rank takes. It is the sum of the rank's digits in that base,
/// since a plain remainder would give one adapter all the ranks that alternate between sockets.
fn turn(local_rank: usize, adapters: usize) -> usize {
    let shifted = |&rest: &usize| Some(rest / adapters).filter(|&next| next < rest);
    let digits = std::iter::successors(Some(local_rank), shifted).map(|rest| rest % adapters);
    digits.sum::<usize>() % adapters
}

/// Asks for one advantage after another, and keeps each that the same adapter has. Asking for all
/// at first would hide the providers that lack one.
fn improve(library: &'static Library, hints: Hints, offer: Offer, directed: bool) -> Offer {
    let mut best = (hints, offer);
    let ask = |best: &mut (Hints, Offer), hints: Hints| {
        let (_, own) = &*best;
        let is_same = |it: &Offer| {
            (&it.provider, &it.fabric, &it.domain) == (&own.provider, &own.fabric, &own.domain)
        };
        let offers = offers::list(library, hints, Some(&own.provider));
        if let Some(offer) = offers.into_iter().find(is_same) {
            *best = (hints, offer);
        }
    };
    if directed {
        let hints = Hints {
            is_directed: true,
            ..best.0
        };
        ask(&mut best, hints);
    }
    // A provider that can register buffers itself knows best which need it.
    if best.1.needs_registration() {
        let hints = Hints {
            registers: false,
            ..best.0
        };
        ask(&mut best, hints);
    }
    for size in QUEUE_SIZES {
        if best.1.receives < size {
            let hints = Hints {
                receives: size,
                ..best.0
            };
            ask(&mut best, hints);
        }
        if best.1.sends < size {
            let hints = Hints {
                sends: size,
                ..best.0
            };
            ask(&mut best, hints);
        }
    }
    best.1
}

#[test]
fn ranks_spread_evenly_whether_they_fill_sockets_or_alternate() {
    for (adapters, stride) in [
        (1, 1),
        (2, 1),
        (2, 2),
        (2, 4),
        (3, 1),
        (3, 3),
        (4, 1),
        (4, 2),
        (4, 4),
    ] {
        let mut users = vec![0; adapters];
        (0..24).for_each(|index| users[turn(index * stride + stride - 1, adapters)] += 1);
        assert_eq!(users, vec![24 / adapters; adapters], "stride {stride}");
    }
}
